"""A fit applied to data: features of new samples, imputation and soft masks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.checks import is_sparse
from nnfactor.data.factor import Factor, khatri_rao, squarest_cut
from nnfactor.data.intake import Input, named_input
from nnfactor.data.names import aligned, separate_names, with_values
from nnfactor.data.prepared import Data, Scale, check_finite, check_negatives, has_negatives
from nnfactor.data.storage import Block
from nnfactor.kernels.threads import limit_threads
from nnfactor.solve.coefficients import coefficients
from nnfactor.solve.features import LINEAR_METHODS, linear_features

if TYPE_CHECKING:
    from nnfactor.result.factorization import Factorization

TRANSFORM_METHODS = ("fit", *LINEAR_METHODS)
# Losses this close, against a poor model's, differ by rounding alone.
_SAME_LOSS = 1e-5


def transform(
    fit: Factorization, data: Any, method: str, mask: Any, cell_weights: Any, n_threads: int | None
) -> np.ndarray:
    arguments.choice(method, "method", TRANSFORM_METHODS)
    given, factors = _new_data(fit, data, mask, cell_weights)
    with limit_threads(arguments.threads(n_threads)):
        if method == "fit":
            return _coefficients(fit, given, factors)
        storage = given.storage(None, fit.rank)
        check_finite(storage.survey)
        if not storage.survey.complete:
            raise ValueError(
                f'method={method!r} needs every cell, unweighted; method="fit" takes missing cells'
            )
        return linear_features(storage, factors, fit.sample_mode, method).astype(given.dtype, copy=False)


def impute(fit: Factorization, data: Any, mask: Any) -> Any:
    given, factors = _new_data(fit, data, mask, None)
    arguments.check_memory(3 * math.prod(given.shape) * given.dtype.itemsize, "the imputed array")
    values, observed = given.dense()
    totals = np.where(observed & (values > 0), values, 0).sum(axis=_basis_modes(fit), dtype=np.float64)
    with limit_threads(None):
        if _is_training_data(fit, given, factors, totals):
            factors[fit.sample_mode] = factors[fit.sample_mode] * fit.weights
        else:
            factors[fit.sample_mode] = _coefficients(fit, given, factors)
    return with_values(data, np.where(observed, values, expand(factors)).astype(given.dtype, copy=False))


def _is_training_data(
    fit: Factorization, given: Input, factors: list[np.ndarray], totals: np.ndarray
) -> bool:
    """Samples are known by their totals. Where those tie, as shares and ranks do, the loss must agree too."""
    if given.shape != fit.shape or not np.allclose(totals, fit.sample_totals, rtol=1e-9, atol=0):
        return False
    ordered = np.sort(totals[totals > 0])
    if not np.isclose(ordered[1:], ordered[:-1], rtol=2e-9, atol=0).any():
        return True
    divergence = fit.divergence.simplified()
    data = Data(given.storage(divergence, fit.rank), divergence, given.dtype, Scale(fit.unit, fit.zero_floor))
    rows = [np.ascontiguousarray(factor.T, np.float64) for factor in factors]
    rows[0] = rows[0] * fit.weights[:, None] / fit.unit
    floor = 1e-30 ** (1 / len(rows))  # The kernels need a positive model.
    loss = data.loss([Factor(np.maximum(each, floor * each.mean()).astype(data.dtype)) for each in rows])
    return loss <= fit.loss / data.loss_unit + _SAME_LOSS * data.typical_loss


def split(fit: Factorization, data: Any, groups: Sequence[Sequence[int]]) -> list[Any]:
    values, axes = separate_names(data)
    if is_sparse(values):
        raise TypeError("split needs dense data, as its parts are dense; pass data.toarray()")
    values = np.asarray(values)
    if values.shape != fit.shape:
        raise ValueError(
            f"split needs data of the fitted shape {fit.shape}, not {values.shape}; "
            "for another recording, factorize it with this fit's basis as `fixed`"
        )
    chosen = [_components(fit, group) for group in groups]
    factors = scaled_factors(fit, None)
    if axes:
        factors = aligned(factors, fit.axes, axes, None)
    total = expand(factors)
    parts = (expand([factor[:, group] for factor in factors]) for group in chosen)
    evenly = (np.full_like(total, len(group) / fit.rank) for group in chosen)
    return [
        with_values(data, values * np.divide(part, total, out=even, where=total > 0))
        for part, even in zip(parts, evenly, strict=True)
    ]


def _basis_modes(fit: Factorization) -> tuple[int, ...]:
    return tuple(mode for mode in range(len(fit.factors)) if mode != fit.sample_mode)


def _components(fit: Factorization, group: Any) -> np.ndarray:
    chosen = np.atleast_1d(group)
    if chosen.ndim != 1 or chosen.dtype.kind not in "iu" or not ((chosen >= 0) & (chosen < fit.rank)).all():
        raise ValueError(f"each group must list component numbers from 0 to {fit.rank - 1}, not {group!r}")
    return np.unique(chosen)


def scaled_factors(fit: Factorization, coefficients: Any) -> list[np.ndarray]:
    """The factors with the scale in the sample mode's: `coefficients`, or if None the fit's own."""
    factors = list(fit.factors)
    loadings = factors[fit.sample_mode] * fit.weights if coefficients is None else np.asarray(coefficients)
    if loadings.ndim != 2 or loadings.shape[1] != fit.rank:
        raise ValueError(f"coefficients must have shape (samples, {fit.rank}), not {loadings.shape}")
    factors[fit.sample_mode] = loadings
    return factors


def _new_data(fit: Factorization, data: Any, mask: Any, cell_weights: Any) -> tuple[Input, list[np.ndarray]]:
    """Checked new samples, and the factors with their rows in the order of the samples' labels."""
    given, axes = named_input(data, mask, cell_weights)
    factors = list(fit.factors)
    if axes and len(axes) == len(factors):
        factors = aligned(factors, fit.axes, axes, fit.sample_mode)
    if len(given.shape) != len(factors) or any(given.shape[m] != fit.shape[m] for m in _basis_modes(fit)):
        wanted = ", ".join(
            "samples" if mode == fit.sample_mode else str(size) for mode, size in enumerate(fit.shape)
        )
        raise ValueError(f"the data must have shape ({wanted}), as in the fit, not {given.shape}")
    return given, factors


def _coefficients(fit: Factorization, given: Input, factors: list[np.ndarray]) -> np.ndarray:
    divergence, basis = fit.divergence.simplified(), [factors[m] for m in _basis_modes(fit)]
    dtype, scale = given.dtype, Scale(fit.unit, fit.zero_floor)

    def solve(samples: Block) -> tuple[np.ndarray, bool]:  # Dask pickles this, so it must not hold `given`.
        return coefficients(samples, basis, divergence, dtype, scale), has_negatives(samples.survey, dtype)

    found, signed = zip(*given.map_samples(solve, divergence, fit.sample_mode), strict=True)
    if any(signed):
        check_negatives(given.storage(divergence, fit.rank).survey, divergence)
    result = np.concatenate(found)
    if (unobserved := np.isnan(result[:, 0])).any():
        result[unobserved] = scaled_factors(fit, None)[fit.sample_mode].mean(axis=0)
    return result.astype(given.dtype) if result.max() < np.finfo(given.dtype).max else result


def expand(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The dense array that (size, rank) factors stand for."""
    shape = tuple(len(factor) for factor in factors)
    size = math.prod(shape) * np.result_type(*factors).itemsize
    arguments.check_memory(size, f"a dense array of shape {shape}")
    cut = squarest_cut(shape)
    left, right = (khatri_rao([factor.T for factor in group]) for group in (factors[:cut], factors[cut:]))
    return (left.T @ right).reshape(shape)
