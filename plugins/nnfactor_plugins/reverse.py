"""The divergences of Zafeiriou 2009 (equations 27, 29 and 30), which put the model first: d(y, x)."""

from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Degrees, Divergence, Domain, log, power
from nnfactor_plugins.beta import LeastSquares
from nnfactor_plugins.family import Family


@dataclass(frozen=True)
class ReverseKL(Divergence):
    """y log(y / x) - y + x."""

    domain = "positive"
    degrees = (0.5, 1.5)
    homogeneity = 1
    constant_denominator = True

    @staticmethod
    def value(x: float, y: float) -> float:
        return y * log(y / x) + (x - y)

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        return 1.0 - log(y / x), 1.0

    def balance(self, numerator: np.ndarray, denominator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The summed logarithm goes above the line where it is negative, and below it elsewhere."""
        return np.maximum(numerator, denominator), denominator + np.maximum(denominator - numerator, 0)


@dataclass(frozen=True)
class ReverseIS(Divergence):
    """y / x - log(y / x) - 1."""

    domain = "positive"
    degrees = (0, 1)
    homogeneity = 0

    @staticmethod
    def value(x: float, y: float) -> float:
        ratio = y * (1.0 / x)
        return (ratio - 1.0) - log(ratio)

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        return 1.0 / y, 1.0 / x


@dataclass(frozen=True)
class ReverseBeta(Family):
    """(y^B + (B - 1) x^B - B y x^(B - 1)) / (B (B - 1)) for any B = `beta`."""

    beta: float

    @property
    def domain(self) -> Domain:
        return "nonnegative" if self.beta > 1 else "positive"

    @property
    def degrees(self) -> Degrees:
        return min(self.beta, 1), max(self.beta, 1)

    @property
    def homogeneity(self) -> float:
        return self.beta

    @property
    def special_cases(self) -> dict[float, Divergence]:
        return {2: LeastSquares(), 1: ReverseKL(), 0: ReverseIS()}

    @staticmethod
    def value(x: float, y: float, beta: float) -> float:
        data = power(x, beta - 1.0) if x > 0.0 else 0.0
        total = y * power(y, beta - 1.0) + data * ((beta - 1.0) * x - beta * y)
        return total * (1.0 / (beta * (beta - 1.0)))

    @staticmethod
    def terms(x: float, y: float, beta: float) -> tuple[float, float]:
        size = 1.0 / abs(beta - 1.0)
        data, model = size * power(x, beta - 1.0) if x > 0.0 else 0.0, size * power(y, beta - 1.0)
        return data if beta > 1.0 else model, model if beta > 1.0 else data
