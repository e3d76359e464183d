"""The Zellner g-prior penalty of Corsetti and Fokoué 2018 (equations 8 and 9)."""

import functools
from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Evaluate, Mode, Penalty, Terms, check_number, quadratic_form

# Up to this length, keeping XX' (2 MB at most) saves two passes over the data in every sweep.
_SHORT = 512
_SWEEPS_TO_REPAY = 32
# Up to this length, a product with XX' costs less than the Python around those passes.
_TINY = 128
_ENTRIES = 2**17


@dataclass(frozen=True)
class Zellner(Penalty):
    """f(U) = tr(U'XX'U) / (2 g) for the data's unfolding X. It moves weight off the data's largest slices.

    `g` cancels under the auto objective.
    """

    g: float = 1.0
    modes = "all"
    norm = "mean"
    default_strength = 1.8
    degrees = (1, 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "g", low=1e-300)

    def bind(self, mode: Mode) -> Evaluate:
        g = float(self.g) if mode.raw else 1.0

        @functools.cache
        def gram(rank: int) -> np.ndarray | None:
            """XX' / g, where that pays. It is built a few columns at a time, in the memory of a sweep."""
            if mode.size > min(_SHORT, max(mode.fibers, _TINY), _SWEEPS_TO_REPAY * rank):
                return None
            eye, width = np.eye(mode.size), max(rank, _ENTRIES // mode.fibers)
            return np.hstack([mode.gram_times(eye[:, i : i + width]) for i in range(0, mode.size, width)]) / g

        def evaluate(factor: np.ndarray) -> Terms:
            kept = gram(factor.shape[1])
            return quadratic_form(
                factor, mode.gram_times(factor) / g if kept is None else (factor.T @ kept).T
            )

        return evaluate
