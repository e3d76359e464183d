"""The one loop: sweep, leap ahead, and go back whenever the objective would rise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnfactor.data.factor import Factor, Factors, balanced, other_sums
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.recorded import RecordedSweeper
from nnfactor.solve.sweep import Sweeper

# The stopping rule looks at this many sweeps, so that one restart of the momentum does not end a fit.
_WINDOW = 8
_MOST_MOMENTUM = 0.9
# A component with less than this share of an average one's total may be stuck, not finished.
_WEAK = 1e-4


@dataclass(slots=True)
class State:
    """All that the next sweep depends on."""

    point: Point
    landed: Sequence[Factor]
    """Where the last sweep ended, before its leap."""
    streak: int = 0
    """Sweeps since the momentum was last dropped."""
    caution: int = 0
    """How far down the sweeper's ladder of ever safer steps the next sweep begins."""
    n_iter: int = 0
    gains: tuple[float, ...] = ()
    """What the last few sweeps gained."""
    stalled: bool = False


class Solver:
    """Lowers an objective: by the plain multiplicative update or, if `accelerated`, as fast as it allows."""

    def __init__(self, objective: Objective, accelerated: bool) -> None:
        self.objective, self._accelerated = objective, accelerated
        kind = RecordedSweeper if RecordedSweeper.applies(objective) else Sweeper
        self.sweeper = kind(objective, accelerated)

    @np.errstate(all="ignore")
    def begin(self, factors: Factors) -> State:
        point = self.sweeper.at(factors)
        if not math.isfinite(point.loss + point.penalty):
            raise ValueError(
                f"the objective is not finite at the start, under {self.objective.data.divergence!r}: "
                "look for extreme values in the data, the start or the fixed factors, or rescale the data"
            )
        return State(point, factors)

    @np.errstate(all="ignore")  # A step that overflows is one that the guard rejects.
    def advance(self, state: State, going_on: bool = True) -> State:
        """The state one accepted sweep later. Without `going_on`, it is spared the work for another."""
        objective, sweeper, point = self.objective, self.sweeper, state.point
        leaping = self._accelerated and state.streak > 0
        for caution in sweeper.cautions(state.caution, state.n_iter):
            momentum = min((state.streak + 2) / (state.streak + 5), _MOST_MOMENTUM) if leaping else 0.0
            landed, reached, lopsided = sweeper.attempt(point, state.landed, momentum, caution, going_on)
            gain, streak = objective.gain(point, reached), state.streak + 1 if leaping else 1
            if lopsided or (leaping and not gain > 0):
                caution = sweeper.after_zigzag(caution) if leaping and self._zigzags(state, gain) else caution
                landed = balanced(landed) if lopsided else landed
                reached = sweeper.at(landed, going_on)
                gain, streak = objective.gain(point, reached), 1
            if gain < math.inf and (gain >= 0 or gain >= -objective.noise(point)):
                gains = (*state.gains[1 - _WINDOW :], gain)
                return State(reached, landed, streak, caution, state.n_iter + 1, gains)
            leaping = False
        return replace(state, stalled=True)

    def _zigzags(self, state: State, gain: float) -> bool:
        """Whether even the first and shortest leap rose: once a fit has settled, its steps then overshoot."""
        return state.streak == 1 and state.n_iter >= _WINDOW and gain < -self.objective.noise(state.point)

    def verdict(self, state: State, tol: float) -> str | None:
        """Why the fit has converged, if it has."""
        if state.stalled:
            return "no step lowers the objective at this precision"
        if tol == 0 or len(state.gains) < _WINDOW:
            return None
        data, size = self.objective.data, self.objective.size(state.point)
        # A fit on its way to exact never stops gaining in proportion, so a tiny absolute gain ends it too.
        # Tiny is against the data's spread, not their baseline.
        excess, tiny = sum(state.gains) / (_WINDOW * tol) - size, tol * data.typical_loss
        if excess <= 0 or (excess <= tiny and excess <= tiny * data.spread):
            return f"the objective fell by less than tol={tol:g} a sweep"
        return None

    @np.errstate(all="ignore")
    def restart_weak(self, state: State, tol: float) -> State | None:
        """Try the components that have all but died from new, faint shapes. None unless that pays."""
        objective, factors = self.objective, state.point.factors
        totals = other_sums(factors, None).tolist()
        least = _WEAK * sum(totals) / len(totals)
        weak = [k for k in range(max(objective.fixed), len(totals)) if totals[k] < least]
        if not (self._accelerated and weak and state.point.loss > tol * objective.data.typical_loss):
            return None
        rng, fresh = np.random.default_rng(state.n_iter), []
        faint = (_WEAK * objective.data.mean / objective.rank) ** (1 / len(factors))
        for factor, means in zip(factors, objective.data.slice_means, strict=True):
            values = factor.values.copy()
            values[weak] = faint * means / means.mean() * rng.random((len(weak), len(means)))
            fresh.append(Factor(values, factor.units))
        trial = State(self.sweeper.at(fresh), fresh)
        for _ in range(_WINDOW):
            trial = self.advance(trial)
        gain = objective.gain(state.point, trial.point)
        if not gain > _WINDOW * tol * objective.size(state.point) + objective.noise(state.point):
            return None
        return replace(trial, n_iter=state.n_iter, gains=(gain,), stalled=False)
