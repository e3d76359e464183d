"""The beta divergences, with least squares (2), Kullback-Leibler (1) and Itakura-Saito (0) written out."""

import math
from dataclasses import dataclass

from nnfactor.plugin import Degrees, Divergence, Domain, log, power
from nnfactor_plugins.family import Family


@dataclass(frozen=True)
class LeastSquares(Divergence):
    """d(x, y) = (x - y)^2 / 2: the Frobenius loss, for additive Gaussian noise."""

    domain = "real"
    degrees = (1, 2)
    homogeneity = 2
    quadratic = True
    zero_adds_nothing = True

    @staticmethod
    def value(x: float, y: float) -> float:
        return 0.5 * (x - y) * (x - y)

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        return x, y


@dataclass(frozen=True)
class KL(Divergence):
    """d(x, y) = x log(x / y) - x + y: the generalised Kullback-Leibler divergence, for counts."""

    degrees = (0, 1)
    homogeneity = 1
    constant_denominator = True
    zero_adds_nothing = True

    @staticmethod
    def value(x: float, y: float) -> float:
        return x * log(x / y) + (y - x)

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        return x / y, 1.0


@dataclass(frozen=True)
class IS(Divergence):
    """d(x, y) = x / y - log(x / y) - 1: the Itakura-Saito divergence, for power spectra."""

    domain = "positive"
    degrees = (-1, 1)
    homogeneity = 0

    @staticmethod
    def value(x: float, y: float) -> float:
        ratio = x * (1.0 / y)
        return (ratio - 1.0) - log(ratio)

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        inverse = 1.0 / y
        return x * inverse * inverse, inverse


@dataclass(frozen=True)
class Beta(Family):
    """d(x, y) = (x^B + (B - 1) y^B - B x y^(B - 1)) / (B (B - 1)) for any B = `beta`."""

    beta: float

    @property
    def domain(self) -> Domain:
        return "nonnegative" if self.beta > 0 else "positive"

    @property
    def degrees(self) -> Degrees:
        return min(self.beta - 1, 1), max(self.beta, 1)

    @property
    def homogeneity(self) -> float:
        return self.beta

    @property
    def special_cases(self) -> dict[float, Divergence]:
        return {2: LeastSquares(), 1: KL(), 0.5: _SquareRoot(), 0: IS()}

    @staticmethod
    def value(x: float, y: float, beta: float) -> float:
        data = power(x, beta) if x > 0.0 else 0.0
        return (data + power(y, beta - 1.0) * ((beta - 1.0) * y - beta * x)) * (1.0 / (beta * (beta - 1.0)))

    @staticmethod
    def terms(x: float, y: float, beta: float) -> tuple[float, float]:
        denominator = power(y, beta - 1.0)
        return x / y * denominator, denominator


@dataclass(frozen=True)
class _SquareRoot(Divergence):
    """Beta(0.5), common in audio: d(x, y) = 2 (sqrt(x) - sqrt(y))^2 / sqrt(y)."""

    degrees = (-0.5, 1)
    homogeneity = 0.5

    @staticmethod
    def value(x: float, y: float) -> float:
        gap = math.sqrt(x) - math.sqrt(y)
        return 2.0 * gap * gap * (1.0 / math.sqrt(y))

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        inverse = 1.0 / math.sqrt(y)
        return x * inverse * inverse * inverse, inverse
