"""How penalties enter the objective: on each column's shape ("auto"), or as the papers have it ("raw")."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, Factors
from nnfactor.data.prepared import Data
from nnfactor.kernels.arithmetic import times
from nnfactor.kernels.parallel import frozen
from nnfactor.kernels.recording import in_numpy
from nnfactor.kernels.shape import chain_rule, normalised
from nnfactor.plugin import Degrees, Evaluate, Mode, Penalty


class Part(NamedTuple):
    """One term's share of a step, as (rank, size) arrays. The divergence's denominator may be (rank, 1)."""

    numerator: np.ndarray
    denominator: np.ndarray
    degrees: Degrees | None = None


class Memo(NamedTuple):
    """What a penalty gave at one factor. All are arrays, which a recording can refill."""

    value: np.ndarray
    numerator: np.ndarray
    denominator: np.ndarray


class Placement(NamedTuple):
    """A penalty and the modes that it acts on."""

    penalty: Penalty
    modes: tuple[int, ...]


@dataclass(frozen=True)
class Attached:
    """A penalty bound to one mode."""

    penalty: Penalty
    mode: int
    evaluate: Evaluate
    strength: float
    size: float = 1.0
    """Under the auto objective, what its value is divided by."""
    seen: np.ndarray | None = None
    """Under the auto objective, which slices it looks at, if not all."""

    def __call__(self, values: np.ndarray) -> Memo:
        """Its terms at a (rank, size) array."""
        value, ups, downs = np.empty(1), np.empty_like(values), np.empty_like(values)
        in_numpy((value, ups.T, downs.T), self.evaluate, frozen(values.T))
        return Memo(value, ups, downs)


def _bind(penalty: Penalty, mode: int, data: Data, classes: np.ndarray | None, raw: bool) -> Evaluate:
    def gram_times(factor: np.ndarray) -> np.ndarray:
        if not raw:
            return data.gram_times(mode, factor.T).T
        # Raw factors may have any size, which the working precision need not hold.
        size = float(np.abs(factor).max()) or 1.0
        return data.gram_times(mode, factor.T / size).T * np.float64(size) * data.scale.unit * data.scale.unit

    size, fibers = data.shape[mode], math.prod(data.shape) // data.shape[mode]
    return penalty.bind(Mode(mode, size, fibers, classes, gram_times, raw, data.divergence.quadratic))


class ShapePenalties:
    """The auto objective: log(loss) + the sum of strength * mean over modes of asinh(p), where p is the
    penalty on columns of unit norm, relative to its size on flat ones. It cannot shrink the model.
    """

    raw = False

    def __init__(
        self, placements: Sequence[Placement], data: Data, rank: int, classes: dict[int, np.ndarray]
    ) -> None:
        self.terms: list[Attached] = []
        self._views: list[tuple[np.ndarray, bool]] = []
        for penalty, modes in placements:
            strength = (penalty.strength or 0.0) / len(modes)
            for mode in modes if strength else ():
                term = Attached(penalty, mode, _bind(penalty, mode, data, classes.get(mode), False), strength)
                flat = term(np.ones((rank, data.shape[mode]), data.dtype))
                size = float((flat.numerator + flat.denominator).max()) or 1.0
                # A penalty that only pushes down would park a column's weight in slices without data.
                observed = data.survey.slices[mode][1] > 0
                seen = None if observed.all() or flat.numerator.any() else observed
                self.terms.append(replace(term, size=size * rank * data.shape[mode], seen=seen))
                self._views.append((observed | (seen is None), penalty.norm == "rms"))

    def memos(self, factors: Factors) -> list[Any]:
        """For each term: its `Memo` at the columns' shapes, those, their norms, and room for its weight."""
        memos = []
        for term, view in zip(self.terms, self._views, strict=True):
            shapes, norms = normalised(factors[term.mode].values, *view)
            memos.append((term(shapes), shapes, norms, np.empty(1)))
        return memos

    def weigh(self, memos: list[Any], loss: float) -> float:
        """Set each term's weight against this loss. Returns the sum that is added to log(loss)."""
        total = 0.0
        for term, (memo, _, _, weight) in zip(self.terms, memos, strict=True):
            value = memo.value.item()
            total += term.strength * math.asinh(value / term.size)
            weight[0] = loss * (term.strength / math.hypot(term.size, value))
        return total

    def parts(self, factors: Factors, mode: int, memos: list[Any]) -> list[Part]:
        """The terms on `mode`, whose factor is still the one that `memos` were made at."""
        return [
            Part(*chain_rule(shapes, norms, *view, memo.numerator, memo.denominator, weight))
            for term, view, (memo, shapes, norms, weight) in zip(self.terms, self._views, memos, strict=True)
            if term.mode == mode
        ]


class RawPenalties:
    """The raw objective: loss + the sum of strength * f(factor), in the user's units.

    Columns of the modes that are neither penalised nor fixed count as summing to one, and a penalised mode,
    the carrier, holds their scale. Otherwise the penalties could escape through them.
    """

    raw = True

    def __init__(
        self,
        placements: Sequence[Placement],
        data: Data,
        rank: int,
        classes: dict[int, np.ndarray],
        sample_mode: int,
        fixed: Sequence[int],
    ) -> None:
        if not data.loss_unit:
            raise ValueError("the data are so small that the raw objective underflows: rescale the data")
        self.terms: list[Attached] = []
        for penalty, modes in placements:
            for mode in modes:
                evaluate = _bind(penalty, mode, data, classes.get(mode), raw=True)
                self.terms.append(
                    Attached(penalty, mode, evaluate, (penalty.strength or 0.0) / data.loss_unit)
                )
        penalised = {term.mode for term in self.terms}
        self.carrier = sample_mode if sample_mode in penalised else max(penalised)
        self.pinned = {
            mode: first for mode, first in enumerate(fixed) if mode not in penalised and first < rank
        }
        """For each mode with columns that sum to one, the first of those."""

    def units(self, factors: Factors) -> list[np.ndarray]:
        """What each factor's values are multiplied by to give the factor that the objective is about."""
        units = [np.full(len(factor.values), factor.units) for factor in factors]
        for mode, first in self.pinned.items():
            sums = factors[mode].sums[first:]
            units[self.carrier][first:] *= units[mode][first:] * sums
            units[mode][first:] = 1 / sums
        return units

    def memos(self, factors: Factors) -> list[Any]:
        """For each term: its `Memo` at the factor in the user's units, and those units."""
        return [self._memo(term, factors) for term in self.terms]

    def weigh(self, memos: list[Any], loss: float) -> float:
        """The sum that is added to the loss."""
        return math.fsum(
            term.strength * memo.value.item() for term, (memo, _) in zip(self.terms, memos, strict=True)
        )

    def parts(self, factors: Factors, mode: int, memos: list[Any]) -> list[Part]:
        parts = []
        for term, (memo, unit) in zip(self.terms, memos, strict=True):
            carries = term.mode == self.carrier and self.pinned
            if term.strength == 0 or not (term.mode == mode or (carries and mode in self.pinned)):
                continue
            if carries and mode > min(self.carrier, *self.pinned):  # This sweep has moved it, or its scale.
                memo, unit = self._memo(term, factors)
            slope = times(unit, term.strength)
            part = Part(times(memo.numerator, slope), times(memo.denominator, slope), term.penalty.degrees)
            parts.append(part if term.mode == mode else _pull(part, factors[term.mode], factors[mode]))
        return parts

    def _memo(self, term: Attached, factors: Factors) -> tuple[Memo, Any]:
        values, unit = factors[term.mode].values, factors[term.mode].units
        if term.mode == self.carrier and self.pinned:
            # The sums are taken here, where a recording sees them.
            summed, unit = (
                [Factor(each.values, each.units, each.sums) for each in factors],
                np.empty(len(values)),
            )
            in_numpy([unit], lambda: [self.units(summed)[self.carrier]])
        return term(times(values, unit)), unit


def _pull(part: Part, carrier: Factor, pinned: Factor) -> Part:
    """A pinned mode's column sums scale the carrier's columns, so the carrier's penalty pulls on them too."""

    def terms(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pull = (carrier.values * (part.denominator - part.numerator)).sum(axis=1)
        slope = (pull / np.maximum(sums, 1e-300))[:, None]
        return np.maximum(-slope, 0), np.maximum(slope, 0)

    pulls = np.empty(pinned.values.shape), np.empty(pinned.values.shape)
    in_numpy(pulls, terms, pinned.sums)
    return Part(*pulls, part.degrees and (1, part.degrees[1]))


Penalties = ShapePenalties | RawPenalties
