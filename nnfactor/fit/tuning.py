"""Chooses the strength of the shrinkage by how well short fits predict cells that they did not see."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nnfactor.data.intake import Input
from nnfactor.fit.held_out import Split, is_splittable, mean_and_error
from nnfactor.solve.problem import Problem, Run
from nnfactor.solve.shrinkage import MILD, has_thin_slices, is_thin, observed_cells

_FIRST, _WEAKEST, _STRONGEST = 8.0, 1.0, 128.0
_SWEEPS, _TOL = 100, 1e-4
# Strengths that all flatten the model to rank one score alike, and the search must cross that plain.
_ALIKE = 1.02
_SHARE, _FEWEST_CELLS = 0.1, 100


def choose_shrinkage(
    problem: Problem, given: Input, show: Callable[[int, float], None], split: Split | None = None
) -> float:
    """The strength for a problem whose data were prepared from `given`. Any search uses `split`, if given."""
    data, model = problem.data, (problem.rank, problem.fixed_counts)
    if problem.shrinkage is not None:
        return problem.shrinkage
    if problem.raw or not problem.accelerated or data.all_zero or not data.survey.missing:
        return 0.0
    if not is_thin(data, *model):
        # Cells drawn at random would say nothing of a few thin slices.
        return MILD * has_thin_slices(data, *model)
    if observed_cells(data) < _FEWEST_CELLS or not is_splittable(given):
        return MILD
    split = split or Split(given, data, problem.rank, _SHARE, np.random.default_rng(0))
    return _search(problem, split, show)


def _search(problem: Problem, split: Split, show: Callable[[int, float], None]) -> float:
    """Halve the strength until the held-out loss rises or, if that gains nothing, double it."""
    # A supplied start may have seen the held-out cells.
    trial = replace(problem, data=split.training, init="auto", max_iter=_SWEEPS, tol=_TOL)

    @functools.cache
    def score(strength: float) -> float:
        run = Run(replace(trial, shrinkage=strength), np.random.default_rng(0))
        for _ in run:
            show(0, run.history[-1])
        return mean_and_error(split.losses(run.result()[0]))[0]

    best = strength = _FIRST
    while strength > _WEAKEST and score(strength) <= _ALIKE * score(best):
        strength /= 2
        best = min(best, strength, key=score)
    while _FIRST <= best < _STRONGEST and score(2 * best) < score(best):
        best *= 2
    return best
