"""A fit's first sweeps, each as several quick turns on a quarter of the cells: ordered subsets.

Far from a minimum, every fourth column moves the rows' factor about as well as all the columns do, and every
fourth row the columns' factor. Near one, the noise outweighs what is left to gain, and the guard steps in.
"""

import copy

import numpy as np

from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor, Factors
from nnfactor.data.storage import Sums
from nnfactor.solve.move import Rung, move
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.steps import Step

OPENING_SWEEPS, _TURNS, _MOMENTUM = 4, 8, 0.8
# The fewest cells in a slice: for each component, and in all.
_FEWEST_EACH, _FEWEST = 16, 128
# Multiply-adds in a pass. With fewer, the Python around the turns takes all that they save.
_LEAST_WORK = 2**23


class Opening:
    def __init__(self, objective: Objective, step: Step) -> None:
        self._quarters, self._rung = [_Quarter(objective, first) for first in range(4)], Rung(step)

    @staticmethod
    def applies(objective: Objective) -> bool:
        """Only a loss without a scale weighs all cells alike: under others, a few large ones decide the fit.

        Data outside memory would be read whole for each quarter.
        """
        data, rank = objective.data, objective.rank
        if data.divergence.homogeneity != 0 or objective.raw or objective.shrunk or rank == 1:
            return False
        if not (isinstance(data.storage, Dense) and len(data.shape) == len(objective.free_modes) == 2):
            return False
        size = data.storage.size
        ample = min(data.shape) >= max(_FEWEST_EACH * rank, _FEWEST) and size * rank >= _LEAST_WORK
        return ample and data.coverage > 0.8 and 2 * data.nonzeros > size

    def move(self, factors: Factors, before: Factors, leaping: bool) -> tuple[Factors, Factors]:
        """The factors after the last turn, and after its leap."""
        for turn in range(_TURNS):
            quarter, momentum = self._quarters[turn % 4], np.array([_MOMENTUM]) if turn or leaping else None
            # Only penalties need the loss, to be weighed against.
            point = quarter.at(factors) if quarter.penalties else Point(factors, 0.0, 0.0)
            before, factors = move(quarter, point, before, momentum, self._rung)
        return before, factors


class _Quarter(Objective):
    """An objective whose sums for each mode are estimated from every fourth slice of the other."""

    def __init__(self, whole: Objective, first: int) -> None:
        assert isinstance(whole.data.storage, Dense)
        vars(self).update(vars(whole))
        self._slices, self._parts = slice(first, None, 4), [copy.copy(whole.data), copy.copy(whole.data)]
        for mode, part in enumerate(self._parts):
            part.storage = whole.data.storage.thinned(1 - mode, self._slices)

    def first_sums(self, factors: Factors) -> Sums:
        return self.sums(factors, 0, with_loss=True)

    def sums(self, factors: Factors, mode: int, with_loss: bool = False) -> Sums:
        thinned = list(factors)
        thinned[1 - mode] = Factor(np.ascontiguousarray(factors[1 - mode].values[:, self._slices]))
        sums = self._parts[mode].terms(thinned, mode, with_loss)
        assert sums.denominator is not None
        return Sums(4 * sums.numerator, 4 * sums.denominator, 4 * sums.loss)
