"""The strength of a penalty that was given none."""

from dataclasses import replace

from nnfactor.solve.penalties import Placement
from nnfactor.solve.problem import Problem


def with_strengths(problem: Problem) -> Problem:
    """The same problem with a number for every penalty's strength."""
    placements = [
        Placement(
            replace(p, strength=1.0 if problem.raw else p.default_strength) if p.strength is None else p,
            modes,
        )
        for p, modes in problem.placements
    ]
    return replace(problem, placements=placements)
