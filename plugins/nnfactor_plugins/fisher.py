"""The discriminant penalty of Zafeiriou 2009 (equation 32)."""

import warnings
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from nnfactor.plugin import Evaluate, Mode, Penalty, Terms, check_number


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
        averaging = scipy.sparse.csr_array(
            (1 / np.bincount(classes)[classes], (classes, np.arange(mode.size)))
        )

        def scatter(factor: np.ndarray) -> Terms:
            class_means, grand_mean = (averaging @ factor)[classes], factor.mean(axis=0, dtype=np.float64)
            value = ((factor - class_means) ** 2).sum() - between * ((class_means - grand_mean) ** 2).sum()
            return Terms(float(value), 2 * (1 + between) * class_means, 2 * (factor + between * grand_mean))

        return scatter
