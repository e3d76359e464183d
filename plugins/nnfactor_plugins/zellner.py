"""The Zellner g-prior penalty of Corsetti and Fokoué 2018 (equations 8 and 9)."""

from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Evaluate, Mode, Penalty, check_number, quadratic_form

# Up to this length, keeping XX' (2 MB at most) saves two passes over the data in every sweep.
_SHORT = 512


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
        if mode.size > min(_SHORT, mode.fibers):
            return lambda factor: quadratic_form(factor, mode.gram_times(factor) / g)
        columns = np.array_split(np.eye(mode.size), -(-mode.size // 32), axis=1)
        gram = np.hstack([mode.gram_times(some) for some in columns]) / g
        return lambda factor: quadratic_form(factor, (factor.T @ gram).T)
