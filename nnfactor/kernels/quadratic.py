"""Small quadratic problems over nonnegative unknowns, by Lawson and Hanson's active set.

The Cholesky factor of the free unknowns is kept with whole rows, in the matrix's own column order, so that
freeing an unknown is one product and binding one is a few rotations.
"""

import math

import numpy as np

from nnfactor.kernels.jit import helper
from nnfactor.kernels.products import multiply
from nnfactor.kernels.routine import Indices, Matrix, Vector, routine

# Rows of a workspace beyond the factor's own.
SPARE_ROWS = 3
# A slope this small beside its target is rounding.
_FLAT = 1e-13


@routine
def minimize(matrix: Matrix, target: Vector, point: Vector, size: int, work: Matrix, order: Indices) -> bool:
    """Move point[:size] from any nonnegative start to the minimum. False if the matrix is not definite."""
    # Row i of `work` is row i of the factor, which belongs to unknown order[i]. `solved` is the target after
    # forward substitution, and `pulls` the downhill slopes at the minimum over the factored unknowns.
    solved, pulls, trial = work[size], work[size + 1], work[size + 2]
    free = factored = 0
    for k in range(size):
        pulls[k] = target[k]
        if point[k] > 0:
            order[free] = k
            free += 1
    for _ in range(8 * size + 8):
        for row in range(factored, free):
            k, new = order[row], work[row]
            multiply(work[row : row + 1, :size], work[:row, k : k + 1].T, work)
            pivot = matrix[k, k] - new[k]
            if not 0 < pivot < math.inf:
                return False
            scale = 1 / math.sqrt(pivot)
            solved[row] = share = pulls[k] * scale
            for j in range(size):
                new[j] = (matrix[k, j] - new[j]) * scale
                pulls[j] -= share * new[j]
        # Towards the minimum over the free unknowns, until one of them reaches zero.
        step, blocked, factored = 1.0, -1, free
        for row in range(free):
            trial[row], pulls[order[row]] = solved[row], 0.0
        for row in range(free - 1, -1, -1):
            column = work[:, order[row]]
            here, there = point[order[row]], trial[row] * (1 / column[row])
            trial[row] = there
            for i in range(row):
                trial[i] -= column[i] * there
            if there < 0 and here <= step * (here - there):
                step, blocked = here / (here - there), row
        for row in range(free):
            here = point[order[row]]
            point[order[row]] = 0.0 if row == blocked else max(here + step * (trial[row] - here), 0.0)
        if blocked == free - 1 and step == 0:
            break
        if blocked >= 0:
            free = factored = free - 1
            _drop_row(work, order, blocked, free, size)
            for j in range(size):
                pulls[j] += solved[free] * work[free, j]
            continue
        best, most = -1, -1.0
        for k in range(size):
            if pulls[k] > _FLAT * abs(target[k]) and pulls[k] * pulls[k] > most * matrix[k, k]:
                best, most = k, pulls[k] * pulls[k] / matrix[k, k]
        if best < 0:
            break
        order[free] = best
        free += 1
    return True


@helper
def _drop_row(work: np.ndarray, order: np.ndarray, dropped: int, last: int, size: int) -> None:
    """Rotate the factor's row `dropped` down to row `last`."""
    for row in range(dropped, last):
        k = order[row] = order[row + 1]
        upper, lower, solved = work[row], work[row + 1], work[size]
        scale = 1 / math.sqrt(upper[k] * upper[k] + lower[k] * lower[k])
        c, s = upper[k] * scale, lower[k] * scale
        for j in range(size):
            upper[j], lower[j] = c * upper[j] + s * lower[j], c * lower[j] - s * upper[j]
        a, b = solved[row], solved[row + 1]
        solved[row], solved[row + 1] = c * a + s * b, c * b - s * a
