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

_TILES_IN_BLOCK = 16


def hals_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, repeats: int, bounds: Bounds
) -> np.ndarray:
    """Lower tr(U'GU) / 2 - <target, U> by `repeats` rounds over the components of a (rank, size) factor."""
    out, dtype, rank = np.empty_like(factor), factor.dtype, len(factor)
    workers = workers_for(factor.size * (repeats * rank + 32))
    tile = TILE_VECTORS * VECTOR_BYTES // dtype.itemsize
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
    of_component: np.ndarray,
    of_entry: np.ndarray,
    floor: float,
    ceiling: float,
    fixed: int,
    slopes: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    (rank, size), real = factor.shape, factor.dtype.type
    width, tile = (
        scratch.shape[3] - PADDING // factor.itemsize,
        TILE_VECTORS * VECTOR_BYTES // factor.itemsize,
    )
    values, wanted, floors, slope = scratch[worker, 0], scratch[worker, 1], scratch[worker, 2], slopes[worker]
    for k in range(rank):
        inverse = _step_size(gram, k, fixed)
        for other in range(rank):
            slope[k, other] = -gram[k, other] * inverse
    mine = share(worker, workers, size)
    for start in range(mine.start, mine.stop, width):
        count, entries = min(width, mine.stop - start), of_entry[start:]
        for k in range(rank):
            old, aim = factor[k, start:], target[k, start:]
            inverse, least = real(_step_size(gram, k, fixed)), real(floor * of_component[k])
            for i in range(count):
                values[k, i], wanted[k, i], floors[k, i] = (
                    old[i],
                    aim[i] * inverse,
                    min(old[i], least * entries[i]),
                )
        for left in range(0, count, tile):
            for _ in range(repeats):
                _round(values[:, left:], wanted[:, left:], floors[:, left:], slope)
        for k in range(rank):
            new = out[k, start:]
            for i in range(count):
                new[i] = values[k, i]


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
    """For each k in turn, on one tile of columns: values[k] += wanted[k] + slope[k] @ values, down to floors[k]."""
    return on_arrays(_emit_round, values, wanted, floors, slope)
