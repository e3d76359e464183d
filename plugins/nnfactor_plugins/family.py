"""What the one-parameter families share: their formulas divide by t (t - 1), and have limits at 0 and 1."""

from collections.abc import Mapping

from nnfactor.plugin import Divergence, check_number


class Family(Divergence):
    """A dataclass with one field, t."""

    def __post_init__(self) -> None:
        (name,) = vars(self)
        check_number(self, name)

    @property
    def special_cases(self) -> Mapping[float, Divergence]:
        """The members that are written out, by their t."""
        return {}

    @property
    def needs_float64(self) -> bool:
        (t,) = self.parameters
        return min(abs(t), abs(t - 1)) < 0.05

    def simplified(self) -> Divergence:
        # Rounded, since np.arange(-1, 2, 0.1) holds -2e-16 and 0.9999999999999996.
        return self.special_cases.get(round(self.parameters[0], 7), self)
