"""Plugins as an outsider would write them, from the public contract alone."""

from dataclasses import dataclass

from nnfactor.plugin import Divergence, Evaluate, Mode, Penalty, log, quadratic_form


class OwnKL(Divergence):
    degrees = (0, 1)
    homogeneity = 1
    constant_denominator = True
    zero_adds_nothing = True

    @staticmethod
    def value(x: float, y: float) -> float:
        return x * log(x / y) - x + y

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        return x / y, 1.0


class OwnIS(Divergence):
    domain = "positive"
    degrees = (-1, 1)
    homogeneity = 0

    @staticmethod
    def value(x: float, y: float) -> float:
        ratio = x * (1.0 / y)
        return ratio - log(ratio) - 1.0

    @staticmethod
    def terms(x: float, y: float) -> tuple[float, float]:
        inverse = 1.0 / y
        return x * inverse * inverse, inverse


@dataclass(frozen=True)
class OwnRidge(Penalty):
    norm = "mean"
    default_strength = 0.01
    degrees = (1, 2)

    def bind(self, mode: Mode) -> Evaluate:
        return lambda factor: quadratic_form(factor, factor)
