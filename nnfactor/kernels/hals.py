"""Hierarchical alternating least squares: exact steps on one component at a time."""

from typing import Any

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.products import TILE_ROWS, on_arrays
from nnfactor.kernels.simd import INDEX, PADDING, TILE_VECTORS, VECTOR_BYTES, Operand, Vectors, aligned_empty
from nnfactor.kernels.threads import workers_for
from nnfactor.kernels.update import Bounds

_TILE_BYTES = TILE_VECTORS * VECTOR_BYTES
_TILES_IN_BLOCK = 16


def hals_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, repeats: int, bounds: Bounds
) -> np.ndarray:
    """Lower tr(U'GU) / 2 - <target, U> by `repeats` rounds over the components of a (rank, size) factor."""
    out, dtype, rank = np.empty_like(factor), factor.dtype, len(factor)
    workers = workers_for(factor.size * (repeats * rank + 32))
    tile = _TILE_BYTES // dtype.itemsize
    tiles = min(_TILES_IN_BLOCK, -(-factor.shape[1] // (tile * workers)))
    scratch = aligned_empty((workers, 3, rank, tiles * tile + PADDING // dtype.itemsize), dtype)
    _hals_step(
        workers, factor, target, gram, repeats, *bounds, np.empty((workers, rank, rank), dtype), scratch, out
    )
    return out


@Kernel
def _hals_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    target: np.ndarray,
    gram: np.ndarray,
    repeats: int,
    sizes: np.ndarray,
    floors: np.ndarray,
    ceilings: np.ndarray,
    fixed: int,
    least_size: float,
    slopes: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    (rank, size), real = factor.shape, factor.dtype.type
    width = scratch.shape[3] - PADDING // factor.itemsize
    values, wanted, least, slope = scratch[worker, 0], scratch[worker, 1], scratch[worker, 2], slopes[worker]
    for k in range(rank):
        inverse = _step_size(gram, k, fixed)
        for other in range(rank):
            slope[k, other] = -gram[k, other] * inverse
    mine = share(worker, workers, size)
    for start in range(mine.start, mine.stop, width):
        count, lows, highs = min(width, mine.stop - start), floors[start:], ceilings[start:]
        for k in range(rank):
            old, aim, scale = factor[k, start:], target[k, start:], real(1 / max(sizes[k], least_size))
            inverse = real(_step_size(gram, k, fixed))
            for i in range(count):
                values[k, i], wanted[k, i] = old[i], aim[i] * inverse
                least[k, i] = min(old[i], scale * lows[i])
        for left in range(0, count, _TILE_BYTES // factor.itemsize):
            for _ in range(repeats):
                _round(values[:, left:], wanted[:, left:], least[:, left:], slope)
        for k in range(rank):
            old, new, scale = factor[k, start:], out[k, start:], real(1 / max(sizes[k], least_size))
            for i in range(count):
                new[i] = min(values[k, i], max(old[i], scale * highs[i]))


@helper
def _step_size(gram: np.ndarray, k: int, fixed: int) -> float:
    """Zero for a component that is fixed, or that has all but vanished from the other modes."""
    return 1 / gram[k, k] if k >= fixed and gram[k, k] > 1e-36 else 0.0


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
    """On one tile, for each k in turn: values[k] += wanted[k] + slope[k] @ values, down to floors[k]."""
    return on_arrays(_emit_round, values, wanted, floors, slope)
