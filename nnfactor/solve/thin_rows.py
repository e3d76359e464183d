"""After a plain fit, solves the rows of thin slices again under the prior, as if they were new samples."""

import functools
from collections.abc import Mapping

import numpy as np

from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.solve.coefficients import coefficients
from nnfactor.solve.finish import fill_unobserved
from nnfactor.solve.objective import Point
from nnfactor.solve.shrinkage import MILD
from nnfactor.solve.training import Training, unit_prior


def with_thin_rows_shrunk(
    point: Point, data: Data, given: Input, thin: Mapping[int, np.ndarray]
) -> tuple[Point, dict[int, np.ndarray]]:
    """Also returns those of the `thin` slices that needed it. No penalty may act on their modes."""
    factors, shrunk = list(point.factors), {}
    for mode, rows in thin.items():
        values, weights = factors[mode].values.copy(), data.survey.slices[mode][1]
        # The thin rows may be wild, so the prior is taken from the others, if there are any.
        sound = np.setdiff1d(np.flatnonzero(weights), rows)
        arrays = [factor.values.T for factor in factors]
        arrays[mode] = arrays[mode][sound if len(sound) else rows]
        solved = _solved(data, given, arrays, mode, point.loss / data.weighted_count)
        if len(rows := rows[~np.isnan(solved[rows, 0])]):
            values[:, rows], shrunk[mode] = solved[rows].T, rows
            fill_unobserved(values, weights)
            factors[mode] = Factor(values, factors[mode].units)
    return Point(factors, max(data.loss(factors), 0.0), point.penalty) if shrunk else point, shrunk


def _solved(data: Data, given: Input, factors: list[np.ndarray], mode: int, cell_loss: float) -> np.ndarray:
    """The rows of `mode` in the solver's units, or NaN for those that need no prior."""
    rank, unit = factors[0].shape[1], data.scale.unit
    prior = functools.partial(unit_prior, np.full(rank, unit), factors, mode, data.divergence, MILD)
    mean_weight = data.weighted_count / data.rule.weight_scale / data.observed
    solve = functools.partial(
        coefficients,
        factors=factors[:mode] + factors[mode + 1 :],
        divergence=data.divergence,
        dtype=data.result_dtype,
        scale=data.scale,
        training=Training(rank, 0.0, cell_loss, mean_weight, prior, thin_only=True),
    )
    return np.concatenate(list(given.map_samples(solve, data.divergence, mode))) / unit
