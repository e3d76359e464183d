"""Turns the solver's factors into the user's: their units, their order and their exact zeros."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, Factors, other_sums
from nnfactor.data.prepared import Data
from nnfactor.kernels.export import SPECK, exported, without_specks
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.penalties import RawPenalties

# Below this share of an exact fit's typical loss, tidying the factors could show in the loss.
_NEARLY_EXACT = 1e-3
_REAL_PART = 0.01


class Model(NamedTuple):
    weights: np.ndarray
    factors: list[np.ndarray]
    dead_components: tuple[int, ...]


def tidy(objective: Objective, point: Point) -> Point:
    """Zero the entries that only the floor held up, and give slices without data the mean of the others."""
    data, factors = objective.data, list(point.factors)
    terms = objective.penalties.terms if objective.penalties else []
    penalised = {term.mode for term in terms}
    informed = {term.mode for term in terms if term.seen is None}
    changed = point.loss < _NEARLY_EXACT * data.typical_loss
    for mode in objective.free_modes:
        old = factors[mode]
        if data.divergence.quadratic:
            values, sums = without_specks(old.values, old.sums, objective.bounds(point.factors, mode))
            factors[mode] = Factor(values, old.units, sums)
        if objective.raw or mode not in data.with_blanks:
            continue
        values, (totals, weights) = factors[mode].values.copy(), data.survey.slices[mode]
        free = values[objective.fixed[mode] :]
        if data.divergence.zero_adds_nothing and mode not in penalised:
            changed |= free[:, totals == 0].sum() > SPECK * old.sums.min()
            free[:, totals == 0] = 0
        if not (mode in informed or weights.all()):
            fill_unobserved(free, weights)
        factors[mode] = Factor(values, old.units)
    loss = data.loss(factors) if changed else point.loss
    return Point(factors, max(loss, 0.0), point.penalty)


def fill_unobserved(values: np.ndarray, weights: np.ndarray) -> None:
    """Give the slices whose cells have no weight the mean of the others."""
    values[:, weights == 0] = values[:, weights > 0].mean(axis=1, keepdims=True)


def to_model(
    objective: Objective, point: Point, fixed: Mapping[int, np.ndarray], normalise: bool, sort: bool
) -> Model:
    """The weights and (size, rank) factors. Fixed columns come back as they were given."""
    data, factors, rank, kept = objective.data, point.factors, objective.rank, max(objective.fixed)
    if isinstance(objective.penalties, RawPenalties):
        units = objective.penalties.units(factors)
    else:
        units = [np.full(rank, factor.units) for factor in factors]
    masses = other_sums(factors, None).tolist()
    order = list(range(rank))
    if sort:
        order[kept:] = sorted(order[kept:], key=masses.__getitem__, reverse=True)
    arrays, weights, picks = [], np.full(rank, float(not data.all_zero)), np.array(order)
    for mode, (factor, unit, held) in enumerate(zip(factors, units, objective.fixed, strict=True)):
        dtype = np.result_type(data.result_dtype, fixed[mode]) if held else data.result_dtype
        array, scales = exported(factor.values, factor.sums, unit, picks, held if normalise else rank, dtype)
        if held:
            array[:, :held] = fixed[mode]
        arrays.append(array)
        weights *= scales
    if max(weights.tolist()) < float(np.finfo(data.result_dtype).max):
        weights = weights.astype(data.result_dtype, copy=False)
    least = math.inf if data.all_zero else 1e3 * data.eps * sum(masses)
    dead = (column for column, k in enumerate(order) if masses[k] <= least and not _shows(data, factors, k))
    return Model(weights, arrays, tuple(dead))


def _shows(data: Data, factors: Factors, k: int) -> bool:
    """Whether component `k` is a real part of some slice. In audio, a faint one may carry quiet slices."""
    for mode, (totals, _) in enumerate(data.survey.slices):
        mean = math.prod(f.sums[k] / f.values.shape[1] for m, f in enumerate(factors) if m != mode)
        if ((factors[mode].values[k] * mean > _REAL_PART * data.slice_means[mode]) & (totals > 0)).any():
            return True
    return False
