"""Chooses the strength of the shrinkage by how well short fits predict cells that they did not see."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnfactor.data.intake import Input
from nnfactor.fit.held_out import Split, draw_splits, is_splittable, mean_and_error
from nnfactor.solve.problem import Problem, Run
from nnfactor.solve.shrinkage import MILD, has_thin_slices, is_thin

_FIRST, _WEAKEST, _STRONGEST = 8.0, 1.0, 128.0
_SWEEPS, _TOL = 100, 1e-4
# Strengths that all flatten the model to rank one score alike, and the search must cross that plateau.
_ALIKE = 1.02
_SHARE, _FEWEST_CELLS = 0.1, 100


def choose_shrinkage(
    problem: Problem, given: Input, show: Callable[[int, float], None], splits: Sequence[Split] = ()
) -> float:
    """The strength for a problem whose data were prepared from `given`. A search uses any `splits`."""
    data, model = problem.data, (problem.rank, problem.fixed_counts, problem.observed)
    if problem.shrinkage is not None:
        return problem.shrinkage
    if data.all_zero or problem.observed == math.prod(data.shape):
        return 0.0
    if not is_thin(data, *model):
        # Cells drawn at random would say nothing of a few thin slices.
        return MILD * has_thin_slices(data, *model)
    if problem.observed < _FEWEST_CELLS or not is_splittable(given):
        return MILD
    splits = splits or draw_splits(given, problem, _SHARE, np.random.default_rng(0))
    return _search(problem, splits, show) if any(split.size for split in splits) else MILD


def _search(problem: Problem, splits: Sequence[Split], show: Callable[[int, float], None]) -> float:
    """Halve the strength until the held-out loss rises or, if that gains nothing, double it."""
    # A supplied start may have seen the held-out cells.
    trial = replace(problem, init="auto", max_iter=_SWEEPS, tol=_TOL)

    @functools.cache
    def losses(strength: float) -> list[tuple[np.ndarray, np.ndarray]]:
        found = []
        for split in splits:
            run = Run(replace(trial, data=split.training, shrinkage=strength), np.random.default_rng(0))
            for _ in run:
                show(0, run.history[-1])
            found += split.losses(run.result()[0])
        return found

    def score(strength: float) -> float:
        return mean_and_error(losses(strength))[0]

    best = strength = _FIRST
    while strength > _WEAKEST and score(strength) <= _ALIKE * score(best):
        strength /= 2
        best = min(best, strength, key=score)
    while _FIRST <= best < _STRONGEST and score(2 * best) < score(best):
        best *= 2
    # Too weak does far more harm than too strong, so a doubt goes to the stronger.
    stronger = min(2 * best, _STRONGEST)
    pairs = zip(losses(stronger), losses(best), strict=True)
    rise, error = mean_and_error([(ours - theirs, weights) for (ours, weights), (theirs, _) in pairs])
    return stronger if rise < min(error, score(best) / 2) else best
