"""What a fit minimises, and its value at a point."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nnfactor.data.factor import Factor, Factors, other_gram, other_sums
from nnfactor.data.prepared import Data
from nnfactor.data.storage import Sums
from nnfactor.kernels.arithmetic import total
from nnfactor.kernels.factors import row_dots
from nnfactor.kernels.update import Bounds
from nnfactor.solve.penalties import Part, Penalties

# No component may hold more than this many times a slice's total. At 2, audio models grew fivefold.
_CEILING = 1.25
# Under the shrinkage, that total is a guess from few cells, and exact data were missed at a ceiling of 1.25.
_LOOSE_CEILING = 16.0


@dataclass(slots=True)
class Point:
    """Factors with their objective, and what its evaluation left that the next sweep can use."""

    factors: Sequence[Factor]
    loss: float
    penalty: float
    """Added to the loss under the raw objective, and to its logarithm under the auto one."""
    first_sums: Sums | None = None
    memos: list[Any] = field(default_factory=list)


class Objective:
    """A divergence on data, with any penalties, over factors whose first `fixed[mode]` columns stay put."""

    def __init__(
        self,
        data: Data,
        rank: int,
        fixed: Sequence[int],
        penalties: Penalties | None = None,
        shrunk: bool = False,
    ) -> None:
        self.data, self.rank, self.fixed, self.penalties = data, rank, fixed, penalties
        self.shrunk = shrunk
        """Whether the penalties hold the shrinkage, which is infinite at zeros."""
        self.free_modes = [mode for mode, count in enumerate(fixed) if count < rank]
        self.raw = penalties is not None and penalties.raw
        self.by_grams = data.divergence.quadratic and data.survey.complete
        """Whether the loss and its terms follow from products with the data and Gram matrices alone."""
        self.rounding = float(np.finfo(data.dtype).eps)
        self._offset = data.eps * data.typical_loss if penalties and not self.raw else 0.0
        # Raw penalties may shrink a component in every mode, and a floor on its share would hold them up.
        self._least_sums = 1e-3 / rank if self.raw else 1e-30
        self._energy = data.energy if self.by_grams else 0.0
        self._least_by_grams = min(1e-2, 4e9 * self.rounding) * self._energy or -math.inf
        self._floors = [data.eps * means for means in data.slice_means]
        self._ceilings = [self._ceiling(mode) for mode in range(len(fixed))]

    def at(self, factors: Factors, going_on: bool = True) -> Point:
        """Evaluate. If `going_on`, the same pass gives the next sweep's first sums."""
        sums = self.first_sums(factors) if going_on or self.by_grams else None
        loss = self.data.loss(factors) if sums is None or self.is_rounding(sums.loss) else sums.loss
        return self.point(factors, loss, sums, self.memos(factors))

    def first_sums(self, factors: Factors) -> Sums:
        """The first free mode's sums, with the loss."""
        mode = self.free_modes[0]
        if not self.by_grams:
            return self.data.terms(factors, mode, with_loss=True)
        numerator = self.data.products(factors, mode).numerator
        overlaps, squares = row_dots(factors[mode].values, numerator), other_gram(factors, None)
        return Sums(numerator, None, total((-1.0, overlaps), (0.5, squares), start=self._energy))

    def is_rounding(self, loss: Any) -> bool:
        """Near an exact fit, a loss from Gram matrices is mostly rounding: the residuals must be summed."""
        return float(loss) < self._least_by_grams

    def memos(self, factors: Factors) -> list[Any]:
        """What the penalties give at these factors."""
        return self.penalties.memos(factors) if self.penalties else []

    def point(self, factors: Factors, loss: Any, first_sums: Sums | None, memos: list[Any]) -> Point:
        loss = max(float(loss), 0.0)
        penalty = self.penalties.weigh(memos, loss + self._offset) if self.penalties else 0.0
        return Point(factors, loss, penalty, first_sums, memos)

    def sums(self, factors: Factors, mode: int) -> Sums:
        """The divergence's terms. With `by_grams`, the denominator is left to the step."""
        return self.data.products(factors, mode) if self.by_grams else self.data.terms(factors, mode)

    def parts(self, point: Point, factors: Factors, mode: int) -> list[Part]:
        """The penalties' terms for `mode`, in a sweep that set out from `point` and has reached `factors`."""
        return self.penalties.parts(factors, mode, point.memos) if self.penalties else []

    def bounds(self, factors: Factors, mode: int) -> Bounds:
        """The floor that keeps entries alive, and any ceiling, both relative to each slice of the data."""
        sizes = other_sums(factors, mode)
        return Bounds(sizes, self._floors[mode], self._ceilings[mode], self.fixed[mode], self._least_sums)

    def gain(self, before: Point, after: Point) -> float:
        """How far the objective fell, in units of the loss. NaN or negative if it did not."""
        if self.raw:
            return (before.loss + before.penalty) - (after.loss + after.penalty)
        growth = math.expm1(min(after.penalty - before.penalty, 100.0))
        return (before.loss - after.loss) - (after.loss + self._offset) * growth

    def noise(self, point: Point) -> float:
        """The rise that rounding alone may show."""
        return self.rounding * (4 * (self.size(point) + self._energy) + self.data.typical_loss)

    def size(self, point: Point) -> float:
        """What a gain is large or small against."""
        return point.loss + abs(point.penalty) * self.raw

    def value(self, point: Point) -> float:
        """The objective in the data's units."""
        if self.raw:
            return (point.loss + point.penalty) * self.data.loss_unit
        value = (point.loss + self._offset) * self.data.loss_unit * math.exp(min(point.penalty, 709.0))
        return min(value, sys.float_info.max)

    def _ceiling(self, mode: int) -> np.ndarray:
        """A little over each slice's total, wherever a column could buy its shape with false peaks: under a
        loss that charges little for overshoot, and in slices without data.
        """
        data, degrees = self.data, self.data.divergence.degrees
        if self.penalties is None or self.raw:
            return np.full(data.shape[mode], np.inf, data.dtype)
        exposed = (data.survey.slices[mode][1] == 0) | bool(degrees and degrees[0] < 0)
        totals = (data.slice_means[mode] + data.rule.fill) * float(math.prod(data.shape) // data.shape[mode])
        ceiling = _LOOSE_CEILING if self.shrunk else _CEILING
        return np.where(exposed, ceiling * totals, np.inf).astype(data.dtype)
