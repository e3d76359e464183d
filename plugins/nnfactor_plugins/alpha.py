"""The alpha divergences, from reverse KL (0) through Hellinger (0.5) and KL (1) to Pearson's (2)."""

import math
from dataclasses import dataclass

from nnfactor.plugin import Degrees, Divergence, Domain, power
from nnfactor_plugins.beta import KL
from nnfactor_plugins.family import Family
from nnfactor_plugins.reverse import ReverseKL


@dataclass(frozen=True)
class Alpha(Family):
    """d(x, y) = (v x + (1 - v) y - x^v y^(1 - v)) / (v (1 - v)) for any v = `alpha`."""

    alpha: float
    homogeneity = 1

    @property
    def domain(self) -> Domain:
        return "nonnegative" if self.alpha > 0 else "positive"

    @property
    def degrees(self) -> Degrees:
        return min(1 - self.alpha, 1), max(1 - self.alpha, 1)

    @property
    def constant_denominator(self) -> bool:
        return self.alpha > 0

    @property
    def zero_adds_nothing(self) -> bool:
        return self.alpha > 0

    @property
    def special_cases(self) -> dict[float, Divergence]:
        return {1.0: KL(), 0.5: _Hellinger(), 0.0: ReverseKL()}

    @staticmethod
    def value(x: float, y: float, alpha: float) -> float:
        ratio = power(x / y, alpha) if x > 0.0 else 0.0
        return (alpha * (x - y) + y * (1.0 - ratio)) * (1.0 / (alpha * (1.0 - alpha)))

    @staticmethod
    def terms(x: float, y: float, alpha: float) -> tuple[float, float]:
        size = 1.0 / abs(alpha)
        ratio = size * power(x / y, alpha) if x > 0.0 else 0.0
        return ratio if alpha > 0.0 else size, size if alpha > 0.0 else ratio


@dataclass(frozen=True)
class _Hellinger(Divergence):
    """Alpha(0.5): d(x, y) = 2 (sqrt(x) - sqrt(y))^2."""

    degrees = (0.5, 1)
    homogeneity = 1
    constant_denominator = True
    zero_adds_nothing = True

    @staticmethod
    def value(x: float, y: float) -> float:
        gap = math.sqrt(x / y) - 1.0
        return 2.0 * y * gap * gap

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        return 2.0 * math.sqrt(x / y), 2.0
