"""One sweep's move: a step on each mode, and then a leap onwards."""

from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, Factors
from nnfactor.kernels.update import leap
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.rehearsal import StandIn, rehearse
from nnfactor.solve.steps import Step


class Rung(NamedTuple):
    """One way to sweep."""

    step: Step
    shortenings: int = 0
    rehearsals: int = 0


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
