"""After a plain fit, solves the rows of thin slices again under the prior, as if they were new samples."""

import functools
from collections.abc import Mapping

import numpy as np

from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.data.sparse import Sparse
from nnfactor.solve.coefficients import coefficients
from nnfactor.solve.objective import Point
from nnfactor.solve.shrinkage import MILD
from nnfactor.solve.training import Training, unit_prior


def with_thin_rows_shrunk(point: Point, data: Data, given: Input, thin: Mapping[int, np.ndarray]) -> Point:
    """`data` were prepared from `given`. No penalty may act on the modes in `thin`."""
    factors = list(point.factors)
    for mode, rows in thin.items():
        values, weights = factors[mode].values.copy(), data.survey.slices[mode][1]
        # The thin rows may be wild, so the prior is taken from the others, if there are any.
        sound = np.setdiff1d(np.flatnonzero(weights), rows)
        arrays = [factor.values.T for factor in factors]
        arrays[mode] = arrays[mode][sound if len(sound) else rows]
        values[:, rows] = _solved(data, given, arrays, mode, point.loss / data.cells)[rows].T
        values[:, weights == 0] = values[:, weights > 0].mean(axis=1, keepdims=True)
        factors[mode] = Factor(values, factors[mode].units)
    return Point(factors, max(data.loss(factors), 0.0), point.penalty)


def _solved(data: Data, given: Input, factors: list[np.ndarray], mode: int, cell_loss: float) -> np.ndarray:
    """Every row of `mode`, in the solver's units."""
    rank, unit = factors[0].shape[1], data.scale.unit
    prior = functools.partial(unit_prior, np.full(rank, unit), factors, mode, data.divergence, MILD)
    solve = functools.partial(
        coefficients,
        factors=factors[:mode] + factors[mode + 1 :],
        divergence=data.divergence,
        dtype=data.result_dtype,
        scale=data.scale,
        training=Training(rank, MILD, cell_loss, prior),
    )
    if isinstance(data.storage, Sparse):
        return solve(data.storage.as_samples(mode)) / unit
    return np.concatenate(list(given.map_samples(solve, data.divergence, mode))) / unit
