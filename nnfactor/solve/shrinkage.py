"""The prior that holds a model down in missing cells, where the observed ones are too few to do so.

Each row of a factor is drawn towards the mean row: in its mix of components and in its size. The prior is a
term of the auto objective, so it fades as the fit becomes exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nnfactor.data.prepared import Data
from nnfactor.plugin import Divergence, Evaluate, Mode, Penalty, Terms
from nnfactor.solve.penalties import Placement

MILD = 2.0
"""The strength where held-out cells cannot choose one."""
# Keeps the logarithm of a zero finite.
_TINY = 1e-9


@dataclass(frozen=True)
class Prior(Penalty):
    """f(V) = the sum of (s^power - 1) / power - log v over the entries v, where s is the mean of v's row.

    At power 1, that is a gamma prior with mean one on each entry. Near 0, a row may have any size.
    """

    power: float
    norm = "mean"

    def bind(self, mode: Mode) -> Evaluate:
        return self.terms

    def terms(self, shapes: np.ndarray) -> Terms:
        shapes = shapes + _TINY
        sizes, rank = shapes.mean(axis=1, keepdims=True), shapes.shape[1]
        of_sizes = np.expm1(self.power * np.log(sizes, dtype=np.float64)).sum() / self.power
        value = rank * of_sizes - np.log(shapes).sum(dtype=np.float64)
        return Terms(float(value), 1 / shapes, sizes ** (self.power - 1))


def power_for(sizes: np.ndarray, divergence: Divergence) -> float:
    """A large row must cost as much as the loss can gain by it, so the power is the divergence's degree.

    It is at least the slices' geometric over their arithmetic mean size: near 1 for ratings, 0 for audio.
    """
    degree = 1 if divergence.homogeneity is None else divergence.homogeneity
    sizes = sizes[sizes > 0].astype(np.float64)
    evenness = math.exp(np.log(sizes / sizes.mean()).mean()) if len(sizes) else 1.0
    return float(min(max(degree, evenness, _TINY), 2))


def priors(data: Data, rank: int, fixed: Sequence[int], strength: float, observed: float) -> list[Placement]:
    """One for each free mode. With N `observed` cells, they add about `strength` * f to N / 2 * log(loss)."""
    placements = []
    for mode, (totals, _) in enumerate(data.survey.slices):
        if strength and fixed[mode] < rank:
            # The auto objective divides f by twice the number of entries.
            weight = 4 * strength * rank * len(totals) / observed
            power = power_for(data.slice_means[mode][totals > 0], data.divergence)
            placements.append(Placement(Prior(power, strength=weight), (mode,)))
    return placements
