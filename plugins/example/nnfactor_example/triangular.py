"""A divergence that outliers cannot drag far."""

from dataclasses import dataclass

from nnfactor.plugin import Divergence, check_number


@dataclass(frozen=True)
class Triangular(Divergence):
    """d(x, y) = (x - y)^2 / (c x + y). However large x is, it pulls y up by less than (1 + 1 / c)^2."""

    c: float = 1.0
    degrees = (-1, 1)
    homogeneity = 1
    constant_denominator = True
    zero_adds_nothing = True

    def __post_init__(self) -> None:
        check_number(self, "c", low=0)

    @staticmethod
    def value(x: float, y: float, c: float) -> float:
        return (x - y) * ((x - y) / (c * x + y))

    @staticmethod
    def terms(x: float, y: float, c: float) -> tuple[float, float]:
        ratio = (1.0 + c) * x / (c * x + y)
        return ratio * ratio, 1.0
