"""A fit's model as dense cells: by itself, in the holes of data, or as soft masks."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.basis import formed
from nnfactor.data.checks import is_sparse
from nnfactor.data.factor import Factor, squarest_cut
from nnfactor.data.intake import Input
from nnfactor.data.names import aligned, separate_names, with_values
from nnfactor.data.prepared import Data, Scale
from nnfactor.kernels.model import filled, shared_out
from nnfactor.kernels.threads import limit_threads
from nnfactor.result.transform import fitted_coefficients, new_data

if TYPE_CHECKING:
    from nnfactor.result.factorization import Factorization

# Losses this close, against a poor model's, differ by rounding alone, and so do totals this close.
_SAME_LOSS, _SAME_TOTAL = 1e-5, 1e-9


def reconstruct(fit: Factorization, coefficients: Any) -> np.ndarray:
    factors = _scaled_factors(fit, coefficients)
    shape = tuple(map(len, factors))
    size = math.prod(shape) * np.result_type(*factors).itemsize
    arguments.check_memory(size, f"a dense array of shape {shape}")
    left, right = _as_two(factors)
    return (left.T @ right).reshape(shape)


def impute(fit: Factorization, data: Any, mask: Any) -> Any:
    given, factors = new_data(fit, data, mask, None)
    arguments.check_memory(3 * math.prod(given.shape) * given.dtype.itemsize, "the imputed array")
    values, observed = given.dense()
    if observed.all():
        return with_values(data, values.astype(given.dtype))
    if given.shape == fit.shape and _is_training_data(fit, given, factors):
        factors[fit.sample_mode] = factors[fit.sample_mode] * fit.weights
    else:
        with limit_threads(None, given.work(fit.rank)):
            factors[fit.sample_mode] = fitted_coefficients(fit, given, factors)
    return with_values(data, _cellwise(filled, factors, values.astype(given.dtype, copy=False), observed))


def _is_training_data(fit: Factorization, given: Input, factors: list[np.ndarray]) -> bool:
    """Samples are known by their totals, and then by the loss: mirrored images have those totals too."""
    divergence = fit.divergence.simplified()
    storage = given.storage(divergence, fit.rank)
    totals = storage.survey.slices[fit.sample_mode][0]
    if not (abs(totals - fit.sample_totals) <= _SAME_TOTAL * fit.sample_totals).all():
        return False
    data = Data(storage, divergence, given.dtype, Scale(fit.unit, fit.zero_floor))
    rows = [np.ascontiguousarray(factor.T, np.float64) for factor in factors]
    rows[0] = rows[0] * fit.weights[:, None] / fit.unit
    floor = 1e-30 ** (1 / len(rows))  # The kernels need a positive model.
    loss = data.loss([Factor(np.maximum(each, floor * each.mean()).astype(data.dtype)) for each in rows])
    return loss <= fit.loss / data.loss_unit + _SAME_LOSS * data.typical_loss


def split(fit: Factorization, data: Any, groups: Sequence[Sequence[int]]) -> list[Any]:
    values, axes = separate_names(data)
    if is_sparse(values):
        raise TypeError("split needs dense data, as its parts are dense; pass data.toarray()")
    hidden, values = np.ma.getmask(values), np.asarray(values)
    if values.shape != fit.shape:
        raise ValueError(
            f"split needs data of the fitted shape {fit.shape}, not {values.shape}; "
            "for another recording, factorize it with this fit's basis as `fixed`"
        )
    if values.dtype.kind not in "biufcO":
        raise TypeError(
            f"split needs real or complex numbers, but the data hold values of type {values.dtype}"
        )
    chosen = [range(fit.rank), *(_components(fit, group) for group in groups)]
    factors = aligned(fit.factors, fit.axes, axes, None) if axes else list(fit.factors)
    # Shares have no unit, and a model of moderate size cannot underflow.
    factors[0] = factors[0] * (fit.weights / (fit.weights.max() or 1))
    dtype = np.result_type(values, *factors)
    dtype = dtype if dtype.char in "fdFD" else np.dtype(complex if dtype.kind == "c" else float)
    arguments.check_memory(len(chosen) * values.size * dtype.itemsize, "the parts")
    columns = np.array([k for group in chosen for k in group])
    ends = np.array([*itertools.accumulate(map(len, chosen))])
    factors = [factor.take(columns, axis=1) for factor in factors]
    parts = _cellwise(functools.partial(shared_out, ends), factors, values.astype(dtype, copy=False))
    if hidden is not np.ma.nomask:
        return [np.ma.array(part, mask=hidden.copy()) for part in parts]
    return [with_values(data, part) for part in parts]


def _components(fit: Factorization, group: Any) -> list[int]:
    chosen = np.array(group, ndmin=1)
    numbers = sorted(set(chosen.tolist())) if chosen.ndim == 1 and chosen.dtype.kind in "iu" else []
    if not numbers or numbers[0] < 0 or numbers[-1] >= fit.rank:
        raise ValueError(f"each group must list component numbers from 0 to {fit.rank - 1}, not {group!r}")
    return numbers


def _scaled_factors(fit: Factorization, coefficients: Any) -> list[np.ndarray]:
    """The factors with the scale in the sample mode's: `coefficients`, or if None the fit's own."""
    factors = list(fit.factors)
    loadings = factors[fit.sample_mode] * fit.weights if coefficients is None else np.asarray(coefficients)
    if loadings.ndim != 2 or loadings.shape[1] != fit.rank:
        raise ValueError(f"coefficients must have shape (samples, {fit.rank}), not {loadings.shape}")
    factors[fit.sample_mode] = loadings
    return factors


def _as_two(factors: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """(rank, P) and (rank, Q) arrays whose product is the model in C order, as a P x Q matrix."""
    cut = squarest_cut([*map(len, factors)]) if len(factors) > 2 else 1
    return formed(factors[:cut]), formed(factors[cut:])


def _cellwise(
    kernel: Callable[..., np.ndarray], factors: list[np.ndarray], *arrays: np.ndarray
) -> np.ndarray:
    """`kernel` on the arrays as matrices and on the model's two sides. Fortran order needs no copy."""
    shape, turned = arrays[0].shape, np.isfortran(arrays[0])
    if turned:
        factors, arrays, shape = factors[::-1], tuple(array.T for array in arrays), shape[::-1]
    real = np.result_type(*factors, np.float32)
    left, right = (np.array(side, real, order="C") for side in _as_two(factors))
    matrices = (np.ascontiguousarray(array).reshape(left.shape[1], -1) for array in arrays)
    result = kernel(*matrices, left, right)
    own = result.ndim - 2
    result = result.reshape(result.shape[:own] + shape)
    return result.transpose(*range(own), *range(result.ndim - 1, own - 1, -1)) if turned else result
