"""The discriminant penalty of Zafeiriou 2009 (equation 32)."""

import warnings
from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Evaluate, Mode, Penalty, Terms, check_number, jit


@dataclass(frozen=True)
class Fisher(Penalty):
    """f(U) = tr S_w - between * tr S_b, the scatter of the samples' rows within and between classes.

    The paper's gamma is `strength` and its delta is `strength * between`, under the raw objective.
    """

    between: float = 0.0
    modes = "samples"
    default_strength = 1.5
    degrees = (1, 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "between", low=0)

    def bind(self, mode: Mode) -> Evaluate:
        classes, between = mode.classes, float(self.between)
        if classes is None:
            raise ValueError(
                f"the Fisher penalty on mode {mode.index} needs `labels`, with that mode as sample_mode"
            )
        delta = (self.strength or 0) * between
        if mode.raw and delta > 0 and not (mode.quadratic_loss and 2 * mode.fibers * delta < 1):
            warnings.warn(
                f"under the raw objective {self!r} may be unbounded below. That is ruled out only with the "
                f"Frobenius loss and strength * between < {0.5 / mode.fibers:.3g}",
                stacklevel=2,
            )
        counts = np.bincount(classes)

        def scatter(factor: np.ndarray) -> Terms:
            value, ups, downs = _scatter(factor.T, classes, counts, between)
            return Terms(value, ups.T, downs.T)

        return scatter


@jit
def _scatter(
    rows: np.ndarray, classes: np.ndarray, counts: np.ndarray, between: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The value and the terms for a transposed factor."""
    value, ups, downs = 0.0, np.empty(rows.shape, rows.dtype), np.empty(rows.shape, rows.dtype)
    for k in range(len(rows)):
        row, means, grand_mean = rows[k], np.zeros(len(counts)), 0.0
        for i in range(len(row)):
            means[classes[i]] += row[i]
        for each in range(len(counts)):
            grand_mean += means[each] / len(row)
            means[each] /= counts[each]
        for i in range(len(row)):
            mean = means[classes[i]]
            value += (row[i] - mean) ** 2 - between * (mean - grand_mean) ** 2
            ups[k, i], downs[k, i] = 2 * (1 + between) * mean, 2 * (row[i] + between * grand_mean)
    return value, ups, downs
