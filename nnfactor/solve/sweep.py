"""One try at a sweep: a step on each mode, a leap onwards, and the objective where that ends."""

import math

import numpy as np

from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor, Factors
from nnfactor.data.storage import Sums
from nnfactor.kernels.recording import Recording
from nnfactor.kernels.update import leap
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.steps import Hals, Multiplicative, Scaled, Step

# After this many sweeps, a halved step is doubled again.
_PROBATION = 8
# A daring step that has failed mostly fails again, and each failure costs the momentum. It is retried here.
_SECOND_CHANCES = (16, 64, 256, 1024)
# With larger factors, copying them into a recording and out again costs more than the Python that it saves.
_MOST_RECORDED_BYTES = 2**18
# Multiply-adds in a pass. Past the first, Python's share is too small for the memory that a recording holds.
# Past the second, a least-squares tensor would lose more by the one pass that it cannot share between sweeps.
_SHORT_PASS, _CHEAP_PASS = 2**24, 2**21


class Sweeper:
    """Sweeps by the plain multiplicative update or, if `accelerated`, by the fastest step that applies."""

    def __init__(self, objective: Objective, accelerated: bool) -> None:
        self.objective, self.accelerated = objective, accelerated
        use_hals = accelerated and Hals.applies(objective)
        self.safe: Step = Hals(objective) if use_hals else Multiplicative(objective, bold=accelerated)
        self._daring = Scaled(objective) if accelerated and Scaled.applies(objective) else None

    def relaxed(self, caution: int, n_iter: int) -> int:
        """The caution to begin this sweep with: now and then, one less than the last sweep needed."""
        due = n_iter in _SECOND_CHANCES if self._daring and caution == 1 else n_iter % _PROBATION == 0
        return max(caution - due, 0) if self.accelerated else 0

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point]:
        """Where the sweep lands, and the point beyond by `momentum` times its move from `before`."""
        landed, ahead = self.move(point, before, np.array([momentum]) if momentum else None, caution)
        return landed, self.objective.at(ahead, going_on)

    def move(
        self, point: Point, before: Factors, momentum: np.ndarray | None, caution: int
    ) -> tuple[Factors, Factors]:
        """The factors after the sweep, and after its leap. The guard's first resort is the safe step."""
        step = self._daring if self._daring and not caution else self.safe
        landed = self._land(step, point, max(caution - bool(self._daring), 0))
        return landed, landed if momentum is None else self._leap(step, landed, before, momentum)

    def _land(self, step: Step, point: Point, caution: int) -> Factors:
        objective, factors, sums = self.objective, list(point.factors), point.first_sums
        for position, mode in enumerate(step.order):
            if sums is None or position > 0:
                sums = objective.sums(factors, mode)
            parts, bounds = objective.parts(point, factors, mode), objective.bounds(factors, mode)
            values = step(factors, mode, sums, parts, bounds, caution)
            factors[mode] = Factor(values, factors[mode].units)
        return factors

    def _leap(self, step: Step, landed: Factors, before: Factors, momentum: np.ndarray) -> Factors:
        ahead = list(landed)
        for mode in self.objective.free_modes:
            new, old, bounds = landed[mode], before[mode], self.objective.bounds(landed, mode)
            ahead[mode] = Factor(
                leap(new.values, old.values, momentum, step.geometric, step.lowest, bounds), new.units
            )
        return ahead


class RecordedSweeper(Sweeper):
    """The same sweeps for small factors, where most of the time would go to Python."""

    def __init__(self, objective: Objective, accelerated: bool) -> None:
        super().__init__(objective, accelerated)
        self._by_caution: dict[int, _Recorded] = {}

    @staticmethod
    def applies(objective: Objective) -> bool:
        data, rank = objective.data, objective.rank
        if objective.penalties or not isinstance(data.storage, Dense):
            return False
        shares_passes = objective.by_grams and len(data.shape) > 2
        if math.prod(data.shape) * rank > (_CHEAP_PASS if shares_passes else _SHORT_PASS):
            return False
        held = rank * (sum(data.shape) + rank) + data.storage.workspace(rank)
        return held * data.dtype.itemsize <= _MOST_RECORDED_BYTES

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point]:
        assert point.first_sums is not None
        if recorded := self._by_caution.get(caution):
            recorded.replay(point.factors, point.first_sums, before, momentum)
        else:
            recorded = _Recorded(self, caution, point.factors, point.first_sums, before, momentum)
            self._by_caution[caution] = recorded
        landed, ahead, sums = recorded.results(point.factors)
        return landed, self.objective.point(ahead, sums)


class _Recorded:
    """A sweep on arrays of its own. Its inputs are copied in, and its results are copied out."""

    def __init__(
        self, sweeper: Sweeper, caution: int, factors: Factors, sums: Sums, before: Factors, momentum: float
    ) -> None:
        self._factors, self._before = ([Factor(f.values.copy()) for f in each] for each in (factors, before))
        self._sums, self._momentum = _copy(sums), np.array([momentum])

        def sweep() -> tuple[Factors, list[np.ndarray], Factors, Sums]:
            point, momentum = Point(self._factors, 0.0, 0.0, self._sums), self._momentum
            landed, ahead = sweeper.move(
                point, self._before, momentum if sweeper.accelerated else None, caution
            )
            return landed, [factor.sums for factor in landed], ahead, sweeper.objective.first_sums(ahead)

        self._recording = Recording(sweep)

    def replay(self, factors: Factors, sums: Sums, before: Factors, momentum: float) -> None:
        for own, given in zip((*self._factors, *self._before), (*factors, *before), strict=True):
            own.values[...] = given.values
        self._sums.numerator[...], self._momentum[0] = sums.numerator, momentum
        if self._sums.denominator is not None:
            self._sums.denominator[...] = sums.denominator
        self._recording.replay()

    def results(self, like: Factors) -> tuple[Factors, Factors, Sums]:
        """The factors after the sweep and after its leap, in the units of `like`, and the latter's sums."""
        landed, totals, ahead, sums = self._recording.result
        return (
            [
                Factor(f.values.copy(), g.units, t.copy())
                for f, g, t in zip(landed, like, totals, strict=True)
            ],
            [Factor(f.values.copy(), g.units) for f, g in zip(ahead, like, strict=True)],
            _copy(sums),
        )


def _copy(sums: Sums) -> Sums:
    numerator, denominator, loss = sums
    return Sums(numerator.copy(), None if denominator is None else denominator.copy(), float(loss))
