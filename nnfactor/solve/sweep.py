"""One try at a sweep: a step on each mode, a leap onwards, and the objective where that ends."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, Factors
from nnfactor.data.storage import Sums
from nnfactor.kernels.update import leap
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.penalties import Part
from nnfactor.solve.rehearsal import StandIn, rehearsals, rehearse
from nnfactor.solve.steps import Hals, Multiplicative, Scaled, Step

# A step that has failed mostly fails again, and each failure costs the momentum. So up to this caution, it
# is tried again only at these sweeps. Beyond it, the caution eases every few sweeps.
LASTING_CAUTION, _SECOND_CHANCES, _PROBATION = 3, (16, 64, 256, 1024), 8
# Until this sweep, the factors move too far for a stand-in to hold.
_FIRST_REHEARSAL = 2


class Departure(NamedTuple):
    """All that a sweep reads, beside the data."""

    factors: Factors
    first_sums: Sums | None
    parts: Callable[[Factors, int], list[Part]]
    """The penalties' terms for a mode, given the factors as they are by then."""
    before: Factors
    """Where the last sweep landed."""
    momentum: np.ndarray | None
    """The one weight of the leap, if there is to be one."""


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

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point]:
        """Where the sweep lands, and the point beyond by `momentum` times its move from `before`."""
        parts = functools.partial(self.objective.parts, point)
        weight = np.array([momentum]) if momentum else None
        landed, ahead = self.move(Departure(point.factors, point.first_sums, parts, before, weight), caution)
        return landed, self.objective.at(ahead, going_on)

    def move(self, departure: Departure, caution: int) -> tuple[Factors, Factors]:
        """The factors after the sweep, and after its leap."""
        halvings = caution - len(self._daring)
        rung = self._daring[caution] if halvings < 0 else Rung(self.safe, halvings)
        landed, step = self._land(departure, *rung), rung.step
        if departure.momentum is None:
            return landed, landed
        ahead = list(landed)
        for mode in self.objective.free_modes:
            new, old, bounds = landed[mode], departure.before[mode], self.objective.bounds(landed, mode)
            values = leap(new.values, old.values, departure.momentum, step.geometric, step.lowest, bounds)
            ahead[mode] = Factor(values, new.units)
        return landed, ahead

    def _land(self, departure: Departure, step: Step, shortenings: int, rehearsed: int) -> Factors:
        objective, factors, sums = self.objective, list(departure.factors), departure.first_sums
        stand_ins = []
        for mode in objective.free_modes:
            if sums is None or mode != objective.free_modes[0]:
                sums = objective.sums(factors, mode)
            parts, bounds = departure.parts(factors, mode), objective.bounds(factors, mode)
            factors[mode] = Factor(step(factors, mode, sums, parts, bounds, shortenings), factors[mode].units)
            if rehearsed:
                stand_ins.append(StandIn(objective, list(factors), mode, sums.numerator))
        return rehearse(factors, stand_ins, rehearsed) if rehearsed else factors
