"""Turns the solver's factors into the user's: their units, their order and their exact zeros."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, other_sums
from nnfactor.data.tiling import cuts
from nnfactor.solve.objective import Objective, Point
from nnfactor.solve.penalties import RawPenalties

# Below this share of an exact fit's typical loss, tidying the factors could show in the loss.
_NEARLY_EXACT = 1e-3
_SPECK = 1e-7
_SPAN_ENTRIES = 2**14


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
        values, bounds = factors[mode].values.copy(), objective.bounds(point.factors, mode)
        free, (totals, weights) = values[bounds.fixed :], data.survey.slices[mode]
        if data.divergence.quadratic:
            scales = 4 / np.maximum(bounds.sizes[bounds.fixed :, None], bounds.least_size)
            # A whole component at the floor keeps its shape, which the penalties have seen.
            specks = _SPECK * factors[mode].sums[bounds.fixed :, None] / values.shape[1]
            for span in _spans(values):
                free[:, span] *= free[:, span] > np.minimum(scales * bounds.floors[span], specks)
        if data.divergence.zero_adds_nothing and not (objective.raw or mode in penalised or totals.all()):
            changed |= free[:, totals == 0].sum() > _SPECK * factors[mode].sums.min()
            free[:, totals == 0] = 0
        if not (objective.raw or mode in informed or weights.all()):
            fill_unobserved(free, weights)
        factors[mode] = Factor(values, factors[mode].units)
    loss = data.loss(factors) if changed else point.loss
    return Point(factors, max(loss, 0.0), point.penalty)


def fill_unobserved(values: np.ndarray, weights: np.ndarray) -> None:
    """Give the slices whose cells have no weight the mean of the others."""
    values[:, weights == 0] = values[:, weights > 0].mean(axis=1, keepdims=True)


def to_model(
    objective: Objective, point: Point, fixed: Mapping[int, np.ndarray], normalise: bool, sort: bool
) -> Model:
    """The weights and (size, rank) factors. Fixed columns come back as they were given."""
    data, factors, rank = objective.data, point.factors, objective.rank
    if isinstance(objective.penalties, RawPenalties):
        units = objective.penalties.units(factors)
    else:
        units = [np.full(rank, factor.units) for factor in factors]
    weights, masses = np.ones(rank), other_sums(factors, None)
    if normalise:
        for factor, unit, first in zip(factors, units, objective.fixed, strict=True):
            sums = factor.sums[first:]
            weights[first:] *= unit[first:] * sums
            unit[first:] = 1 / np.where(sums > 0, sums, 1)
    order, kept = np.arange(rank), max(objective.fixed)
    if sort:
        order[kept:] = kept + np.argsort(-masses[kept:], kind="stable")
    arrays = []
    for mode, (factor, unit) in enumerate(zip(factors, units, strict=True)):
        dtype = np.result_type(data.result_dtype, fixed.get(mode, data.result_dtype))
        array = np.empty(factor.values.shape[::-1], dtype)
        for span in _spans(factor.values):
            np.multiply(factor.values[order, span].T, unit[order], out=array[span], casting="same_kind")
        if normalise:
            array[:, factor.sums[order] == 0] = 1 / len(array)
        if mode in fixed:
            array[:, : objective.fixed[mode]] = fixed[mode]
        arrays.append(array)
    weights = weights[order] * (not data.all_zero)
    if weights.max() < np.finfo(data.result_dtype).max:
        weights = weights.astype(data.result_dtype)
    dead = np.flatnonzero((masses[order] <= 1e3 * data.eps * masses.sum()) | data.all_zero)
    return Model(weights, arrays, tuple(dead.tolist()))


def _spans(values: np.ndarray) -> list[slice]:
    """Runs of slices whose temporaries stay in cache."""
    return cuts(values.shape[1], max(_SPAN_ENTRIES // len(values), 1))
