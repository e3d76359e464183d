"""The same sweeps for small problems, where most of the time would go to Python: recorded, then replayed."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor, Factors, is_lopsided
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Sums
from nnfactor.kernels.recording import Recording
from nnfactor.kernels.threads import available_threads
from nnfactor.solve.move import move
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.rehearsal import rehearsals
from nnfactor.solve.sweep import Sweeper

# With larger factors, copying them into a recording and out again costs more than the Python that it saves.
_MOST_BYTES = 2**20
# Multiply-adds in a pass, for each thread. Past this, Python's share is not worth a recording's memory.
_SHORT_PASS = 2**23


class RecordedSweeper(Sweeper):
    """The recordings work on factors of their own, and a point's sums and memos are those of the last one
    that was evaluated. So a sweep from any other point evaluates that again first.
    """

    def __init__(self, objective: Objective, accelerated: bool) -> None:
        super().__init__(objective, accelerated)
        data, units = objective.data, [np.ones(objective.rank) for _ in objective.fixed]
        size = objective.rank * sum(data.shape)
        self._own, self._before = (_Packed(np.empty(size, data.dtype), data.shape, units) for _ in range(2))
        self._units: Sequence[Any] = units
        self._held: Factors = ()
        self._momentum = np.zeros(1)
        self._evaluate = Recording(_evaluate, objective, self._own.factors)
        self._residuals = Recording(data.storage.loss, data.rule, self._own.factors)
        self._moves: dict[int, Recording[tuple[Factors, list[np.ndarray], list[np.ndarray]]]] = {}

    @staticmethod
    def applies(objective: Objective) -> bool:
        """Rehearsals compute in NumPy in the midst of a sweep."""
        data, rank = objective.data, objective.rank
        if rehearsals(objective) or not isinstance(data.storage, Dense | Sparse):
            return False
        work = data.storage.size * rank
        if work > _SHORT_PASS and work > _SHORT_PASS * available_threads():
            return False
        held = rank * (sum(data.shape) + rank) + data.storage.workspace(rank)
        return held * data.dtype.itemsize <= _MOST_BYTES

    def at(self, factors: Factors, going_on: bool = True) -> Point:
        self._own.fill(factors)
        if not (type(factors) is _Packed and factors.units is self._units):
            self._units = [factor.units for factor in factors]
            for own, units in zip(self._own.units, self._units, strict=True):
                own[...] = units
        self._held, (sums, memos) = factors, self._evaluate()
        loss = self._residuals() if self.objective.is_rounding(sums.loss) else sums.loss
        return self.objective.point(factors, loss, sums, memos)

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point, bool]:
        if caution < 0:  # The opening is soon over.
            return super().attempt(point, before, momentum, caution, going_on)
        if point.factors is not self._held:
            point = self.at(point.factors)
        if caution not in self._moves:
            # What this recording finds of the factors must not be kept where another would take it.
            start = Point([each.twin() for each in self._own.factors], 0, 0, point.first_sums, point.memos)
            weight = self._momentum if self.accelerated else None
            arguments = self.objective, start, self._before.factors, weight, self.rung(caution)
            self._moves[caution] = Recording(_move, *arguments, after=self._evaluate)
        self._before.fill(before)
        self._momentum[0] = momentum
        own, landed, ahead = self._moves[caution]()
        shape, units = self._own.shape, self._units
        reached = self.at(_Packed(np.concatenate(ahead), shape, units))
        return _Packed(np.concatenate(landed), shape, units), reached, is_lopsided(own)


def _evaluate(objective: Objective, factors: Factors) -> tuple[Sums, list[Any]]:
    return objective.first_sums(factors), objective.memos(factors)


def _move(*arguments: Any) -> tuple[Factors, list[np.ndarray], list[np.ndarray]]:
    """The landed factors with their sums, and the flattened values of those and of the ones ahead."""
    landed, ahead = move(*arguments)
    return [Factor(each.values, sums=each.sums) for each in landed], _flattened(landed), _flattened(ahead)


def _flattened(factors: Factors) -> list[np.ndarray]:
    return [factor.values.ravel() for factor in factors]


class _Packed(Sequence[Factor]):
    """Factors end to end in one array. Those of most sweeps are never looked at, and stay packed."""

    def __init__(self, values: np.ndarray, shape: Sequence[int], units: Sequence[Any]) -> None:
        self.values, self.shape, self.units = values, shape, units

    @functools.cached_property
    def factors(self) -> list[Factor]:
        rank, end, factors = len(self.values) // sum(self.shape), 0, []
        for size, units in zip(self.shape, self.units, strict=True):
            start, end = end, end + rank * size
            factors.append(Factor(self.values[start:end].reshape(rank, size), units))
        return factors

    def fill(self, factors: Factors) -> None:
        self.values[...] = factors.values if type(factors) is _Packed else np.concatenate(_flattened(factors))

    def __len__(self) -> int:
        return len(self.shape)

    def __getitem__(self, mode: Any) -> Any:
        return self.factors[mode]
