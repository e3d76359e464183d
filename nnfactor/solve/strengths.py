"""The strength of a penalty that was given none."""

import math
from dataclasses import replace

from nnfactor.plugin import Penalty
from nnfactor.solve.penalties import Placement
from nnfactor.solve.problem import Problem


def with_strengths(problem: Problem) -> Problem:
    """The same problem with a number for every penalty's strength."""
    placements = []
    for penalty, modes in problem.placements:
        if penalty.strength is None:
            penalty = replace(penalty, strength=_default(penalty, problem))
        placements.append(Placement(penalty, modes))
    return replace(problem, placements=placements) if placements else problem


def _default(penalty: Penalty, problem: Problem) -> float:
    if problem.raw:
        return 1.0
    if penalty.norm != "mean":
        return penalty.default_strength
    # A penalty that flattens peaks gains more, and so costs more, the more peaks there are: what barely shows
    # on faces ruins a fit to audio or text. The exponents were measured on all three, at ranks 4 to 100.
    peaks = math.log1p(problem.data.contrast) ** 1.5 * math.sqrt(max(problem.rank, 16) / 16)
    return float(f"{penalty.default_strength / peaks:.2g}")
