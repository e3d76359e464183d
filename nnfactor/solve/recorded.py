"""The same sweeps for small problems, where most of the time would go to Python: recorded, then replayed."""

from collections.abc import Iterator

import numpy as np

from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor, Factors
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Sums
from nnfactor.kernels.recording import Recording
from nnfactor.kernels.threads import available_threads
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.penalties import Part, RawPenalties
from nnfactor.solve.rehearsal import rehearsals
from nnfactor.solve.sweep import Departure, Sweeper

# With larger factors, copying them into a recording and out again costs more than the Python that it saves.
_MOST_BYTES = 2**18
# Multiply-adds in a pass, for each thread. Past this, Python's share is not worth a recording's memory.
_SHORT_PASS = 2**23
# Past this in all, a least-squares tensor would lose more by the pass that it cannot share between sweeps.
_CHEAP_PASS = 2**21


class RecordedSweeper(Sweeper):
    def __init__(self, objective: Objective, accelerated: bool) -> None:
        super().__init__(objective, accelerated)
        self._by_caution: dict[int, _Sweep] = {}

    @staticmethod
    def applies(objective: Objective) -> bool:
        """Rehearsals, and raw penalties with pinned modes, compute in NumPy in the midst of a sweep."""
        data, rank, penalties = objective.data, objective.rank, objective.penalties
        pinned = isinstance(penalties, RawPenalties) and penalties.pinned
        if pinned or rehearsals(objective) or not isinstance(data.storage, Dense | Sparse):
            return False
        shares_passes = objective.by_grams and len(data.shape) > 2 and isinstance(data.storage, Dense)
        if data.storage.size * rank > (_CHEAP_PASS if shares_passes else _SHORT_PASS * available_threads()):
            return False
        held = rank * (sum(data.shape) + rank) + data.storage.workspace(rank)
        return held * data.dtype.itemsize <= _MOST_BYTES

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point]:
        assert point.first_sums is not None
        parts = [self.objective.parts(point, point.factors, mode) for mode in range(len(before))]
        inputs = point.factors, point.first_sums, parts, before
        if sweep := self._by_caution.get(caution):
            sweep.replay(_arrays(*inputs), momentum)
        else:
            sweep = self._by_caution[caution] = _Sweep(self, caution, momentum, *inputs)
        landed, ahead, sums = sweep.results(point.factors)
        return landed, self.objective.point(ahead, sums)


class _Sweep:
    """A sweep on arrays of its own. Its inputs are copied in, and its results are copied out."""

    def __init__(
        self,
        sweeper: Sweeper,
        caution: int,
        momentum: float,
        factors: Factors,
        sums: Sums,
        parts: list[list[Part]],
        before: Factors,
    ) -> None:
        factors, before = ([Factor(factor.values.copy()) for factor in each] for each in (factors, before))
        sums, self._momentum = _copy(sums), np.array([momentum])
        parts = [[Part(up.copy(), down.copy(), degrees) for up, down, degrees in each] for each in parts]
        self._inputs = list(_arrays(factors, sums, parts, before))
        weight = self._momentum if sweeper.accelerated else None
        departure = Departure(factors, sums, lambda _, mode: parts[mode], before, weight)

        def sweep() -> tuple[Factors, list[np.ndarray], Factors, Sums]:
            landed, ahead = sweeper.move(departure, caution)
            return landed, [factor.sums for factor in landed], ahead, sweeper.objective.first_sums(ahead)

        self._recording = Recording(sweep)

    def replay(self, inputs: Iterator[np.ndarray], momentum: float) -> None:
        for own, given in zip(self._inputs, inputs, strict=True):
            own[...] = given
        self._momentum[0] = momentum
        self._recording.replay()

    def results(self, like: Factors) -> tuple[Factors, Factors, Sums]:
        """The factors after the sweep and after its leap, in the units of `like`, and the latter's sums."""
        recorded, totals, ahead, sums = self._recording.result
        landed = zip(recorded, like, totals, strict=True)
        return (
            [Factor(own.values.copy(), given.units, total.copy()) for own, given, total in landed],
            [Factor(own.values.copy(), given.units) for own, given in zip(ahead, like, strict=True)],
            _copy(sums),
        )


def _arrays(factors: Factors, sums: Sums, parts: list[list[Part]], before: Factors) -> Iterator[np.ndarray]:
    for factor in (*factors, *before):
        yield factor.values
    yield sums.numerator
    if sums.denominator is not None:
        yield sums.denominator
    for on_mode in parts:
        for part in on_mode:
            yield from part[:2]


def _copy(sums: Sums) -> Sums:
    numerator, denominator, loss = sums
    return Sums(numerator.copy(), None if denominator is None else denominator.copy(), float(loss))
