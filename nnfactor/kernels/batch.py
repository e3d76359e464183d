"""Shares out a batch of samples among the threads, each sample to be solved by itself."""

from collections.abc import Iterator

import numpy as np

from nnfactor.kernels.newton import VECTORS, Loss, descend
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.prior import RowPrior
from nnfactor.kernels.quadratic import SPARE_ROWS, minimize
from nnfactor.kernels.routine import link
from nnfactor.kernels.sample import COPIES, TILE, Basis, Sample, fill
from nnfactor.kernels.simd import aligned_empty
from nnfactor.kernels.threads import workers_for

# The most numbers in the panel that dense samples share, and in a thread's own.
_SHARED_PANEL, _OWN_PANEL = 2**24, 2**20
# Multiply-adds, roughly, in a thread's share of one call. Ctrl-C waits for that call.
_WORK_IN_CALL = 2**31
_FLOAT = np.dtype(np.float64)


def quadratic_minima(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each row t of `targets`, the p >= 0 that minimises p'Mp / 2 - t'p."""
    link(minimize)
    (count, size), points = targets.shape, np.zeros(targets.shape)
    work = size**2 * (size + 100) * np.arange(1, count + 1)
    workers = min(workers_for(work[-1]), count)
    factors = aligned_empty((workers, size + SPARE_ROWS, _pitch(size)), _FLOAT)
    scratch = factors, np.empty((workers, _pitch(size)), np.int64)
    for run in _runs(work, workers):
        _quadratic_minima(workers, matrix, targets[run], points[run], *scratch)
    return points


@Kernel
def _quadratic_minima(
    worker: int,
    workers: int,
    matrix: np.ndarray,
    targets: np.ndarray,
    points: np.ndarray,
    work: np.ndarray,
    order: np.ndarray,
) -> None:
    for i in share(worker, workers, len(points)):
        minimize(matrix, targets[i], points[i], len(matrix), work[worker], order[worker])


def newton_minima(
    basis: Basis, loss: Loss, prior: RowPrior, spans: np.ndarray, means: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """The coefficients of samples whose cells run from spans[0] to spans[1], and average `means`.

    Each takes its entry of `shares` times the prior.
    """
    link(descend)
    rank, lengths = len(loss.sizes), spans[1] - spans[0]
    work = ((lengths + rank + 16) * (2 * rank * (rank + 8) + 256)).cumsum()
    workers, longest = min(workers_for(work[-1]), len(means)), int(lengths.max())
    shared = not basis.others.size and longest * rank <= max(_SHARED_PANEL, basis.table.size)
    width = longest if shared else min(longest, max(TILE, _OWN_PANEL // rank))
    panels = aligned_empty((1 if shared else workers, rank + 1, _pitch(width)), _FLOAT)
    if shared:
        _fill_shared(workers_for(32 * panels.size), panels[0], longest, tuple(basis))
    tiles = aligned_empty((workers, COPIES + 2 * rank, _pitch(TILE)), _FLOAT)
    matrices = aligned_empty((workers, 4, max(rank + SPARE_ROWS, VECTORS), _pitch(rank)), _FLOAT)
    scratch = panels, tiles, matrices, np.empty((workers, 2, _pitch(rank)), np.int64)
    points = np.empty((len(means), rank))
    for run in _runs(work, workers):
        samples = spans[0, run], lengths[run], means[run], shares[run], points[run]
        _newton_minima(workers, tuple(basis), tuple(loss), tuple(prior), shared, *samples, *scratch)
    return points


@Kernel
def _fill_shared(
    worker: int, workers: int, panel: np.ndarray, count: int, basis: tuple[np.ndarray, ...]
) -> None:
    cells = share(worker, workers, count)
    fill(panel, Basis(*basis), 0, cells.start, cells.stop, 0)


@Kernel
def _newton_minima(
    worker: int,
    workers: int,
    basis: tuple[np.ndarray, ...],
    loss: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool],
    prior: tuple[float, float, np.ndarray],
    shared: bool,
    firsts: np.ndarray,
    lengths: np.ndarray,
    means: np.ndarray,
    shares: np.ndarray,
    points: np.ndarray,
    panels: np.ndarray,
    tiles: np.ndarray,
    matrices: np.ndarray,
    indices: np.ndarray,
) -> None:
    panel = panels[0 if shared else worker]
    # In turns, as neighbouring samples tend to cost alike.
    for i in range(worker, len(points), workers):
        sample = Sample(Basis(*basis), firsts[i], lengths[i], panel, tiles[worker])
        if not shared and sample.length <= panel.shape[1]:
            fill(panel, sample.basis, sample.first, 0, sample.length, 0)
        own = RowPrior(prior[0] * shares[i], prior[1], prior[2])
        descend(sample, Loss(*loss), own, means[i], points[i], matrices[worker], indices[worker])


def _runs(work: np.ndarray, workers: int) -> Iterator[slice]:
    """Runs of samples that each take one call, given the running total of their work."""
    done = 0
    while done < len(work):
        stop = done + workers + int(work[done + workers :].searchsorted(work[done] + workers * _WORK_IN_CALL))
        yield slice(done, stop)
        done = stop


def _pitch(length: int) -> int:
    """An odd number of cache lines above `length`, so that rows compete for no cache set."""
    return length // 16 * 16 + 24
