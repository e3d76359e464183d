"""Where a fit begins: at random, from the data's singular vectors, or where the user says."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnfactor.data.factor import Factor
from nnfactor.data.prepared import Data
from nnfactor.kernels.arithmetic import times
from nnfactor.kernels.factors import row_dots
from nnfactor.solve.singular import from_singular_vectors

# What a zero of a start is raised to, against its column's mean: a multiplicative step cannot move a zero.
_LIFT = 1e-2
# Data of less contrast vary by under a seventh of their mean.
_HIGH_BASELINE = 1.02


class Supplied(NamedTuple):
    """A user's start: checked (size, rank) factors in the data's units, and weights if it came with them."""

    weights: np.ndarray | None
    factors: Sequence[np.ndarray]


def start(
    init: str | Supplied,
    data: Data,
    rank: int,
    fixed: Mapping[int, np.ndarray],
    rng: np.random.Generator,
    lift: bool,
) -> list[Factor]:
    """The first factors, with the `fixed` columns in place. With `lift`, the others are strictly positive."""
    if isinstance(init, Supplied):
        arrays = [np.array(factor.T, np.float64, order="C") for factor in init.factors]
    elif not data.all_zero and (init == "svd" or (init == "auto" and not fixed and _suits_svd(data))):
        arrays = from_singular_vectors(data, rank, _LIFT, rng)
    else:
        arrays = [rng.random((rank, size)) for size in data.shape]
        if init == "auto" and not (fixed or data.all_zero) and data.contrast < _HIGH_BASELINE:
            _add_baseline(arrays, data)
    means = np.array([_revive(array, rng, lift) for array in arrays])
    # `scales` are the columns' means as the user will see them. A component's free modes share its size.
    sizes: Any
    if not isinstance(init, Supplied):
        masses, scales = means.prod(axis=0), np.ones(means.shape)
        sizes = masses / masses.sum() * data.mean * data.scale.unit
    elif (weights := init.weights) is None:
        sizes, scales = 1.0, means
    else:
        sizes, scales = np.where(weights > 0, weights, _LIFT * weights.mean() or 1.0), means
    portions: Any = 1 / len(arrays)
    if fixed:
        free = np.ones(means.shape, bool)
        for mode, columns in fixed.items():
            held, arrays[mode] = slice(columns.shape[1]), arrays[mode].astype(np.float64, copy=False)
            own = np.where(columns.any(axis=0), columns.mean(axis=0, dtype=np.float64), 1)
            arrays[mode][held], free[mode, held], means[mode, held], scales[mode, held] = (
                columns.T,
                False,
                own,
                own,
            )
        portions = free / np.maximum(free.sum(axis=0), 1)
        sizes = sizes if isinstance(init, Supplied) else sizes / math.prod(scales)
    scales = scales * sizes**portions
    # The solver holds each component equally large in every mode.
    even = math.prod(scales ** (1 / len(arrays))) / data.scale.unit ** (1 / len(arrays))
    return [
        Factor(times(array, change, data.dtype), units)
        for array, change, units in zip(arrays, even / means, scales / even, strict=True)
    ]


def _suits_svd(data: Data) -> bool:
    """Measured: a matrix converges sooner from its singular vectors, while a tensor often ends worse.

    But on a high baseline, random components all look alike, and take very long to part.
    """
    return data.coverage > 0.8 and (len(data.shape) == 2 or data.contrast < _HIGH_BASELINE)


def _add_baseline(arrays: list[np.ndarray], data: Data) -> None:
    """As singular vectors would: one component for the baseline, and faint ones for what varies about it."""
    for array, means in zip(arrays, data.slice_means, strict=True):
        array[0] = means / data.mean
    arrays[0][1:] *= 2 ** len(arrays) * math.sqrt(data.contrast - 1 + 1e-12) / len(arrays[0])


def _revive(array: np.ndarray, rng: np.random.Generator, lift: bool) -> np.ndarray:
    """Give empty components, and with `lift` every zero, a small value. Returns the components' means."""
    means = row_dots(array) / array.shape[1]
    if np.count_nonzero(means) < len(means):
        array[means == 0] = (_LIFT * means.mean() or 1.0) * rng.random(((means == 0).sum(), array.shape[1]))
        means = row_dots(array) / array.shape[1]
    if lift and np.count_nonzero(array) < array.size:
        np.copyto(array, _LIFT * means[:, None], where=array == 0, casting="same_kind")
        means = row_dots(array) / array.shape[1]
    return means
