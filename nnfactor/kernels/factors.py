"""Sums and products of whole factors, each held as (rank, size)."""

import numpy as np

from nnfactor.kernels.arithmetic import add_up, cast
from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.products import TILE_ROWS, add_dots, multiply
from nnfactor.kernels.threads import workers_for

_BLOCK = 512


def gram_matrix(factor: np.ndarray) -> np.ndarray:
    """factor @ factor.T, in float64."""
    rank, size = factor.shape
    parts = np.empty((min(16, 1 << (size // (4 * _BLOCK)).bit_length()), rank, rank))
    _gram_matrix(min(workers_for(factor.size * rank), len(parts)), factor, parts)
    return add_up(parts, np.float64)


@Kernel
def _gram_matrix(worker: int, workers: int, factor: np.ndarray, parts: np.ndarray) -> None:
    rank, size = factor.shape
    for part in share(worker, workers, len(parts)):
        gram, entries = parts[part], share(part, len(parts), size)
        gram[:] = 0
        for start in range(entries.start, entries.stop, _BLOCK):
            block = factor[:, start : min(start + _BLOCK, entries.stop)]
            upcoming = (
                np.int64(factor[0, start + _BLOCK :].ctypes.data),
                _BLOCK * factor.itemsize,
                factor.strides[0],
            )
            for top in range(0, rank, TILE_ROWS):
                stop = top + TILE_ROWS
                add_dots(gram[top:stop, :stop], block[top:stop], block, upcoming)
        for k in range(rank):
            for other in range(k):
                gram[other, k] = gram[k, other]


def cross_gram(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right.T, in float64, for two factors of one shape."""
    out = np.empty((len(left), len(right)))
    _cross_gram(workers_for(left.size * len(left)), left, right, out)
    return out


@Kernel
def _cross_gram(worker: int, workers: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    rows = share(worker, workers, len(left))
    mine = out[rows.start : rows.stop]
    mine[:] = 0
    for start in range(0, left.shape[1], _BLOCK):
        blocks = left[rows.start : rows.stop, start : start + _BLOCK], right[:, start : start + _BLOCK]
        add_dots(mine, *blocks, (np.int64(right.ctypes.data), 0, 0))


def mixed(mixture: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """mixture @ factor, for a (rank, rank) mixture."""
    out = np.empty_like(factor)
    _mixed(workers_for(factor.size * (len(factor) + 8)), cast(mixture, factor.dtype), factor, out)
    return out


@Kernel
def _mixed(worker: int, workers: int, mixture: np.ndarray, factor: np.ndarray, out: np.ndarray) -> None:
    mine = share(worker, workers, factor.shape[1])
    multiply(out[:, mine.start : mine.stop], mixture, factor[:, mine.start : mine.stop])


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


def row_outers(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Each row of `left` times the same row of `right`, as a flattened outer product."""
    out = np.empty((len(left), left.shape[1], right.shape[1]), left.dtype)
    _row_outers(workers_for(8 * out.size), left, right, out)
    return out.reshape(len(out), -1)


@Kernel
def _row_outers(worker: int, workers: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for k in share(worker, workers, len(left)):
        for i in range(left.shape[1]):
            scale = left[k, i]
            for j in range(right.shape[1]):
                out[k, i, j] = scale * right[k, j]


def contract(sums: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """out[t, k, i] = the sum over a and b of before[k, a] * sums[t, k, (a, i, b)] * after[k, b]."""
    folded = sums.reshape(*sums.shape[:2], before.shape[1], -1, after.shape[1])
    out = np.empty((*sums.shape[:2], folded.shape[3]))
    _contract(workers_for(8 * sums.size), folded, before, after, out)
    return cast(out, sums.dtype)


@Kernel
def _contract(
    worker: int, workers: int, sums: np.ndarray, before: np.ndarray, after: np.ndarray, out: np.ndarray
) -> None:
    outputs, rank, length_before, size, length_after = sums.shape
    for k in share(worker, workers, rank):
        for term in range(outputs):
            out[term, k] = 0
            for a in range(length_before):
                plane, totals, weight = sums[term, k, a], out[term, k], np.float64(before[k, a])
                if length_after == 1:
                    for i in range(size):
                        totals[i] += weight * after[k, 0] * plane[i, 0]
                    continue
                for i in range(size):
                    total = 0.0
                    for b in range(length_after):
                        total = add_in_any_order(total, np.float64(plane[i, b] * after[k, b]))
                    totals[i] += weight * total
