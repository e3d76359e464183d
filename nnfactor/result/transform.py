"""The features of new samples."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.intake import Input, named_input
from nnfactor.data.names import aligned
from nnfactor.data.prepared import Scale, check_finite, check_negatives, has_negatives
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Block, Storage
from nnfactor.kernels.threads import limit_threads
from nnfactor.solve.coefficients import coefficients
from nnfactor.solve.features import LINEAR_METHODS, linear_features, plain_features
from nnfactor.solve.shrinkage import MILD
from nnfactor.solve.training import Training, unit_prior

if TYPE_CHECKING:
    from nnfactor.result.factorization import Factorization

TRANSFORM_METHODS = ("fit", *LINEAR_METHODS)


def transform(
    fit: Factorization, data: Any, method: str, mask: Any, cell_weights: Any, n_threads: int | None
) -> np.ndarray:
    arguments.choice(method, "method", TRANSFORM_METHODS)
    given, factors = new_data(fit, data, mask, cell_weights)
    if method != "fit" and n_threads is None and given.mask is None and given.weights is None:
        features = plain_features(given.array, factors, fit.sample_mode, method)
        if features is not None:
            return features
    with limit_threads(arguments.threads(n_threads), given.work(fit.rank)):
        if method == "fit":
            return fitted_coefficients(fit, given, factors)
        features = _linear(given.storage(None, fit.rank), factors, fit.sample_mode, method)
    return features.astype(given.dtype, copy=False)


def _linear(samples: Storage, factors: list[np.ndarray], mode: int, method: str) -> np.ndarray:
    if isinstance(samples, Sparse):
        samples, factors, mode = (
            samples.as_samples(mode),
            [factors[mode], *factors[:mode], *factors[mode + 1 :]],
            0,
        )
    check_finite(samples.survey)
    if not samples.survey.complete:
        raise ValueError(f'method={method!r} needs every cell, unweighted; method="fit" takes missing cells')
    return linear_features(samples, factors, mode, method)


def new_data(fit: Factorization, data: Any, mask: Any, cell_weights: Any) -> tuple[Input, list[np.ndarray]]:
    """Checked new samples, and the factors with their rows in the order of the samples' labels."""
    given, axes = named_input(data, mask, cell_weights)
    factors = list(fit.factors)
    if axes and len(axes) == len(factors):
        factors = aligned(factors, fit.axes, axes, fit.sample_mode)
    shape = list(map(len, factors))
    if len(given.shape) == len(shape):
        shape[fit.sample_mode] = given.shape[fit.sample_mode]
    if given.shape != tuple(shape):
        wanted = ", ".join(
            "samples" if mode == fit.sample_mode else str(size) for mode, size in enumerate(fit.shape)
        )
        raise ValueError(f"the data must have shape ({wanted}), as in the fit, not {given.shape}")
    return given, factors


def fitted_coefficients(fit: Factorization, given: Input, factors: list[np.ndarray]) -> np.ndarray:
    divergence = fit.divergence.simplified()
    basis = [factor for mode, factor in enumerate(factors) if mode != fit.sample_mode]
    dtype, scale, training = given.dtype, Scale(fit.unit, fit.zero_floor), _training(fit)

    def solve(samples: Block) -> tuple[np.ndarray, bool]:  # Dask pickles this, so it must not hold `given`.
        return coefficients(samples, basis, divergence, dtype, scale, training), has_negatives(
            samples.survey, dtype
        )

    found, signed = zip(*given.map_samples(solve, divergence, fit.sample_mode), strict=True)
    if any(signed):
        check_negatives(given.storage(divergence, fit.rank).survey, divergence)
    result = np.concatenate(found)
    if np.count_nonzero(unobserved := np.isnan(result[:, 0])):
        result[unobserved] = fit.factors[fit.sample_mode].mean(axis=0) * fit.weights
    return result.astype(given.dtype, copy=False) if result.max() < np.finfo(given.dtype).max else result


def _training(fit: Factorization) -> Training:
    """Made for each call, as the user may have edited the factors in place."""
    strength = 0.0 if fit.plain else fit.shrinkage or MILD
    prior = functools.partial(unit_prior, fit.weights, fit.factors, fit.sample_mode, fit.divergence, strength)
    with np.errstate(all="ignore"):  # In extreme units the loss has overflowed or vanished.
        loss = float(fit.cell_loss / np.float64(fit.unit) ** (fit.divergence.homogeneity or 0))
        weight = float(fit.loss / np.float64(fit.cell_loss)) / max(math.prod(fit.shape) - fit.n_missing, 1)
    loss, weight = loss if loss < math.inf else 0.0, weight if 0 < weight < math.inf else 1.0
    return Training(fit.rank, fit.shrinkage, loss, weight, prior)
