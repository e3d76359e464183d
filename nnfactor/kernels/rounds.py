"""Rounds of exact steps on one component at a time, for a block of slices that share a Gram matrix."""

from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from nnfactor.kernels.jit import helper
from nnfactor.kernels.products import TILE_ROWS, on_arrays
from nnfactor.kernels.simd import INDEX, PADDING, TILE_VECTORS, VECTOR_BYTES, Operand, Vectors, aligned_empty

_TILE_BYTES = TILE_VECTORS * VECTOR_BYTES
_TILES_IN_BLOCK = 16


def workspace(factor: np.ndarray, workers: int, arrays: int) -> tuple[np.ndarray, np.ndarray]:
    """For each worker, a (rank, rank) matrix for `fill_slopes`, and `arrays` blocks of (rank, width)."""
    (rank, size), dtype = factor.shape, factor.dtype
    tile = _TILE_BYTES // dtype.itemsize
    width = tile * min(_TILES_IN_BLOCK, -(-size // (tile * workers)))
    blocks = aligned_empty((workers, arrays, rank, width + PADDING // dtype.itemsize), dtype)
    return np.empty((workers, rank, rank), dtype), blocks


@helper(inline="always")
def block_width(blocks: np.ndarray) -> int:
    return blocks.shape[3] - PADDING // blocks.itemsize


@helper
def step_size(gram: np.ndarray, k: int, fixed: int) -> float:
    """Zero for a component that is fixed, or that has all but vanished from the other modes."""
    return 1 / gram[k, k] if k >= fixed and gram[k, k] > 1e-36 else 0.0


@helper(inline="always")
def fill_slopes(slopes: np.ndarray, gram: np.ndarray, fixed: int, damping: float) -> None:
    """Each row of -gram, times its step size. `damping` adds that share to the diagonal."""
    for k in range(len(gram)):
        inverse = step_size(gram, k, fixed) / (1 + damping)
        for other in range(len(gram)):
            slopes[k, other] = -gram[k, other] * inverse
        slopes[k, k] *= 1 + damping


@helper(inline="always")
def rounds(
    values: np.ndarray, wanted: np.ndarray, floors: np.ndarray, slopes: np.ndarray, count: int, repeats: int
) -> None:
    """On the first `count` slices, for each k in turn: values[k] += wanted[k] + slopes[k] @ values."""
    for left in range(0, count, _TILE_BYTES // values.itemsize):
        for _ in range(repeats):
            _round(values[:, left:], wanted[:, left:], floors[:, left:], slopes)


def _emit_round(values: Operand, wanted: Operand, floors: Operand, slope: Operand) -> None:
    simd, build = Vectors(values.contiguous()), values.builder
    columns = [INDEX(vector * simd.lanes) for vector in range(TILE_VECTORS)]
    for rows, height in simd.blocks(slope.shape[0], (TILE_ROWS, 1)):
        # The moves of a few components from the same values, each then corrected for those before it.
        moves = simd.registers(height, TILE_VECTORS)
        with cgutils.for_range(build, slope.shape[1]) as inner:
            lefts = [simd.splat(build.load(slope.at(row, inner.index))) for row in rows]
            simd.accumulate(moves, lefts, [simd.load(values.at(inner.index, j)) for j in columns])
        for done, row in enumerate(rows, start=1):
            changes = []
            for column, move in zip(columns, moves[done - 1], strict=True):
                old, aim, floor = (simd.load(each.at(row, column)) for each in (values, wanted, floors))
                new = build.fadd(old, build.fadd(aim, build.load(move)))
                new = build.select(build.fcmp_ordered("<", new, floor), floor, new)
                simd.store(new, values.at(row, column))
                changes.append(build.fsub(new, old))
            lefts = [simd.splat(build.load(slope.at(later, row))) for later in rows[done:]]
            simd.accumulate(moves[done:], lefts, changes)


@intrinsic
def _round(typing_context: Any, values: Any, wanted: Any, floors: Any, slope: Any) -> Any:
    """One round on one tile, in which no value falls below its floor."""
    return on_arrays(_emit_round, values, wanted, floors, slope)
