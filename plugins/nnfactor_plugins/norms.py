"""The two entrywise penalties."""

from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Evaluate, Mode, Penalty, Terms, quadratic_form


@dataclass(frozen=True)
class Frobenius(Penalty):
    """f(U) = |U|^2 / 2, as in constrained NMF. It flattens peaks."""

    modes = "all"
    norm = "mean"
    default_strength = 0.5
    degrees = (1, 2)

    def bind(self, mode: Mode) -> Evaluate:
        return lambda factor: quadratic_form(factor, factor)


@dataclass(frozen=True)
class L1(Penalty):
    """f(U) = sum(U). It makes columns sparse."""

    default_strength = 0.3
    degrees = (1, 1)

    def bind(self, mode: Mode) -> Evaluate:
        return lambda factor: Terms(float(factor.sum(dtype=np.float64)), 0.0, 1.0)
