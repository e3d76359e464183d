"""What a divergence and a penalty must supply, and what they may declare.

Each is a term f of the objective. At the current factor U it gives `numerator` and `denominator` with
denominator - numerator = the gradient of f. With degrees (b, a), b <= 1 <= a, it also promises

    f(U * R) - f(U) <= sum(U * (denominator * phi_a(R) - numerator * phi_b(R)))    for every R > 0,

where phi_t(r) = (r^t - 1) / t and phi_0 = log. That bound fixes the exponent of the multiplicative update.
"""

import dataclasses
import math
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Degrees = tuple[float, float]
Domain = Literal["real", "nonnegative", "positive"]


class Divergence(ABC):
    """A loss d(x, y) between one cell x of the data and its model y > 0.

    `value` and `terms` are plain scalar functions of (x, y, *parameters), which the core compiles. The
    declarations below may be set as class attributes or as properties.
    """

    @property
    @abstractmethod
    def value(self) -> Callable[..., float]:
        """The function (x, y, *parameters) -> d(x, y), usually a `staticmethod`."""

    @property
    @abstractmethod
    def terms(self) -> Callable[..., tuple[float, float]]:
        """The function (x, y, *parameters) -> (numerator, denominator), usually a `staticmethod`."""

    @property
    def parameters(self) -> tuple[float, ...]:
        """The numbers passed after x and y: by default a dataclass's fields, in order."""
        if not dataclasses.is_dataclass(self):
            return ()
        return tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def domain(self) -> Domain:
        """The data it is defined for. Under "positive", the core replaces exact zeros."""
        return "nonnegative"

    @property
    def degrees(self) -> Degrees | None:
        """(b, a) of the bound. Without them the solver's guard keeps the descent."""
        return None

    @property
    def homogeneity(self) -> float | None:
        """The h with d(cx, cy) = c^h d(x, y). Without it the data are not rescaled."""
        return None

    @property
    def constant_denominator(self) -> bool:
        """Whether the denominator is one number for every x and y, which saves a product."""
        return False

    @property
    def zero_adds_nothing(self) -> bool:
        """Whether the numerator is 0 at x = 0. With a constant denominator, sparse data stay sparse."""
        return False

    @property
    def quadratic(self) -> bool:
        """Whether d(x, y) = (x - y)^2 / 2, which allows Gram matrices and HALS."""
        return False

    @property
    def needs_float64(self) -> bool:
        """Whether its formulas cancel too much for float32, so that such data are fitted in float64."""
        return False

    def simplified(self) -> "Divergence":
        """An equal divergence that is cheaper or declares more, for special values of the parameters."""
        return self

    def balance(self, numerator: np.ndarray, denominator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the gradient anew once the cells' terms are summed. The difference must not change."""
        return numerator, denominator


class Terms(NamedTuple):
    """A penalty at unit strength: its value, and two nonnegative arrays that broadcast to the factor."""

    value: float
    numerator: np.ndarray | float
    denominator: np.ndarray | float


@dataclass(frozen=True, eq=False)
class Mode:
    """What a penalty may know of the mode that it is bound to."""

    index: int
    size: int
    fibers: int
    """The product of the other modes' sizes."""
    classes: np.ndarray | None
    """On the sample mode of labelled data, each sample's class, numbered from 0."""
    gram_times: Callable[[np.ndarray], np.ndarray]
    """U -> X X' U for the unfolding X of the data, weighted, with missing and negative cells as 0."""
    raw: bool
    """Whether the objective is the raw one, where the penalty sees the factor with its scale."""
    quadratic_loss: bool


Evaluate = Callable[[np.ndarray], Terms]


@dataclass(frozen=True, kw_only=True)
class Penalty(ABC):
    """A function of one (size, rank) factor. Subclasses are frozen dataclasses.

    `strength` multiplies it. None means `default_strength` under the auto objective and 1 under the raw one.
    """

    strength: float | None = None

    def __post_init__(self) -> None:
        if self.strength is not None:
            check_number(self, "strength", low=0)

    @abstractmethod
    def bind(self, mode: Mode) -> Evaluate:
        """Prepare for one mode, and return the function from its factor to the `Terms` there."""

    @property
    def modes(self) -> Literal["basis", "samples", "all"]:
        """Where it acts when the user names no mode. The raw objective reads "basis" as "all"."""
        return "basis"

    @property
    def default_strength(self) -> float:
        """Its strength under the auto objective when the user gives none.

        With `norm = "mean"` it is weakened on data with many peaks, and at high ranks.
        """
        return 1.0

    @property
    def norm(self) -> Literal["rms", "mean"]:
        """What the auto objective divides each column by. A penalty that shrinks needs "mean"."""
        return "rms"

    @property
    def degrees(self) -> Degrees | None:
        """(b, a) of the bound. Without them the solver's guard keeps the descent."""
        return None


def quadratic_form(factor: np.ndarray, plus: np.ndarray, minus: np.ndarray | None = None) -> Terms:
    """The terms of tr(U'AU) / 2, given `plus` = A+ U and `minus` = A- U, where A = A+ - A-."""
    product = plus if minus is None else plus - minus
    value = np.einsum("ik,ik->", factor, product, dtype=np.float64) / 2
    return Terms(float(value), 0.0 if minus is None else minus, plus)


def check_number(plugin: Any, name: str, low: float = -math.inf, high: float = math.inf) -> None:
    """Raise unless the plugin's parameter `name` is a finite number from `low` to `high`."""
    value = getattr(plugin, name)
    where = f"{type(plugin).__name__}'s {name}"
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{where} must be a number, not {value!r}")
    if not (math.isfinite(value) and low <= float(value) <= high):
        raise ValueError(f"{where} must be a finite number from {low:g} to {high:g}, not {value!r}")
