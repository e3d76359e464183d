"""More least-squares sweeps after a real one, on a stand-in for the data that needs no pass over them.

A pass for one mode gave X Z, for the Khatri-Rao product Z of the other modes. That is all there is to know of
X within the span of Z. So for a nearby Y, X Y is about X Z + V (Z'Y - Z'Z), where V Z' is the projection of X
on that span. Only Gram matrices enter. It is not sure to descend, but it halves the real sweeps.
"""

import functools
from collections.abc import Sequence

import numpy as np

from nnfactor.data.factor import Factor, Factors, other_gram
from nnfactor.kernels.arithmetic import plus, times
from nnfactor.kernels.factors import cross_gram, mixed
from nnfactor.kernels.hals import hals_step
from nnfactor.kernels.recording import Recording
from nnfactor.solve.objective import Objective

# With fewer, the factors are so large that the copies held here would show in the memory.
_FEWEST, _MOST, _REPEATS = 4, 8, 6
# The Python around one step, in multiply-adds.
_STEP_OVERHEAD = 2_000_000


def rehearsals(objective: Objective) -> int:
    """As many as cost about one pass. By nonzeros, so that the storage does not change the fit."""
    data, rank = objective.data, objective.rank
    if not objective.by_grams or objective.penalties or rank == 1 or len(objective.free_modes) == 1:
        return 0
    cost = (_REPEATS + 3) * rank**2 * sum(data.shape) + _STEP_OVERHEAD * len(data.shape)
    count = min(data.nonzeros * rank // cost, _MOST)
    return count if count >= _FEWEST else 0


class StandIn:
    """For one mode, from its `product` with the data at `factors`."""

    def __init__(self, objective: Objective, factors: Factors, mode: int, product: np.ndarray) -> None:
        self._objective, self._factors, self.mode, self._product = objective, factors, mode, product
        own, self._gram = factors[mode].values, other_gram(factors, mode)
        # With a ridge, as components may be alike or dead.
        inverse = np.linalg.inv(self._gram + np.diag(objective.rounding**0.5 * self._gram.diagonal() + 1e-30))
        self._projection = plus(own, mixed(inverse, plus(product, mixed(self._gram, own), -1.0)))

    def step(self, factors: Factors) -> Factor:
        mode, own = self.mode, factors[self.mode]
        others = [other for other in range(len(factors)) if other != mode]
        crossed = [cross_gram(factors[other].values, self._factors[other].values) for other in others]
        change = plus(functools.reduce(times, crossed), self._gram, -1.0)
        target, bounds = (
            plus(self._product, mixed(change, self._projection)),
            self._objective.bounds(factors, mode),
        )
        return Factor(hals_step(own.values, target, other_gram(factors, mode), _REPEATS, bounds), own.units)


def rehearse(landed: Factors, stand_ins: Sequence[StandIn], count: int) -> Factors:
    """The factors after `count` more sweeps. Python takes the first, and the others replay it."""
    start = [Factor(factor.values.copy(), factor.units) for factor in landed]

    def sweep() -> Factors:
        factors = list(start)
        for stand_in in stand_ins:
            factors[stand_in.mode] = stand_in.step(factors)
        return factors

    recording = Recording(sweep)
    for _ in range(count - 1):
        for before, after in zip(start, recording(), strict=True):
            before.values[...] = after.values
    return recording()
