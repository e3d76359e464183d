"""The three ways to turn one mode's sums into its next factor. The guard may shorten them."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnfactor.data.factor import Factors, other_gram
from nnfactor.data.prepared import Data
from nnfactor.data.storage import Sums
from nnfactor.kernels.arithmetic import plus
from nnfactor.kernels.factors import mixed
from nnfactor.kernels.hals import LOWEST_SHARE, hals_step, scaled_step
from nnfactor.kernels.ratios import quadratic_root, quotient
from nnfactor.kernels.stiffness import pulled, stiffened
from nnfactor.kernels.update import Bounds, Lift, multiplicative_step
from nnfactor.plugin import Divergence
from nnfactor.solve.objective import Objective
from nnfactor.solve.penalties import Part

# It saves a seventh of the sweeps on audio and counts. With the leap, steps are stable only up to 1.36.
_OVERSHOOT = 1.3
_MOST_REPEATS = 30
# What is left of a scaled step that overshot. It saves more sweeps than a half does.
_SHORTER = 0.6
# Faces and spectra lie near 1.3. From 10 up, the scaled step is no better than the multiplicative one.
_MOST_CONTRAST = 3.0
# Measured likewise: lifting entries that want to grow to this share of a slice saves a third of the sweeps.
_REACH = 1e-2
# Terms of these degrees have a bound whose minimum is the root of a quadratic.
_QUADRATIC = {(0, 1), (0, 2), (1, 1), (1, 2)}


class Multiplicative:
    """U <- U * (numerator / denominator) ^ exponent. If `bold`, longer than is safe, under the guard."""

    geometric, lowest = True, 0.0

    def __init__(self, objective: Objective, bold: bool) -> None:
        self._degrees = objective.data.divergence.degrees
        self._bold_exponent = _bold_exponent(objective.data.divergence, objective.rank) if bold else 0.0
        modes = range(len(objective.data.shape))
        self._reaches = [bold * _reach(objective.data, mode, objective.rank) for mode in modes]
        self._ones = np.ones((objective.rank, 1), objective.data.dtype)

    def __call__(
        self, factors: Factors, mode: int, sums: Sums, parts: list[Part], bounds: Bounds, shortenings: int
    ) -> np.ndarray:
        values, denominator = factors[mode].values, sums.denominator
        if denominator is None:
            denominator = mixed(other_gram(factors, mode), values)
        parts = [*parts, Part(sums.numerator, denominator, self._degrees)]
        sways, masses = self._reaches[mode] * 16.0**-shortenings if shortenings else self._reaches[mode]
        lift = Lift(sways, masses, denominator)
        numerator, denominator, exponent = self._ratio(parts, values.dtype)
        return multiplicative_step(values, numerator, denominator, exponent / 2**shortenings, lift, bounds)

    def _ratio(self, parts: list[Part], dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, float]:
        """A numerator and a denominator of `dtype`, and their exponent."""
        degrees = {part.degrees for part in parts if part.degrees}
        if len(degrees) > 1 and all(part.degrees in _QUADRATIC for part in parts):
            # The power rule would crawl at exponent 1/2.
            up0, up1, down1, down2 = _by_degree(parts)
            return quadratic_root(up0, up1, down1, down2, dtype), self._ones, 1.0
        numerator, denominator = _added(parts)
        spread = max(a for _, a in degrees) - min(b for b, _ in degrees) if degrees else 1
        exponent = self._bold_exponent or 1 / (spread or 1)
        if numerator.dtype != dtype:
            return quotient(numerator, denominator, dtype), self._ones, exponent
        return numerator, denominator, exponent


def _added(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    numerators, denominators, _ = zip(*parts, strict=True)
    return functools.reduce(plus, numerators), functools.reduce(plus, denominators)


def _bold_exponent(divergence: Divergence, rank: int) -> float:
    """The exponent that takes one cell's model to its data in a step, or more where components compete."""
    numerator, denominator = divergence.terms(1.0, 1.001, *divergence.parameters)
    slope = math.log(denominator / numerator, 1.001) if 0 < numerator < denominator else 1.0
    # Only degrees vouch for a slope that small holding elsewhere too.
    slope = float(f"{slope:.3g}") if divergence.degrees else max(slope, 0.5)
    return (_OVERSHOOT if rank > 1 else 1) / slope


def _reach(data: Data, mode: int, rank: int) -> np.ndarray:
    """A `Lift`'s reach and mass: a small part of each slice's factor * denominator, and of its total."""
    divergence, means = data.divergence, data.slice_means[mode].astype(np.float64)
    typical = data.mean * divergence.terms(data.mean, data.mean, *divergence.parameters)[1]
    share = _REACH / rank * data.survey.slices[mode][1] * data.rule.weight_scale
    degree = 1 if divergence.homogeneity is None else divergence.homogeneity
    return np.minimum(share * [typical * (means / data.mean) ** degree, means], 1e30).astype(data.dtype)


def _by_degree(parts: Sequence[Part]) -> list[np.ndarray]:
    """The sums of the numerators of degree 0 and 1, and of the denominators of degree 1 and 2."""
    sums = [np.zeros(parts[0].numerator.shape)] * 4
    for numerator, denominator, degrees in parts:
        assert degrees
        above, below = int(degrees[0]), int(degrees[1]) + 1
        sums[above], sums[below] = plus(sums[above], numerator), plus(sums[below], denominator)
    return sums


class Hals:
    """Exact steps on one component at a time, for a quadratic loss, repeated while they are cheap."""

    geometric, lowest = False, 0.0

    def __init__(self, objective: Objective) -> None:
        self._repeats = _repeats(objective)

    @staticmethod
    def applies(objective: Objective) -> bool:
        """Missing cells are filled from the model, which is slow where they are many. It steps to zeros."""
        return objective.data.divergence.quadratic and objective.data.coverage >= 0.5 and not objective.shrunk

    def __call__(
        self, factors: Factors, mode: int, sums: Sums, parts: list[Part], bounds: Bounds, shortenings: int
    ) -> np.ndarray:
        values, gram, target = factors[mode].values, other_gram(factors, mode), sums.numerator
        if sums.denominator is not None:
            target = plus(plus(mixed(gram, values), sums.denominator, -1.0), target)
        if parts or shortenings:
            ups, downs = _added(parts) if parts else np.zeros((2, *values.shape), values.dtype)
            target, gram = pulled(values, target, gram, ups, downs, shortenings)
        return hals_step(values, target, gram, self._repeats[mode], bounds)


class Scaled:
    """HALS for any divergence, on a curvature that is scaled to each slice. It is not sure to descend."""

    geometric, lowest = False, LOWEST_SHARE

    def __init__(self, objective: Objective) -> None:
        self._repeats = _repeats(objective)
        self._exponent = _bold_exponent(objective.data.divergence, rank=1)
        # The less the cells vary, the truer the curvature, and the more that damping would hide.
        self._damping = min(objective.data.contrast - 1, 0.2) / 10

    @staticmethod
    def applies(objective: Objective) -> bool:
        """A Gram matrix weighs all cells alike, which is near the truth only if they are of like size."""
        data = objective.data
        if objective.rank == 1 or objective.raw or objective.by_grams or Hals.applies(objective):
            return False
        return data.nonzeros * _MOST_CONTRAST > data.weighted_count and data.contrast < _MOST_CONTRAST

    def __call__(
        self, factors: Factors, mode: int, sums: Sums, parts: list[Part], bounds: Bounds, shortenings: int
    ) -> np.ndarray:
        assert sums.denominator is not None
        factor, gram, repeats = factors[mode], other_gram(factors, mode), self._repeats[mode]
        terms = sums.numerator, sums.denominator
        if parts:
            ups, downs = _added(parts)
            gram = stiffened(factor.values, factor.sums, sums.denominator, gram, downs)
            terms = plus(ups, sums.numerator), plus(downs, sums.denominator)
        exponent = self._exponent * _SHORTER**shortenings
        return scaled_step(factor.values, *terms, gram, exponent, self._damping, repeats, bounds)


def _repeats(objective: Objective) -> list[int]:
    """By nonzeros, not by storage, so that sparse and dense copies of an array give the same fit."""
    data = objective.data
    return [int(min(1 + data.nonzeros / (objective.rank * size), _MOST_REPEATS)) for size in data.shape]


Step = Multiplicative | Hals | Scaled
