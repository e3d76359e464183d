"""The ladder of ways to sweep, from the most daring to the safest, and one try at any of them."""

import numpy as np

from nnfactor.data.factor import Factors, is_lopsided
from nnfactor.solve.move import Rung, move
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.opening import OPENING_SWEEPS, Opening
from nnfactor.solve.rehearsal import rehearsals
from nnfactor.solve.steps import Hals, Multiplicative, Scaled, Step

# A step that has failed mostly fails again, and each failure costs the momentum. So up to this caution, it
# is tried again only at these sweeps. Beyond it, the caution eases every few sweeps.
_LASTING_CAUTION, _SECOND_CHANCES, _PROBATION = 3, (16, 64, 256, 1024), 8
# How far down the ladder one sweep may go, and a whole fit. Steps any shorter change nothing.
_MOST_RETRIES, _MOST_CAUTION = 10, 30
# Until this sweep, the factors move too far for a stand-in to hold.
_FIRST_REHEARSAL = 2


class Sweeper:
    """Sweeps by the plain multiplicative update or, if `accelerated`, in the fastest way that applies.

    Each degree of caution is a rung down a ladder: first any daring ways, which are not sure to descend,
    then the safe step, and then that step halved again and again. Above them all, at -1, is any opening.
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
        opens = accelerated and not self._daring and Opening.applies(objective)
        self._opening = Opening(objective, self.safe) if opens else None

    def cautions(self, last: int, n_iter: int) -> range:
        """Those to try in turn for this sweep: from the `last` sweep's or, now and then, from one less."""
        if self._opening and n_iter < OPENING_SWEEPS and (n_iter == 0 or last < 0):
            first = -1
        elif self._rehearsals and n_iter <= _FIRST_REHEARSAL:
            first = int(n_iter < _FIRST_REHEARSAL)
        else:
            due = n_iter % _PROBATION == 0 if last > _LASTING_CAUTION else n_iter in _SECOND_CHANCES
            first = max(last - due, 0) if self.accelerated else 0
        return range(first, min(first + _MOST_RETRIES, _MOST_CAUTION) + 1)

    @staticmethod
    def after_zigzag(caution: int) -> int:
        """A step that descends but overshoots is shortened too, though only a few times."""
        return caution + (caution < _LASTING_CAUTION)

    def at(self, factors: Factors, going_on: bool = True) -> Point:
        """A point that a sweep may set out from."""
        return self.objective.at(factors, going_on)

    def attempt(
        self, point: Point, before: Factors, momentum: float, caution: int, going_on: bool
    ) -> tuple[Factors, Point, bool]:
        """Where the sweep lands, the point beyond by `momentum` times its move from `before`, and whether
        the former is lopsided.
        """
        if self._opening and caution < 0:
            landed, ahead = self._opening.move(point.factors, before, momentum > 0)
        else:
            weight = np.array([momentum]) if momentum else None
            landed, ahead = move(self.objective, point, before, weight, self.rung(caution))
        return landed, self.at(ahead, going_on), is_lopsided(landed)

    def rung(self, caution: int) -> Rung:
        halvings = caution - len(self._daring)
        return self._daring[caution] if halvings < 0 else Rung(self.safe, halvings)
