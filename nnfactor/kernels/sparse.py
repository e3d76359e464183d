"""The sparse pass. For a batch of stored cells: first all model values, then all terms, then the sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnfactor.kernels.cells import visit
from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, claim, share
from nnfactor.kernels.products import add_picked_sum, picked_dots
from nnfactor.kernels.simd import VECTOR_BYTES, aligned_empty
from nnfactor.kernels.threads import workers_for

BATCH = 256
# The cells and rows in one task. It also bounds what is added up in the working precision.
TASK = 8192
_IN_ORDER = np.arange(BATCH)


class Pattern(NamedTuple):
    """Where the stored cells lie, sorted along one mode, whose entries are called rows here."""

    starts: np.ndarray
    """Row i holds cells starts[i] to starts[i + 1]."""
    others: np.ndarray
    """(order - 1, cells): each cell's index in the other modes, counted on from one mode to the next."""
    task_cells: np.ndarray
    task_rows: np.ndarray
    """Each task's first cell and the row that holds it. A long row runs on through several tasks."""


def pattern(starts: np.ndarray, others: np.ndarray) -> Pattern:
    """Cut sorted cells into tasks of equal work, a row counting as several cells."""
    starts = starts.astype(np.int64)
    work = starts + 16 * np.arange(len(starts))
    marks = np.linspace(0, work[-1], work[-1] // TASK + 2).astype(np.int64)
    rows = np.searchsorted(work, marks, side="right") - 1
    cells = np.minimum(starts[rows] + marks - work[rows], starts[np.minimum(rows + 1, len(starts) - 1)])
    return Pattern(starts, others, cells, rows)


def sparse_pass(
    source: np.ndarray,
    cells: Pattern,
    own: np.ndarray,
    others: Sequence[np.ndarray],
    outputs: int,
    modelled: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the terms of the stored cells for the mode whose factor is `own`. Factors are (K, size).

    Returns `outputs` arrays like `own`, and losses to add up. Unless `modelled`, `own` is not read.
    """
    rank, size, dtype, tasks = len(own), len(cells.starts) - 1, own.dtype, len(cells.task_rows) - 1
    padded = rank + -rank % (VECTOR_BYTES // dtype.itemsize)
    table = aligned_empty((sum(other.shape[1] for other in others), padded), dtype)
    filled = 0
    for other in others:
        _transpose(workers_for(16 * other.size), other, table[filled:])
        filled += other.shape[1]
    sums, losses = np.empty((outputs, rank, size), dtype), np.empty(tasks)
    unfinished = np.empty((tasks, outputs, rank))
    workers = workers_for(4 * cells.others.size * (padded * (outputs + modelled) + 8))
    vectors = aligned_empty((workers, BATCH + 3, padded), dtype)
    terms = aligned_empty((workers, 2, BATCH), dtype)
    arguments = (
        source,
        *cells,
        np.zeros(tasks, np.int64),
        own,
        table,
        _IN_ORDER.astype(cells.others.dtype),
        modelled,
    )
    _sparse_pass(workers, *arguments, sums, losses, unfinished, vectors, terms)
    _join_rows(1, cells.task_rows, unfinished, sums)
    return sums, losses


@Kernel
def _transpose(worker: int, workers: int, factor: np.ndarray, table: np.ndarray) -> None:
    rank, size = factor.shape
    for i in share(worker, workers, size):
        row = table[i]
        for k in range(rank):
            row[k] = factor[k, i]
        for k in range(rank, len(row)):
            row[k] = 0


@helper
def _gather(products: np.ndarray, table: np.ndarray, others: np.ndarray, first: int, count: int) -> None:
    """The Khatri-Rao rows of `count` cells."""
    for cell in range(count):
        product, a, b = products[cell], table[others[0, first + cell]], table[others[1, first + cell]]
        for k in range(len(product)):
            product[k] = a[k] * b[k]
        for mode in range(2, len(others)):
            c = table[others[mode, first + cell]]
            for k in range(len(product)):
                product[k] *= c[k]


@Kernel
def _sparse_pass(
    worker: int,
    workers: int,
    source: np.ndarray,
    starts: np.ndarray,
    others: np.ndarray,
    task_cells: np.ndarray,
    task_rows: np.ndarray,
    visits: np.ndarray,
    own: np.ndarray,
    table: np.ndarray,
    in_order: np.ndarray,
    modelled: bool,
    sums: np.ndarray,
    losses: np.ndarray,
    unfinished: np.ndarray,
    vectors: np.ndarray,
    all_terms: np.ndarray,
) -> None:
    outputs, rank, size = sums.shape
    totals, own_row, terms = vectors[worker, :2], vectors[worker, 2], all_terms[worker]
    vectors[worker, :3] = 0
    for turn in range(len(visits)):
        task = claim(visits, worker, workers, turn)
        if task < 0:
            continue
        losses[task] = 0
        row, first, last_row, last = (
            task_rows[task],
            task_cells[task],
            task_rows[task + 1],
            task_cells[task + 1],
        )
        while first < last or row < last_row:
            stop = min(first + BATCH, last)
            rows, picks = table, others[0, first:stop]
            if len(others) > 1:
                rows, picks = vectors[worker, 3:], in_order[: stop - first]
                _gather(rows, table, others, first, stop - first)
            i = row
            while modelled and starts[i] < stop:
                low, high = max(starts[i] - first, 0), min(starts[i + 1], stop) - first
                for k in range(rank):
                    own_row[k] = own[k, i]
                picked_dots(terms[0, low:], own_row, rows, picks[low:high])
                i += 1
            visit(source, 0, first, terms[:1, : stop - first], terms[1:], losses[task:])
            while row < size:
                low, high = max(starts[row] - first, 0), min(starts[row + 1], stop) - first
                for term in range(outputs):
                    add_picked_sum(totals[term], terms[term, low:], rows, picks[low:high])
                if row == last_row or starts[row + 1] > stop:
                    break
                for term in range(outputs):
                    for k in range(rank):
                        sums[term, k, row], totals[term, k] = totals[term, k], 0
                row += 1
            first = stop
        for term in range(outputs):
            for k in range(rank):
                unfinished[task, term, k], totals[term, k] = totals[term, k], 0


@Kernel
def _join_rows(
    worker: int, workers: int, task_rows: np.ndarray, unfinished: np.ndarray, sums: np.ndarray
) -> None:
    """Add what each task summed of the row in which it ended."""
    outputs, rank, size = sums.shape
    for task in range(len(unfinished)):
        row = task_rows[task + 1]
        if row == size:
            break
        for term in range(outputs):
            for k in range(rank):
                if task_rows[task + 2] == row:
                    unfinished[task + 1, term, k] += unfinished[task, term, k]
                else:
                    sums[term, k, row] += unfinished[task, term, k]
