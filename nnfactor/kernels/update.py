"""Everything that a sweep does to a whole factor, held as (rank, size) so that loops run along the mode."""

from typing import NamedTuple

import numpy as np

from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.products import add_dots, multiply
from nnfactor.kernels.simd import TILE_VECTORS, VECTOR_BYTES, aligned_empty
from nnfactor.kernels.threads import workers_for
from nnfactor.plugin import power

BLOCK = 512
# No entry moves by more than this factor in one multiplicative step, or by more than 4 in one leap.
_LARGEST_STEP = 1e12
_LARGEST_LEAP = 4.0


class Bounds(NamedTuple):
    """Entry (k, i) stays from floor * limit to ceiling * limit, where limit = of_component[k] * of_entry[i].

    An entry that is outside already need not come in, which keeps the descent. The first `fixed`
    components do not move at all.
    """

    of_component: np.ndarray
    of_entry: np.ndarray
    floor: float
    ceiling: float
    fixed: int


@helper
def _blocks(size: int) -> int:
    return -(-size // BLOCK)


@helper(forceinline=True)
def _bounded(new: float, old: float, floor: float, ceiling: float) -> float:
    return min(max(new, min(old, floor)), max(old, ceiling))


def multiplicative_step(
    factor: np.ndarray, numerator: np.ndarray, denominator: np.ndarray, exponent: float, bounds: Bounds
) -> np.ndarray:
    """factor * (numerator / denominator) ^ exponent. The denominator may be (rank, 1)."""
    out, real = np.empty_like(factor), factor.dtype.type
    limits = np.array([exponent, bounds.floor, bounds.ceiling, _LARGEST_STEP, 1 / _LARGEST_STEP, 0, 1], real)
    arguments = (numerator, denominator, bounds.of_component, bounds.of_entry, limits, bounds.fixed)
    _multiplicative_step(workers_for(32 * factor.size), factor, *arguments, out)
    return out


@Kernel
def _multiplicative_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    of_component: np.ndarray,
    of_entry: np.ndarray,
    limits: np.ndarray,
    fixed: int,
    out: np.ndarray,
) -> None:
    exponent, floor, ceiling, most, least, zero, one = (
        limits[0],
        limits[1],
        limits[2],
        limits[3],
        limits[4],
        limits[5],
        limits[6],
    )
    constant = denominator.shape[1] == 1
    for k in share(worker, workers, len(factor)):
        old, new, ups, downs = factor[k], out[k], numerator[k], denominator[k]
        floors, ceilings, down_all = floor * of_component[k], ceiling * of_component[k], downs[0]
        for i in range(len(old)):
            # A negative numerator, as least squares on negative cells may give, belongs below the line.
            up, down = max(ups[i], zero), (down_all if constant else downs[i]) - min(ups[i], zero)
            ratio = one if up == down or k < fixed else up / max(down, zero)
            new[i] = min(max(ratio, least), most) if ratio == ratio else one
        if exponent == 0.5:
            for i in range(len(old)):
                new[i] = np.sqrt(new[i])
        elif exponent != 1:
            for i in range(len(old)):
                new[i] = power(new[i], exponent)
        for i in range(len(old)):
            new[i] = _bounded(old[i] * new[i], old[i], floors * of_entry[i], ceilings * of_entry[i])


def hals_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, repeats: int, bounds: Bounds
) -> np.ndarray:
    """Lower tr(U'GU) / 2 - <target, U> by `repeats` rounds of exact steps, one component at a time."""
    out, dtype, rank = np.empty_like(factor), factor.dtype, len(factor)
    workers = workers_for(factor.size * (repeats * 2 * rank + 32))
    scratch = aligned_empty((workers, 2 * rank + 2, 2 * TILE_VECTORS * VECTOR_BYTES // dtype.itemsize), dtype)
    floors = bounds.of_component * dtype.type(bounds.floor)
    arguments = (gram.astype(dtype, copy=False), floors, bounds.of_entry, bounds.fixed, repeats)
    _hals_step(workers, factor, target, *arguments, out, scratch)
    return out


@Kernel
def _hals_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    target: np.ndarray,
    gram: np.ndarray,
    floors: np.ndarray,
    of_entry: np.ndarray,
    fixed: int,
    repeats: int,
    out: np.ndarray,
    scratch: np.ndarray,
) -> None:
    (rank, size), width = factor.shape, scratch.shape[2]
    mine = scratch[worker]
    for block in share(worker, workers, -(-size // width)):
        start = block * width
        count = min(width, size - start)
        fitted, entries = mine[2 * rank, :count], of_entry[start:]
        for k in range(rank):
            old, wanted = factor[k, start:], target[k, start:]
            for i in range(count):
                mine[k, i], mine[rank + k, i] = old[i], wanted[i]
        for _ in range(repeats):
            for k in range(fixed, rank):
                if gram[k, k] > 0:
                    multiply(mine[2 * rank : 2 * rank + 1, :count], gram[k : k + 1], mine[:rank])
                    values, wanted, inverse = mine[k], mine[rank + k], np.reciprocal(gram[k, k])
                    for i in range(count):
                        moved = values[i] + (wanted[i] - fitted[i]) * inverse
                        values[i] = max(moved, min(values[i], floors[k] * entries[i]))
        for k in range(rank):
            new = out[k, start:]
            for i in range(count):
                new[i] = mine[k, i]


def leap(new: np.ndarray, old: np.ndarray, momentum: float, geometric: bool, bounds: Bounds) -> np.ndarray:
    """Carry on past `new` in the direction from `old`: in the logarithm if `geometric`, else in a line."""
    out, real = np.empty_like(new), new.dtype.type
    limits = np.array([momentum, bounds.floor, bounds.ceiling, _LARGEST_LEAP, 1 / _LARGEST_LEAP], real)
    _leap(workers_for(32 * new.size), new, old, geometric, bounds.of_component, bounds.of_entry, limits, out)
    return out


@Kernel
def _leap(
    worker: int,
    workers: int,
    new: np.ndarray,
    old: np.ndarray,
    geometric: bool,
    of_component: np.ndarray,
    of_entry: np.ndarray,
    limits: np.ndarray,
    out: np.ndarray,
) -> None:
    momentum, floor, ceiling, most, least = limits[0], limits[1], limits[2], limits[3], limits[4]
    for k in share(worker, workers, len(new)):
        now, before, ahead = new[k], old[k], out[k]
        floors, ceilings = floor * of_component[k], ceiling * of_component[k]
        for i in range(len(now)):
            if geometric:
                moved = now[i] * power(min(max(now[i] / before[i], least), most), momentum)
            else:
                moved = now[i] + momentum * (now[i] - before[i])
            ahead[i] = _bounded(
                now[i] if now[i] == before[i] else moved, now[i], floors * of_entry[i], ceilings * of_entry[i]
            )


def gram_matrix(factor: np.ndarray) -> np.ndarray:
    """factor @ factor.T, in float64."""
    rank, size = factor.shape
    parts = np.zeros((min(16, 1 << (max(size // BLOCK, 1).bit_length() - 1)), rank, rank))
    _gram_matrix(workers_for(factor.size * rank), factor, parts)
    return parts[0] if len(parts) == 1 else parts.sum(axis=0)


@Kernel
def _gram_matrix(worker: int, workers: int, factor: np.ndarray, parts: np.ndarray) -> None:
    rank, size = factor.shape
    for part in share(worker, workers, len(parts)):
        gram, entries = parts[part], share(part, len(parts), size)
        for start in range(entries.start, entries.stop, BLOCK):
            block = factor[:, start : min(start + BLOCK, entries.stop)]
            for top in range(0, rank, 4):
                add_dots(
                    gram[top : top + 4, : top + 4],
                    block[top : top + 4],
                    block,
                    (np.int64(block.ctypes.data), 0, 0),
                )
        for k in range(rank):
            for other in range(k):
                gram[other, k] = gram[k, other]


def row_dots(left: np.ndarray, right: np.ndarray | None = None) -> np.ndarray:
    """The sums along each row of left * right, or of left alone, in float64."""
    out = np.empty(len(left))
    _row_dots(workers_for(8 * left.size), left, left if right is None else right, right is None, out)
    return out


@Kernel
def _row_dots(
    worker: int, workers: int, left: np.ndarray, right: np.ndarray, alone: bool, out: np.ndarray
) -> None:
    for k in share(worker, workers, len(left)):
        a, b, total = left[k], right[k], 0.0
        for i in range(len(a)):
            total = add_in_any_order(total, np.float64(a[i]) * (1.0 if alone else np.float64(b[i])))
        out[k] = total
