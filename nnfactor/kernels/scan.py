"""One pass over a matrix for everything that the checks and the scaling need to know of it."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from nnfactor.kernels.arithmetic import add_up
from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, frozen, share
from nnfactor.kernels.threads import workers_for

_PARTS = 16
_FOLD = 1024
_TINY = float(np.finfo(np.float64).tiny)
_INFINITY = int(np.float64(np.inf).view(np.int64))


class Scan(NamedTuple):
    """Facts about the observed cells. The first two are (2, length): weighted sums, then sums of weights."""

    rows: np.ndarray
    columns: np.ndarray
    missing: int
    zeros: int
    negatives: int
    negative_sum: float
    least_positive: float
    largest: float
    most_negative: float
    norm: float
    """The root of the weighted sum of squares."""


def scan(values: np.ndarray, weights: np.ndarray | None) -> Scan:
    """Survey a matrix. Negative cells count as zero in the sums."""
    if abs(values.strides[0]) < abs(values.strides[1]) and len(values) > 1:
        turned = scan(values.T, None if weights is None else weights.T)
        return turned._replace(rows=turned.columns, columns=turned.rows)
    height, width = values.shape
    parts = max(1, min(_PARTS, height // 128, values.size // 2**16))
    parts -= parts % 2 if parts > 1 else 0
    rows, columns = np.empty((2, height)), np.zeros((parts, 2, width))
    facts, extremes = np.empty((parts, 5)), np.empty((parts, 3), np.int64)
    cells = frozen(values), None if weights is None else frozen(weights)
    _scan(workers_for(16 * values.size), *cells, rows, columns, facts, extremes)
    *counts, negative_sums, norms = facts.T.tolist()
    least, largest, most_negative = extremes.view(np.float64).T.tolist()
    missing, zeros, negatives = (int(sum(each)) for each in counts)
    sizes = sum(negative_sums), min(least), max(largest), -max(most_negative), math.hypot(*norms)
    return Scan(rows, add_up(columns, np.float64), missing, zeros, negatives, *sizes)


def scan_vector(values: np.ndarray, weights: np.ndarray | None) -> Scan:
    """The counts and extremes of a long vector, folded into a matrix. Its rows and columns mean nothing."""
    cut = len(values) - len(values) % _FOLD
    body = scan(
        values[:cut].reshape(-1, _FOLD), None if weights is None else weights[:cut].reshape(-1, _FOLD)
    )
    tail = scan(values[None, cut:], None if weights is None else weights[None, cut:])
    combine: tuple[Any, ...] = (operator.add,) * 4 + (min, max, min, math.hypot)
    return Scan(
        body.rows, body.columns, *(f(a, b) for f, a, b in zip(combine, body[2:], tail[2:], strict=True))
    )


@Kernel
def _scan(
    worker: int,
    workers: int,
    values: np.ndarray,
    weights: np.ndarray | None,
    rows: np.ndarray,
    columns: np.ndarray,
    facts: np.ndarray,
    extremes: np.ndarray,
) -> None:
    for part in share(worker, workers, len(facts)):
        missing = zeros = negatives = largest = most_negative = unit = 0
        least, negative_sum, squares, inverse = _INFINITY, 0.0, 0.0, 1 / _TINY
        column_sums, column_weights = columns[part, 0], columns[part, 1]
        for row in share(part, len(facts), len(values)):
            total = total_weight = 0.0
            for column in range(values.shape[1]):
                x, weight = np.float64(values[row, column]), 1.0
                if weights is not None:
                    weight = np.float64(weights[row, column])
                observed = (weight > 0) & (x == x)
                positive, negative = observed & (x > 0), observed & (x < 0)
                missing += not observed
                zeros += observed & (x == 0)
                negatives += negative
                # Positive floats order as their bit patterns do, and integer extremes vectorise.
                size = int(np.float64(abs(x)).view(np.int64))
                least = min(least, size if positive else _INFINITY)
                largest = max(largest, size if positive else 0)
                most_negative = max(most_negative, size if negative else 0)
                negative_sum = add_in_any_order(negative_sum, -x * weight if negative else 0.0)
                mass, weight = x * weight if positive else 0.0, weight if observed else 0.0
                total, total_weight = add_in_any_order(total, mass), add_in_any_order(total_weight, weight)
                column_sums[column] += mass
                column_weights[column] += weight
            rows[0, row], rows[1, row] = total, total_weight
            # The squares are summed in units of the largest cell so far, where they cannot overflow.
            if max(largest, most_negative) > unit:
                unit, before = max(largest, most_negative), inverse
                inverse = 1 / max(np.int64(unit).view(np.float64), _TINY)
                squares *= (inverse / before) ** 2
            squares += _squares(values, weights, row, inverse)
        facts[part, 0], facts[part, 1], facts[part, 2] = missing, zeros, negatives
        facts[part, 3], facts[part, 4] = negative_sum, np.sqrt(squares) / inverse
        extremes[part, 0], extremes[part, 1], extremes[part, 2] = least, largest, most_negative


@helper(forceinline=True)
def _squares(values: np.ndarray, weights: np.ndarray | None, row: int, scale: float) -> float:
    total = 0.0
    for column in range(values.shape[1]):
        x, weight = np.float64(values[row, column]) * scale, 1.0
        if weights is not None:
            weight = np.float64(weights[row, column])
        total = add_in_any_order(total, weight * x * x if (weight > 0) & (x == x) else 0.0)
    return total
