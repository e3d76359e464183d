"""Chooses the strength of the shrinkage by how well short fits predict cells that they did not see."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from nnfactor.fit.held_out import Split, draw_splits, is_splittable, mean_and_error
from nnfactor.solve.exposure import is_thin, lack_much
from nnfactor.solve.finish import Model
from nnfactor.solve.problem import Problem
from nnfactor.solve.run import Run
from nnfactor.solve.shrinkage import MILD

Show = Callable[[int, float], None]

_FIRST, _STRONGEST = 8.0, 128.0
_SHORT, _LONG = (100, 1e-4), (1000, 1e-5)
"""The sweeps and the tolerance of a trial fit."""
# Strengths that all flatten the model to rank one score alike, and the search must cross that plateau.
_ALIKE = 1.02
# Two flat models differ by less than this, though the weaker may only be slow to overfit.
_SAME = 1e-3
# Below this share of a poor model's loss, trials differ by how far they have got.
_EXACT = 1e-4
# Where it is the weights that make the data thin, their own optimum stays unless it loses this share.
_CLOSE = 5e-3
# A component that peaks at this many times the largest observed cell has run wild.
_WILD = 2.0
_SHARE, _FEWEST_CELLS = 0.1, 100


def choose_shrinkage(problem: Problem, show: Show, splits: Sequence[Split] = ()) -> float:
    """The strength for the whole fit. A search uses any `splits`."""
    data, counts = problem.data, problem.counts
    if problem.shrinkage is not None:
        return problem.shrinkage
    if data.all_zero or data.survey.complete or not is_thin(counts, problem.rank, problem.fixed_counts):
        return 0.0
    if problem.observed < _FEWEST_CELLS or not is_splittable(problem.given):
        return MILD
    splits = splits or draw_splits(problem, _SHARE, np.random.default_rng(0))
    if not any(split.size for split in splits):
        return MILD
    # A weak prior may let a component grow in a few holes: late, and where no held-out cell shows it.
    for strength in _search(problem, splits, show):
        if strength > MILD or not _is_wild(_trial(problem, strength, _LONG, show), data.survey.largest):
            return strength
    return 2 * MILD


def _search(problem: Problem, splits: Sequence[Split], show: Show) -> list[float]:
    """The strength that predicts best, after 0 if that does as well."""
    data = problem.data
    counted = problem.observed / data.observed
    by_weights = lack_much(problem.observed, data.observed)
    trainings = [split.restrict(problem) for split in splits]

    @functools.cache
    def losses(strength: float) -> list[tuple[np.ndarray, np.ndarray]]:
        # Under very uneven weights, the plain fit is slow to converge.
        length, found = _LONG if by_weights and not strength else _SHORT, []
        for split, training in zip(splits, trainings, strict=True):
            found += split.losses(_trial(training, strength, length, show))
        # A few very heavy cells would decide alone, so the heaviest quarter of those that count weigh alike.
        return [(each, np.minimum(weights, np.quantile(weights, 1 - counted / 4))) for each, weights in found]

    def score(strength: float) -> float:
        return mean_and_error(losses(strength))[0]

    def rise_from_best(strength: float) -> tuple[float, float]:
        pairs = zip(losses(strength), losses(best), strict=True)
        return mean_and_error([(ours - theirs, weights) for (ours, weights), (theirs, _) in pairs])

    best = strength = _FIRST
    while strength > MILD and score(strength) <= _ALIKE * score(best):
        strength /= 2
        best = min(best, strength, key=score)
    while _FIRST <= best < _STRONGEST and score(2 * best) < score(best):
        best *= 2
    poor = data.spread * data.typical_loss * data.loss_unit / data.total_weight
    slack = (_CLOSE if by_weights else _EXACT) * poor
    needless = bool(sum(rise_from_best(0.0)) <= (_ALIKE - 1) * score(best) + slack)
    # Too weak does far more harm than too strong, so a doubt goes to the stronger.
    stronger = min(2 * best, _STRONGEST)
    rise, error = rise_from_best(stronger)
    doubtful = rise < np.clip(error, _SAME * score(best), score(best) / 2)
    return [0.0] * needless + [stronger if doubtful else best]


def _trial(problem: Problem, strength: float, length: tuple[int, float], show: Show) -> Model:
    # A supplied start may have seen the held-out cells.
    problem = replace(problem, shrinkage=strength, init="auto", max_iter=length[0], tol=length[1])
    run = Run(problem, np.random.default_rng(0))
    for _ in run:
        show(0, run.history[-1])
    return run.result()[0]


def _is_wild(model: Model, largest: float) -> bool:
    peaks = math.prod((factor.max(axis=0) for factor in model.factors), start=model.weights)
    return bool(peaks.max() / _WILD > largest)
