"""The Zellner g-prior penalty of Corsetti and Fokoué 2018 (equations 8 and 9)."""

from dataclasses import dataclass

from nnfactor.plugin import Evaluate, Mode, Penalty, check_number, quadratic_form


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
        return lambda factor: quadratic_form(factor, mode.gram_times(factor) / g)
