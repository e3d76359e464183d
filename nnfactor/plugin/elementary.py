"""`log`, `exp` and `power` for divergences, without branches or library calls, so that loops vectorise.

They are accurate to a few roundings, keep float32 as float32, and saturate instead of leaving the finite
numbers: log(0) is about -88 in float32 and -709 in float64, so x * log(x) is 0 at x = 0.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

_FUSED = ("contract",)
_LOG_TERMS = {32: 4, 64: 10}
_EXP_TERMS = {32: 8, 64: 13}


def log(x: Any) -> Any:
    """The natural logarithm of x >= 0."""
    return np.log(np.maximum(x, np.finfo(np.float64).tiny))


def exp(x: Any) -> Any:
    """e to the x."""
    return np.exp(x)


def power(x: Any, exponent: Any) -> Any:
    """x >= 0 to any exponent."""
    return exp(exponent * log(x))


class _Format:
    """Emits arithmetic on one floating-point type and on its bit patterns."""

    def __init__(self, builder: Any, bits: int) -> None:
        self.builder, self.bits = builder, bits
        self.real = ir.FloatType() if bits == 32 else ir.DoubleType()
        self.whole = ir.IntType(bits)
        self.info = np.finfo(f"float{bits}")

    def pattern(self, number: float) -> Any:
        return self.whole(int(np.array(number, self.info.dtype).view(f"int{self.bits}")))

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=_FUSED), c, flags=_FUSED)

    def polynomial(self, x: Any, coefficients: list[float]) -> Any:
        total = self.real(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self.multiply_add(total, x, self.real(coefficient))
        return total


def _emit_log(form: _Format, x: Any) -> Any:
    # x = m 2^e with m within a factor sqrt(2) of 1, and log m = 2 atanh((m - 1) / (m + 1)).
    build, real, shift = form.builder, form.real, form.whole(form.info.nmant)
    pattern = build.bitcast(x, form.whole)
    exponent = build.ashr(build.sub(pattern, form.pattern(math.sqrt(0.5))), shift)
    mantissa = build.bitcast(build.sub(pattern, build.shl(exponent, shift)), real)
    ratio = build.fdiv(build.fsub(mantissa, real(1)), build.fadd(mantissa, real(1)))
    series = form.polynomial(
        build.fmul(ratio, ratio), [2 / (2 * n + 1) for n in range(_LOG_TERMS[form.bits])]
    )
    twos = build.sitofp(build.trunc(exponent, ir.IntType(32)), real)
    return form.multiply_add(twos, real(math.log(2)), build.fmul(ratio, series))


def _emit_exp(form: _Format, x: Any) -> Any:
    # x = n log 2 + r. Adding `magic` rounds to a whole n and leaves it in the lowest bits.
    build, real = form.builder, form.real
    limit = (form.info.maxexp - 3) * math.log(2)
    x = build.select(build.fcmp_ordered("<", x, real(-limit)), real(-limit), x)
    x = build.select(build.fcmp_ordered(">", x, real(limit)), real(limit), x)
    magic = real(1.5 * 2.0**form.info.nmant)
    shifted = form.multiply_add(x, real(1 / math.log(2)), magic)
    rest = form.multiply_add(build.fsub(shifted, magic), real(-math.log(2)), x)
    series = form.polynomial(rest, [1 / math.factorial(n) for n in range(_EXP_TERMS[form.bits])])
    twos = build.shl(build.bitcast(shifted, form.whole), form.whole(form.info.nmant))
    return build.fmul(series, build.bitcast(build.add(twos, form.pattern(1.0)), real))


def _compile_as(function: Callable[..., Any], emit: Callable[[_Format, Any], Any]) -> None:
    @intrinsic
    def compiled(typing_context: Any, x: Any) -> Any:
        real = x if x == types.float32 else types.float64
        return real(real), lambda _, builder, __, args: emit(_Format(builder, real.bitwidth), args[0])

    overload(function, strict=False, jit_options={"forceinline": True})(lambda x: lambda x: compiled(x))


_compile_as(log, _emit_log)
_compile_as(exp, _emit_exp)
overload(power, strict=False, jit_options={"forceinline": True})(lambda x, exponent: power)
