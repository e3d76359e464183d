"""Hides a random share of the cells from a fit, and scores its model on them."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nnfactor._extras import require
from nnfactor.data import checks
from nnfactor.data.coordinates import dense_part, sliceable
from nnfactor.data.dense import Dense
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.data.sparse import Sparse
from nnfactor.data.stored import Coordinates, cell_numbers, joined, picked
from nnfactor.data.tiling import Place, block_shape, shape_of, tile
from nnfactor.result.factorization import Factorization
from nnfactor.solve.counts import slice_counts
from nnfactor.solve.finish import Model
from nnfactor.solve.problem import Problem

# More held-out cells than this would cost memory and add nothing to the score.
MOST_HELD = 2**21
_BLOCK_CELLS = 2**22
# Small data are split again, up to a few times, until about this many cells have been held out.
_ENOUGH_HELD, _MOST_SPLITS = 500, 3
# A fit gives a word nothing of a topic in which it did not see it, and KL or IS charge without bound for
# that. So no cell is charged more than a model at this share of what its slices' means predict would be.
_FLOOR = 0.01


class Stratum(NamedTuple):
    """Held-out cells that were drawn alike."""

    coordinates: Coordinates
    values: np.ndarray
    weights: np.ndarray
    """Each cell's own weight, times (among several strata) the number of cells that it stands for."""


def is_splittable(given: Input) -> bool:
    return not checks.has_sparse_chunks(given.array)


class Split:
    """`data`, which was prepared from `given`, as `training` data and about `share` of held-out cells.

    Its own `given` is what `training` was prepared from.
    """

    def __init__(self, given: Input, data: Data, rank: int, share: float, rng: np.random.Generator) -> None:
        draw = _Draw(data.shape, rng)
        if stored := given.sparse_cells(data.divergence):
            cells, strata = _split_sparse(stored, draw, share, rng)
            self.given = given.with_cells(cells)
        else:
            self.given, strata = _split_dense(given, draw, min(share, MOST_HELD / data.observed))
        storage = self.given.listed or self.given.storage(data.divergence, rank)
        self.strata = [stratum for stratum in strata if len(stratum.values)]
        self.size = sum(len(stratum.values) for stratum in strata)
        self.training = Data(storage, data.divergence, data.result_dtype, data.scale)
        self._floor = _FLOOR * data.mean, [means[:, None] / data.mean for means in data.slice_means]

    def restrict(self, problem: Problem) -> Problem:
        """The same problem on the training cells."""
        counts = slice_counts(self.training, self.given)
        return replace(problem, data=self.training, given=self.given, counts=counts)

    def losses(self, fit: Factorization | Model) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each stratum, the loss of each cell in the data's units, and its weight."""
        return [(self._losses(fit, stratum), stratum.weights) for stratum in self.strata]

    def _losses(self, fit: Factorization | Model, stratum: Stratum) -> np.ndarray:
        scale, values = self.training.scale, stratum.values.astype(np.float64)
        model = _model_at(fit.weights, fit.factors, stratum.coordinates) / scale.unit
        floor = _model_at([self._floor[0]], self._floor[1], stratum.coordinates)
        model = np.maximum(model, np.minimum(floor, values / scale.unit))
        # With each cell as a sample of its own, the kernels give its loss under any divergence.
        block = Dense(values[:, None], by_sample=True)
        cells = Data(block, self.training.divergence, values.dtype, scale)
        losses = block.row_losses(cells.rule, [Factor(model[None]), Factor(np.ones((1, 1)))])
        return losses * cells.loss_unit


def draw_splits(
    problem: Problem, share: float, rng: np.random.Generator, count: int | None = None
) -> list[Split]:
    count = count or min(math.ceil(_ENOUGH_HELD / (share * problem.observed)), _MOST_SPLITS)
    return [Split(problem.given, problem.data, problem.rank, share, rng) for _ in range(count)]


def mean_and_error(strata: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float]:
    """The weighted mean of the losses from `Split.losses`, and its standard error."""
    total = sum(weights.sum() for _, weights in strata)
    mean = sum(losses @ (weights / total) for losses, weights in strata)
    deviations = [
        weights / total * (losses - np.average(losses, weights=weights)) for losses, weights in strata
    ]
    return float(mean), float(np.hypot.reduce(np.concatenate(deviations), initial=0))


def _model_at(weights: Any, factors: Sequence[np.ndarray], coordinates: Coordinates) -> np.ndarray:
    model = np.zeros(len(coordinates[0]))
    for k, weight in enumerate(weights):
        columns = (factor[:, k][indices] for factor, indices in zip(factors, coordinates, strict=True))
        model += math.prod(columns, start=np.float64(weight))
    return model


class _Draw:
    """Draws cells by a hash of their indices, so that every way of storing them gives the same ones."""

    def __init__(self, shape: tuple[int, ...], rng: np.random.Generator) -> None:
        self._keys = [rng.integers(2**32, size=size, dtype=np.uint32) for size in shape]

    def __call__(self, indices: Sequence[np.ndarray], share: float) -> np.ndarray:
        hashes = functools.reduce(np.bitwise_xor, map(np.take, self._keys, indices))
        hashes *= np.uint32(0x9E3779B1)  # Or else rows whose keys begin alike would lose the same columns.
        return hashes < int(share * 2**32)


def _scattered(shape: tuple[int, ...], share: float, rng: np.random.Generator) -> Coordinates:
    """Distinct cells in C order, each with the chance `share`, at a cost in proportion to their number."""
    count = math.ceil(-math.log1p(-share) * math.prod(shape))
    drawn = [rng.integers(size, size=count) for size in shape]
    distinct = np.unique(cell_numbers(drawn, shape), return_index=True)[1]
    return picked(drawn, distinct)


def _split_dense(given: Input, draw: _Draw, share: float) -> tuple[Input, list[Stratum]]:
    """Every cell is visited, so all are drawn alike. The data are read a block at a time, and not copied."""
    shape, parts = given.shape, []
    for place in tile(shape, block_shape(shape, _BLOCK_CELLS, range(len(shape)))):
        block, weights = given.read(place)
        inside = np.nonzero(draw(np.ogrid[place], share) & checks.observed(block, weights))
        cells = block[inside], np.ones(len(inside[0])) if weights is None else weights[inside]
        parts.append((*(index + span.start for index, span in zip(inside, place, strict=True)), *cells))
    *held, values, weights = map(np.concatenate, zip(*parts, strict=True))
    marked = sliceable(scipy.sparse.coo_array((np.ones(len(values), bool), tuple(held)), shape))
    mask: Any = _TrainingMask(marked, sliceable(given.mask))
    if checks.is_dask(given.array):  # Or else every task would carry all the held-out cells.
        dask = require("dask.array", "dask")
        mask = dask.from_array(mask, given.array.chunks, name=False, meta=np.empty(0, bool))
    return Input(given.array, mask, given.weights), [Stratum(tuple(held), values, weights.astype(np.float64))]


class _TrainingMask:
    """The user's `mask` less the cells that `held` stores, as an array that is made a slice at a time."""

    dtype, chunks = np.dtype(bool), None

    def __init__(self, held: Any, mask: Any) -> None:
        self.shape, self.ndim, self._held, self._mask = held.shape, len(held.shape), held, mask

    def __getitem__(self, place: Place) -> np.ndarray:
        kept = np.ones(shape_of(place), bool)
        kept[self._held[place].coords] = False
        if self._mask is not None:
            kept &= checks.observation_weights(dense_part(self._mask, place), None)
        return kept


def _split_sparse(
    storage: Sparse, draw: _Draw, share: float, rng: np.random.Generator
) -> tuple[Sparse, list[Stratum]]:
    """Held-out cells are stored as NaN, so the unstored zeros can only be held out at a lower rate.

    Left at that, a fit would see too many zeros and a score too few. Weights make up for it in both.
    """
    shape, coordinates, stored_only = storage.shape, storage.coordinates(), storage.stored_only
    values, weights = storage.cells[2:]
    weights = np.ones(len(values), np.float32) if weights is None else weights
    observed = np.flatnonzero(checks.observed(values, weights))
    held = observed[draw(coordinates, min(share, MOST_HELD / max(len(observed), 1)))[observed]]
    stored_share = len(held) / max(len(observed), 1)
    stands_for = np.float64(1 if stored_only else 1 / (stored_share or 1))
    strata = [Stratum(picked(coordinates, held), values[held], weights[held] * stands_for)]
    values = values.astype(checks.working_dtype(values.dtype))
    values[held] = np.nan
    if stored_only:
        return Sparse.from_coordinates(shape, coordinates, values, storage.cells.weights, True), strata

    zero_share = min(share, min(len(values) / 2, MOST_HELD) / math.prod(shape))
    zeros = _scattered(shape, zero_share, rng)
    numbers = cell_numbers(joined(coordinates, zeros), shape)
    zeros = picked(zeros, ~np.isin(numbers[len(values) :], numbers[: len(values)], kind="sort"))
    count, unstored = len(zeros[0]), math.prod(shape) - len(values)
    strata.append(Stratum(zeros, np.zeros(count), np.full(count, unstored / max(count, 1))))
    values = np.concatenate((values, np.full(count, np.nan, values.dtype)))
    weights = np.full(len(values), (1 - zero_share) / (1 - stored_share), values.dtype)
    training = Sparse.from_coordinates(shape, joined(coordinates, zeros), values, weights, False)
    # Weights are read against the largest, and the unstored zeros' must stay one.
    training.survey = replace(training.survey, largest_weight=1.0)
    return training, strata
