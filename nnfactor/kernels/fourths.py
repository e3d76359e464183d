"""Reads every fourth cell of a row with whole vectors. LLVM would gather them, three times as slowly."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nnfactor.kernels.jit import helper
from nnfactor.kernels.simd import INDEX, prefetch

_AT_ONCE = 16


@helper(forceinline=True)
def copy_fourths(out: Any, cells: Any, start: int, count: int, ahead: int) -> None:
    """out[i] = cells[start + 4 i], on pointers. What lies `ahead` cells further on is fetched meanwhile."""
    for i in range(0, count - _AT_ONCE + 1, _AT_ONCE):
        _copy_some(out, i, cells, start + 4 * i, start + 4 * i + ahead)
    for i in range(count - count % _AT_ONCE, count):
        out[i] = cells[start + 4 * i]


@intrinsic
def _copy_some(typing_context: Any, out: Any, first: Any, cells: Any, start: Any, upcoming: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, first, source, start, upcoming = values
        element, half = context.get_value_type(out.dtype), 2 * _AT_ONCE

        def at(array: Any, index: Any, offset: int, length: int = 1) -> Any:
            address = builder.gep(array, [builder.add(index, INDEX(offset))])
            return builder.bitcast(address, ir.VectorType(element, length).as_pointer())

        for line in range(0, 2 * half, 512 // out.dtype.bitwidth):
            prefetch(builder, builder.bitcast(at(source, upcoming, line), ir.IntType(8).as_pointer()))
        # The halves overlap, so that nothing is read past the last cell wanted.
        halves = [builder.load(at(source, start, offset, half), align=1) for offset in (0, half - 3)]
        picks = ir.VectorType(ir.IntType(32), _AT_ONCE)([*range(0, half, 4), *range(half + 3, 2 * half, 4)])
        builder.store(builder.shuffle_vector(*halves, picks), at(target, first, 0, _AT_ONCE), align=1)

    return types.void(out, types.int64, out, types.int64, types.int64), emit
