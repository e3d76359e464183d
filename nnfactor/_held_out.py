"""Hides a random share of the cells from a fit, and scores its model on them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nnfactor._result import Factorization
from nnfactor.data import checks
from nnfactor.data.chunked import Place, block_shape, tile
from nnfactor.data.coordinates import Coordinates, Densified
from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.data.sparse import Sparse, cell_numbers
from nnfactor.data.storage import Storage

# More held-out cells than this would cost memory and add nothing to the score.
MOST_HELD = 2**21
_BLOCK_CELLS = 2**22


class Stratum(NamedTuple):
    """Held-out cells that were drawn alike."""

    coordinates: Coordinates
    values: np.ndarray
    weights: np.ndarray
    """Each cell's own weight, times the number of the data's cells that it stands for."""


class Split:
    """`data`, which was prepared from `given`, as `training` data and about `share` of held-out cells."""

    def __init__(self, given: Input, data: Data, rank: int, share: float, rng: np.random.Generator) -> None:
        if isinstance(data.storage, Sparse):
            storage, strata = _split_sparse(data.storage, share, rng)
        else:
            storage, strata = _split_dense(given, data, rank, share, rng)
        self._strata = [stratum for stratum in strata if len(stratum.values)]
        self.size = sum(len(stratum.values) for stratum in strata)
        self.training = Data(storage, data.divergence, data.result_dtype, data.scale)

    def losses(self, fit: Factorization) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each stratum, the loss of each cell in the data's units, and its weight."""
        return [(self._losses(fit, stratum), stratum.weights) for stratum in self._strata]

    def _losses(self, fit: Factorization, stratum: Stratum) -> np.ndarray:
        training = self.training
        model = _model_at(fit.weights, fit.factors, stratum.coordinates) / training.scale.unit
        # With each cell as a sample of its own, the kernels give its loss under any divergence.
        block = Dense(stratum.values.astype(np.float64)[:, None], by_sample=True)
        cells = Data(block, training.divergence, np.dtype(np.float64), training.scale)
        return (
            block.sample_sums(cells.rule, [Factor(model[None]), Factor(np.ones((1, 1)))])[1] * cells.loss_unit
        )


def mean_and_error(strata: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """The weighted mean of the losses from `Split.losses`, and its standard error."""
    total = sum(weights.sum() for _, weights in strata)
    mean = sum(losses @ (weights / total) for losses, weights in strata)
    deviations = [
        weights / total * (losses - np.average(losses, weights=weights)) for losses, weights in strata
    ]
    return float(mean), float(np.hypot.reduce(np.concatenate(deviations), initial=0))


def _model_at(weights: np.ndarray, factors: Sequence[np.ndarray], coordinates: Coordinates) -> np.ndarray:
    model = np.zeros(len(coordinates[0]))
    for k, weight in enumerate(weights):
        columns = (factor[:, k][indices] for factor, indices in zip(factors, coordinates, strict=True))
        model += math.prod(columns, start=np.float64(weight))
    return model


def _draw(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> Coordinates:
    """Distinct cells in C order, each with the chance `share`, at a cost in proportion to their number."""
    count = math.ceil(-math.log1p(-share) * math.prod(shape))
    drawn = [rng.integers(size, size=count) for size in shape]
    distinct = np.unique(cell_numbers(drawn, shape), return_index=True)[1]
    return tuple(indices[distinct] for indices in drawn)


def _pick(coordinates: Sequence[np.ndarray], chosen: np.ndarray) -> Coordinates:
    return tuple(indices[chosen] for indices in coordinates)


def _split_dense(
    given: Input, data: Data, rank: int, share: float, rng: np.random.Generator
) -> tuple[Storage, list[Stratum]]:
    """Every cell is visited, so all are drawn alike. The data are read a block at a time, and not copied."""
    shape = given.shape
    held = _draw(shape, min(share, MOST_HELD / math.prod(shape)), rng)
    values, weights = np.empty(len(held[0])), np.ones(len(held[0]))
    for place in tile(shape, block_shape(shape, _BLOCK_CELLS, range(len(shape)))):
        inside = np.logical_and.reduce(
            [(i >= span.start) & (i < span.stop) for i, span in zip(held, place, strict=True)]
        )
        local = tuple(i[inside] - span.start for i, span in zip(held, place, strict=True))
        block, block_weights = given.read(place)
        values[inside], weights[inside] = block[local], 1 if block_weights is None else block_weights[local]
    observed = (weights > 0) & ~np.isnan(values)
    training = Input(given.array, _TrainingMask(shape, held, given.mask), given.weights)
    stratum = Stratum(_pick(held, observed), values[observed], weights[observed])
    return training.storage(data.divergence, rank), [stratum]


class _TrainingMask:
    """The user's `mask` less the `held` cells, as an array that is made a slice at a time."""

    dtype, chunks = np.dtype(bool), None

    def __init__(self, shape: tuple[int, ...], held: Coordinates, mask: Any) -> None:
        self.shape, self.ndim = shape, len(shape)
        self._held = Densified(scipy.sparse.coo_array((np.ones(len(held[0]), bool), held), shape))
        if mask is None or isinstance(mask, np.ndarray):
            mask = np.broadcast_to(True if mask is None else mask, shape)
        self._mask = Densified(mask) if checks.is_sparse(mask) else mask

    def __getitem__(self, place: Place) -> np.ndarray:
        return np.logical_and(self._mask[place], self._held[place] == 0)


def _split_sparse(storage: Sparse, share: float, rng: np.random.Generator) -> tuple[Storage, list[Stratum]]:
    """Held-out cells are stored as NaN, so the unstored zeros can only be held out at a lower rate.

    Left at that, a fit would see too many zeros and a score too few. Weights make up for it in both.
    """
    shape, coordinates, stored_only = storage.shape, storage.coordinates(), storage._stored_only
    values, weights = storage._sorted[0][2:]
    weights = np.ones(len(values), np.float32) if weights is None else weights
    observed = np.flatnonzero((weights > 0) & ~np.isnan(values))
    held = rng.choice(observed, min(round(share * len(observed)), MOST_HELD), replace=False, shuffle=False)
    stored_share = len(held) / max(len(observed), 1)
    strata = [Stratum(_pick(coordinates, held), values[held], weights[held] / np.float64(stored_share or 1))]
    values = values.astype(checks.working_dtype(values.dtype))
    values[held] = np.nan
    if stored_only:
        return Sparse.from_coordinates(shape, coordinates, values, storage._sorted[0].weights, True), strata

    zeros = _draw(shape, min(share, min(len(values) / 2, MOST_HELD) / math.prod(shape)), rng)
    numbers = cell_numbers([np.concatenate(pair) for pair in zip(coordinates, zeros, strict=True)], shape)
    zeros = _pick(zeros, ~np.isin(numbers[len(values) :], numbers[: len(values)], assume_unique=True))
    count = len(zeros[0])
    zero_share = count / max(math.prod(shape) - len(values), 1)
    strata.append(Stratum(zeros, np.zeros(count), np.full(count, 1 / (zero_share or 1))))
    values = np.concatenate((values, np.full(count, np.nan, values.dtype)))
    weights = np.full(len(values), (1 - zero_share) / (1 - stored_share), values.dtype)
    coordinates = [np.concatenate(pair) for pair in zip(coordinates, zeros, strict=True)]
    training = Sparse.from_coordinates(shape, coordinates, values, weights, False)
    # Weights are read against the largest, and the unstored zeros' must stay one.
    training.survey = replace(training.survey, largest_weight=1.0)
    return training, strata
