"""Passes over the cells of one sample on a fixed basis: its loss, gradient and Hessian, in float64.

They read the basis from a panel: a column for each cell, a row for each component, and a last row whose
coefficient is fixed. That row keeps the model positive, and is all of it in cells that no component reaches,
which therefore pull on nothing.
"""

from typing import NamedTuple

import numpy as np

from nnfactor.kernels.cells import visit
from nnfactor.kernels.jit import helper
from nnfactor.kernels.products import TILE_ROWS, add_dots, multiply
from nnfactor.kernels.routine import Constants, IndexMatrix, Indices, Matrix, Vector, View, routine

TILE = 256
# The rows of `tiles`. The terms at the model and at a nudged model take two each, and two copies of the
# panel's rows come last.
_TERMS, _NUDGED_TERMS, _LOSS, _CURVATURES, COPIES = 0, 2, 4, 5, 6
_LEAST_MODEL = 1e-60
# The relative change of the model from which a cell's curvature is taken.
_NUDGE = 2.0**-24


class Basis(NamedTuple):
    table: Matrix
    """The factors' rows, one mode after another."""
    ends: Indices
    """Where each mode's rows begin, and where the last end."""
    floors: Matrix
    """(modes, rank). A row with no entry above these counts as zero."""
    others: IndexMatrix
    """(modes, cells): each stored cell's rows of `table`. Dense samples have no columns here."""


class Sample(NamedTuple):
    """Cells `first` to `first + length` of a source that has one row, and the memory to pass over them."""

    basis: Basis
    first: int
    length: int
    panel: Matrix
    """Filled already, unless it is too narrow for the sample."""
    tiles: Matrix


@routine
def fill(panel: Matrix, basis: Basis, first: int, start: int, stop: int, offset: int) -> None:
    """Form the basis for a run of cells of the sample at `first`, each in the column `offset` before it."""
    (table, ends, floors, others), rank = basis, len(panel) - 1
    for cell in range(start, stop):
        column, rest = cell - offset, cell
        for mode in range(len(floors) - 1, -1, -1):
            if others.shape[1]:
                row = others[mode, first + cell]
            else:
                size = ends[mode + 1] - ends[mode]
                row, rest = ends[mode] + rest % size, rest // size
            reached, total = 0.0, 0.0
            for k in range(rank):
                if table[row, k] > floors[mode, k]:
                    reached = 1.0
                    break
            for k in range(rank):
                entry = reached * table[row, k] * (panel[k, column] if mode + 1 < len(floors) else 1.0)
                panel[k, column], total = entry, total + entry
            panel[rank, column] = _LEAST_MODEL if total > 0 else 1.0


@routine
def add_gradient(sample: Sample, source: Constants, point: Vector, sums: View) -> float:
    """Add the gradient to sums[0], and the denominator to sums[1] if there is one. Returns the loss."""
    tiles = sample.tiles
    gradients, denominators, losses = tiles[_TERMS], tiles[_TERMS + 1], tiles[_LOSS]
    losses[0] = 0
    for start in range(0, sample.length, TILE):
        column, width = _model(sample, point, start)
        _visit(source, sample.first + start, tiles, np.int64(_TERMS), width)
        for j in range(width):
            gradients[j] = denominators[j] - gradients[j]
        _add_dots(sums, tiles[:, :width], sample.panel[:, column:])
    return losses[0]


@routine
def add_hessian(
    sample: Sample, source: Constants, point: Vector, chosen: Indices, least: float, out: Matrix
) -> None:
    """Add the lower triangle for the `chosen` components, with no cell's curvature below `least`."""
    tiles, rank, size = sample.tiles, len(sample.panel) - 1, len(chosen)
    for start in range(0, sample.length, TILE):
        column, width = _model(sample, point, start)
        _curvatures(source, sample.first + start, tiles, least, width)
        for i in range(size):
            entries, curvatures = sample.panel[chosen[i], column:], tiles[_CURVATURES]
            scaled, plain = tiles[COPIES + i], tiles[COPIES + rank + i]
            for j in range(width):
                scaled[j] = curvatures[j] * entries[j]
            for j in range(width if size < rank else 0):
                plain[j] = entries[j]
        right = tiles[COPIES + rank :, :width] if size < rank else sample.panel[:, column:]
        for top in range(0, size, TILE_ROWS):
            stop = min(top + TILE_ROWS, size)
            _add_dots(out[top:stop, :stop], tiles[COPIES + top :, :width], right)


@routine
def _model(sample: Sample, point: Vector, start: int) -> tuple[int, int]:
    """Put the model of some cells in `tiles`. Returns their first column in the panel, and how many."""
    column, width = start, min(TILE, sample.length - start)
    if sample.length > sample.panel.shape[1]:
        column = 0
        fill(sample.panel, sample.basis, sample.first, start, start + width, start)
    multiply(sample.tiles[:1, :width], point[None, : len(sample.panel)], sample.panel[:, column:])
    return column, width


@helper
def _curvatures(source: np.ndarray, first: int, tiles: np.ndarray, least: float, width: int) -> None:
    """A divergence gives no second derivative, so this takes the change of its terms under a nudge."""
    up, down, curvatures = tiles[_TERMS], tiles[_TERMS + 1], tiles[_CURVATURES]
    nudged_up, nudged_down = tiles[_NUDGED_TERMS], tiles[_NUDGED_TERMS + 1]
    for j in range(width):
        nudged_up[j] = (1 + _NUDGE) * up[j]
        curvatures[j] = nudged_up[j] - up[j]
    for row in range(_TERMS, _NUDGED_TERMS + 1, 2):
        _visit(source, first, tiles, row, width)
    for j in range(width):
        curvatures[j] = max(((nudged_down[j] - down[j]) - (nudged_up[j] - up[j])) / curvatures[j], least)


@helper
def _visit(source: np.ndarray, first: int, tiles: np.ndarray, row: int, width: int) -> None:
    visit(source, 0, first, tiles[row : row + 1, :width], tiles[row + 1], tiles[_LOSS])


@routine
def _add_dots(out: View, left: View, right: View) -> None:
    add_dots(out, left, right, (np.int64(left.ctypes.data), 0, 0))
