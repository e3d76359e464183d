"""The Zellner g-prior penalty of Corsetti and Fokoué 2018 (equations 8 and 9)."""

import functools
from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Evaluate, Mode, Penalty, Terms, check_number, quadratic_form

# Up to this length, keeping XX' (2 MB at most) saves two passes over the data in every sweep.
_SHORT = 512
_SWEEPS_TO_REPAY = 32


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
        def gram(width: int) -> np.ndarray:
            columns = np.array_split(np.eye(mode.size), -(-mode.size // width), axis=1)
            return np.hstack([mode.gram_times(some) for some in columns])

        def evaluate(factor: np.ndarray) -> Terms:
            rank = factor.shape[1]
            short = mode.size <= min(_SHORT, mode.fibers, _SWEEPS_TO_REPAY * rank)
            product = (factor.T @ gram(rank)).T if short else mode.gram_times(factor)
            return quadratic_form(factor, product / g)

        return evaluate
