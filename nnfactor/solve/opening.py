"""A fit's first sweeps, each as several quick turns on a quarter of the cells: ordered subsets.

Far from a minimum, every fourth column moves the rows' factor about as well as all the columns do, and every
fourth row the columns' factor. Near one, the noise outweighs what is left to gain, and the guard steps in.
"""

import math

import numpy as np

from nnfactor.data.factor import Factors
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
        self._quarters, self._rung = [_Quarter(objective, quarter) for quarter in range(4)], Rung(step)

    @staticmethod
    def applies(objective: Objective) -> bool:
        """The cells must weigh alike. Under a loss with a scale, a few large ones decide the fit, and under
        one that charges much for overshoot, a few small ones.
        """
        data, rank, degrees = objective.data, objective.rank, objective.data.divergence.degrees
        if not (data.divergence.homogeneity == 0 and degrees and degrees[0] < 0):
            return False
        if (
            objective.raw
            or objective.shrunk
            or rank == 1
            or not len(data.shape) == len(objective.free_modes) == 2
        ):
            return False
        size = math.prod(data.shape)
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

    def __init__(self, whole: Objective, quarter: int) -> None:
        vars(self).update(vars(whole))
        self._quarter = quarter

    def first_sums(self, factors: Factors) -> Sums:
        return self.sums(factors, 0, with_loss=True)

    def sums(self, factors: Factors, mode: int, with_loss: bool = False) -> Sums:
        numerator, denominator, loss = self.data.terms(factors, mode, with_loss, self._quarter)
        assert denominator is not None
        return Sums(4 * numerator, 4 * denominator, 4 * loss)
