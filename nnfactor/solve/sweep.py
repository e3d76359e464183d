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
LASTING_CAUTION, _SECOND_CHANCES, _PROBATION = 3, (16, 64, 256, 1024), 8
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

    def relaxed(self, caution: int, n_iter: int) -> int:
        """The caution to begin this sweep with: now and then, one less than the last sweep left."""
        if self._opening and n_iter < OPENING_SWEEPS and (n_iter == 0 or caution < 0):
            return -1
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
        if self._opening and caution < 0:
            landed, ahead = self._opening.move(point.factors, before, momentum > 0)
        else:
            weight = np.array([momentum]) if momentum else None
            landed, ahead = move(self.objective, point, before, weight, self.rung(caution))
        return landed, self.at(ahead, going_on), is_lopsided(landed)

    def rung(self, caution: int) -> Rung:
        halvings = caution - len(self._daring)
        return self._daring[caution] if halvings < 0 else Rung(self.safe, halvings)
