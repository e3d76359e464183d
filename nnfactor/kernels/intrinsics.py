"""Single machine operations that Numba has no spelling for."""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO = 0x8000
_INT32 = ir.IntType(32)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call to one of LLVM's own intrinsics."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


@intrinsic
def pointer(typing_context: Any, address: Any, element: Any) -> Any:
    """The integer `address` as a pointer to values of the scalar type `element`."""
    result = types.CPointer(element.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.int64, element), emit


@intrinsic
def call(typing_context: Any, address: Any, integers: Any) -> Any:
    """Call the C function at `address` with a tuple of 64-bit integers."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, arguments[1])
        function = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], function.as_pointer()), values)

    return types.void(types.int64, types.UniTuple(types.int64, len(integers))), emit


@intrinsic
def load_like(typing_context: Any, address: Any, example: Any) -> Any:
    """Read a tuple with the types of the tuple `example` from `address`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], context.get_value_type(example).as_pointer()))

    return example(types.int64, example), emit


@intrinsic
def add_in_any_order(typing_context: Any, total: Any, term: Any) -> Any:
    """total + term, free to be reordered. A sum of these vectorises, and nothing else is loosened."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(*arguments, flags=("reassoc", "nsz", "contract"))

    return total(total, total), emit


@intrinsic
def count_up(typing_context: Any, address: Any) -> Any:
    """Add one to the int64 at `address`, atomically. Returns what it held before."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = arguments[0].type
        return builder.atomic_rmw(
            "add", builder.inttoptr(arguments[0], word.as_pointer()), word(1), "monotonic"
        )

    return types.int64(types.int64), emit


def _control_register(builder: Any, instruction: str, value: Any) -> Any:
    """Run x86's stmxcsr or ldmxcsr on a slot that holds `value`, and return what the slot holds then."""
    slot = cgutils.alloca_once_value(builder, value)
    if _X86:
        call_llvm(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), slot)
    return builder.load(slot)


@intrinsic
def flush_denormals(typing_context: Any) -> Any:
    """Round this thread's denormal results to zero: many x86 cores take 100 cycles over each one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        before = _control_register(builder, "stmxcsr", _INT32(0))
        _control_register(builder, "ldmxcsr", builder.or_(before, _INT32(_FLUSH_TO_ZERO)))
        return before

    return types.int32(), emit


@intrinsic
def restore_denormals(typing_context: Any, before: Any) -> Any:
    """Undo `flush_denormals`, given what it returned."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _control_register(builder, "ldmxcsr", arguments[0])

    return types.void(types.int32), emit
