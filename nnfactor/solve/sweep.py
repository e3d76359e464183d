"""One try at a sweep: a step on each mode, a leap onwards, and the objective where that ends."""

from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, Factors, is_lopsided
from nnfactor.kernels.update import leap
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.rehearsal import StandIn, rehearsals, rehearse
from nnfactor.solve.steps import Hals, Multiplicative, Scaled, Step

# A step that has failed mostly fails again, and each failure costs the momentum. So up to this caution, it
# is tried again only at these sweeps. Beyond it, the caution eases every few sweeps.
LASTING_CAUTION, _SECOND_CHANCES, _PROBATION = 3, (16, 64, 256, 1024), 8
# Until this sweep, the factors move too far for a stand-in to hold.
_FIRST_REHEARSAL = 2


class Rung(NamedTuple):
    """One way to sweep."""

    step: Step
    shortenings: int = 0
    rehearsals: int = 0


class Sweeper:
    """Sweeps by the plain multiplicative update or, if `accelerated`, in the fastest way that applies.

    Each degree of caution is a rung down a ladder: first any daring ways, which are not sure to descend,
    then the safe step, and then that step halved again and again.
    """

    def __init__(self, objective: Objective, accelerated: bool) -> None:
        self.objective, self.accelerated = objective, accelerated
        use_hals = accelerated and Hals.applies(objective)
        self.safe: Step = Hals(objective) if use_hals else Multiplicative(objective, bold=accelerated)
        self._rehearsals = rehearsals(objective) if use_hals else 0
        self._daring = [Rung(self.safe, rehearsals=self._rehearsals)] if self._rehearsals else []
        if accelerated and Scaled.applies(objective):
            scaled = Scaled(objective)
            self._daring = [Rung(scaled), Rung(scaled, shortenings=1)]

    def relaxed(self, caution: int, n_iter: int) -> int:
        """The caution to begin this sweep with: now and then, one less than the last sweep left."""
        if self._rehearsals and n_iter <= _FIRST_REHEARSAL:
            return int(n_iter < _FIRST_REHEARSAL)
        due = n_iter % _PROBATION == 0 if caution > LASTING_CAUTION else n_iter in _SECOND_CHANCES
        return max(caution - due, 0) if self.accelerated else 0

    def at(self, factors: Factors, going_on: bool = True) -> Point:
        """A point that a sweep may set out from."""
        return self.objective.at(factors, going_on)

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point, bool]:
        """Where the sweep lands, the point beyond by `momentum` times its move from `before`, and whether
        the former is lopsided.
        """
        weight = np.array([momentum]) if momentum else None
        landed, ahead = move(self.objective, point, before, weight, self.rung(caution))
        return landed, self.at(ahead, going_on), is_lopsided(landed)

    def rung(self, caution: int) -> Rung:
        halvings = caution - len(self._daring)
        return self._daring[caution] if halvings < 0 else Rung(self.safe, halvings)


def move(
    objective: Objective, point: Point, before: Factors, momentum: np.ndarray | None, rung: Rung
) -> tuple[Factors, Factors]:
    """The factors after a sweep from `point`, and after any leap by momentum[0]."""
    landed, step = _land(objective, point, *rung), rung.step
    if momentum is None:
        return landed, landed
    ahead = list(landed)
    for mode in objective.free_modes:
        new, old, bounds = landed[mode], before[mode], objective.bounds(landed, mode)
        ahead[mode] = Factor(
            leap(new.values, old.values, momentum, step.geometric, step.lowest, bounds), new.units
        )
    return landed, ahead


def _land(objective: Objective, point: Point, step: Step, shortenings: int, rehearsed: int) -> Factors:
    factors, sums, stand_ins = list(point.factors), point.first_sums, []
    for mode in objective.free_modes:
        if sums is None or mode != objective.free_modes[0]:
            sums = objective.sums(factors, mode)
        parts, bounds = objective.parts(point, factors, mode), objective.bounds(factors, mode)
        factors[mode] = Factor(step(factors, mode, sums, parts, bounds, shortenings), factors[mode].units)
        if rehearsed:
            stand_ins.append(StandIn(objective, list(factors), mode, sums.numerator))
    return rehearse(factors, stand_ins, rehearsed) if rehearsed else factors
