"""Chooses the storage for whatever array a user passes. Nothing of theirs is ever written to."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nnfactor.data import checks, tiling
from nnfactor.data.chunked import Chunked, in_memory
from nnfactor.data.coordinates import dense_part, loaded, sliceable, sparse_storage, stored_cells
from nnfactor.data.dense import Dense
from nnfactor.data.names import Axis, companion_values, separate_names
from nnfactor.data.scheduled import Scheduled, map_slabs
from nnfactor.data.sparse import Sparse, stays_sparse
from nnfactor.data.storage import Block, Local, Storage
from nnfactor.data.tiling import Place, block_shape, tile
from nnfactor.plugin import Divergence

# Zeros that must be visited one by one: past this, each sweep takes minutes.
MOST_DENSE_CELLS = 2**33
_COPIED_CELLS = 2**21
# With a smaller share observed, a list of those cells is a fraction of the array's size, and 3 to 7 times as
# fast to pass over. Small arrays gain nothing.
_FEW_OBSERVED, _FEWEST_CELLS = 0.08, 2**15


class Input:
    """A user's array with its mask and cell weights, checked for type and shape but not yet read."""

    def __init__(self, array: Any, mask: Any = None, cell_weights: Any = None) -> None:
        self.array = checks.as_array(array, "the data")
        self.shape: tuple[int, ...] = tuple(map(int, self.array.shape))
        checks.check_shape(self.shape, "the data")
        self.dtype = checks.working_dtype(self.array.dtype)
        self.sparse = checks.is_sparse(self.array)
        self.listed: Sparse | None = None
        """The storage of sparse data, or of mostly missing ones, once it has been read."""
        self.stored_only = isinstance(mask, str)
        if self.stored_only and mask != "stored":
            raise ValueError(f'mask must be an array or "stored", not {mask!r}')
        if self.stored_only and not (self.sparse or checks.is_dask(self.array)):
            raise ValueError('mask="stored" needs sparse data; in a dense array, mark missing cells with NaN')
        self.mask = None if self.stored_only else checks.companion(mask, "mask", self.shape)
        self.weights = checks.companion(cell_weights, "cell_weights", self.shape)
        if not checks.is_dask(self.array):  # What the sparse paths ask of an array needs it whole.
            self.mask, self.weights = (
                loaded(each) if checks.has_sparse_chunks(each) else each for each in (self.mask, self.weights)
            )

    def work(self, rank: int) -> int:
        """About the multiply-adds in a fit's larger products."""
        return (math.prod(self.shape) + rank**2) * rank

    def storage(self, divergence: Divergence | None, rank: int) -> Storage:
        """The cheapest way to pass over these data under `divergence`, or for products alone."""
        if checks.is_dask(self.array):
            return Scheduled(self._arrays, functools.partial(_open_chunk, self.stored_only, divergence, rank))
        storage, size = self._local_storage(divergence, rank), math.prod(self.shape)
        if self.sparse or checks.is_lazy(self.array) or checks.is_mapped(self.array) or size < _FEWEST_CELLS:
            return storage
        if not self.listed and 0 < size - storage.survey.missing < _FEW_OBSERVED * size:
            self.listed = self._observed_cells()
        return self.listed or storage

    def map_samples(self, work: Callable[[Block], Any], divergence: Divergence, mode: int) -> Iterator[Any]:
        """`work` on runs of whole slices along `mode`, in order, each with that mode moved to the front.

        On a Dask array it runs in tasks.
        """
        if checks.is_dask(self.array):
            on_chunk = functools.partial(_map_chunk, self.stored_only, work, divergence, mode)
            return itertools.chain.from_iterable(map_slabs(self._arrays, mode, on_chunk))
        if stored := self.sparse_cells(divergence):
            return iter([work(stored.as_samples(mode))])
        return map(work, self._dense_samples(mode))

    def sparse_cells(self, divergence: Divergence | None) -> Sparse | None:
        """The data as sparse storage, or None where every cell has to be visited."""
        if self.sparse and not (self.listed and (self.listed.stored_only or stays_sparse(divergence))):
            self.listed = sparse_storage(self.array, self.mask, self.weights, self.stored_only, divergence)
        return self.listed

    def with_cells(self, cells: Sparse) -> "Input":
        """The same input, with other cells in place of those that it would read."""
        other = copy.copy(self)
        other.listed = cells
        return other

    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        """All the values as one dense array, and where they are observed."""
        if checks.is_dask(self.array):
            return _of_chunks(self.stored_only, *map(loaded, self._arrays)).dense()
        values, weights = self.read(tiling.everything(self.shape))
        observed = checks.observed(values, weights)
        if self.stored_only:
            stored = np.zeros(self.shape, bool)
            stored[stored_cells(self.array)[0]] = True
            observed &= stored
        return values, observed

    def read(self, place: Place) -> tuple[np.ndarray, np.ndarray | None]:
        """The values at `place` and their weights, as views where possible."""
        values, mask, weights = (dense_part(array, place) for array in self._sliceable)
        weights = checks.observation_weights(mask, weights)
        if np.ma.is_masked(values):
            weights = ~values.mask if weights is None else np.where(values.mask, 0, weights)
        values = checks.readable(np.asarray(values))
        if weights is not None:
            weights = np.broadcast_to(checks.readable(np.asarray(weights)), values.shape)
        return values, weights

    @property
    def _arrays(self) -> list[Any]:
        return [self.array, self.mask, self.weights]

    @functools.cached_property
    def _sliceable(self) -> list[Any]:
        return [sliceable(array) for array in self._arrays]

    @property
    def _grain(self) -> tuple[int, ...] | None:
        """The shape of the chunks in which a file holds the data."""
        return self.array.chunks if checks.is_lazy(self.array) else None

    def _local_storage(self, divergence: Divergence | None, rank: int) -> Local:
        if self.sparse:
            return self._sparse_storage(divergence, rank)
        modes, itemsize = range(len(self.shape)), self.dtype.itemsize
        if checks.is_lazy(self.array):
            return self._in_blocks(tiling.stored_block(self.shape, itemsize, modes, self._grain), rank)
        if checks.is_mapped(self.array):
            order = sorted(modes, key=lambda mode: -abs(self.array.strides[mode]))
            block = tiling.stored_block(self.shape, itemsize, order, None)
            return self._in_blocks(block, rank, self._views_to_keep(block, order, rank))
        return self._in_blocks(list(self.shape), rank)

    def _views_to_keep(self, block: list[int], order: list[int], rank: int) -> int:
        """How many of a memory map's blocks may stay open, each with a product that saves a pass."""
        if self.mask is not None or self.weights is not None:
            return 0
        first = self.read(tiling.everything(block))[0]
        if np.ma.isMA(self.array) or not (checks.is_mapped(first) and first.transpose(order).flags.forc):
            return 0
        return 2 * tiling.BLOCK_BYTES // max(Dense(first).workspace(rank) // 3 * self.dtype.itemsize, 2**12)

    def _in_blocks(self, block: list[int], rank: int, keep: int = 0) -> Local:
        places, load = tile(self.shape, block), functools.partial(self._block, rank)
        return load(places[0]) if len(places) == 1 else Chunked(self.shape, places, load, keep)

    def _block(self, rank: int, place: Place) -> Local:
        return in_memory(*self.read(place), rank)

    def _observed_cells(self) -> Sparse:
        values, weights = self.read(tiling.everything(self.shape))
        places = np.nonzero(checks.observed(values, weights))
        weights = None if weights is None or self.weights is None else weights[places]
        return Sparse.from_coordinates(self.shape, places, values[places], weights, stored_only=True)

    def _dense_samples(self, mode: int) -> Iterator[Dense]:
        order = (mode, *range(mode), *range(mode + 1, len(self.shape)))
        for place in tile(self.shape, tiling.slab(self.shape, self.dtype.itemsize, mode, self._grain)):
            slab = [array.transpose(order) for array in self.read(place) if array is not None]
            for run in tile(slab[0].shape, block_shape(slab[0].shape, _COPIED_CELLS, [0])):
                values, *weights = (np.ascontiguousarray(array[run]) for array in slab)
                yield Dense(values, weights[0] if weights else None, by_sample=True)

    def _sparse_storage(self, divergence: Divergence | None, rank: int) -> Local:
        stored = self.sparse_cells(divergence)
        if stored is not None and not stored.is_riddled:
            return stored
        if math.prod(self.shape) > MOST_DENSE_CELLS:
            cause = "dense cell_weights" if self.weights is not None else repr(divergence)
            raise ValueError(
                f"with {cause}, every one of the sparse data's {math.prod(self.shape):.3g} cells must be "
                f'visited, and the limit is {MOST_DENSE_CELLS:.3g}; use "kl" or "frobenius", or '
                'mask="stored" to fit only the stored cells'
            )
        return self._in_blocks(block_shape(self.shape, _COPIED_CELLS, range(len(self.shape))), rank)


def named_input(data: Any, mask: Any, cell_weights: Any) -> tuple[Input, tuple[Axis, ...] | None]:
    """The `Input` of arrays that may carry names, and the data's axes if they do."""
    values, axes = separate_names(data)
    mask = companion_values(mask, axes, "mask")
    return Input(values, mask, companion_values(cell_weights, axes, "cell_weights")), axes


def _of_chunks(stored_only: bool, values: Any, mask: Any, weights: Any) -> Input:
    return Input(values, "stored" if stored_only else mask, weights)


def _open_chunk(stored_only: bool, divergence: Divergence | None, rank: int, *chunks: Any) -> Local:
    return _of_chunks(stored_only, *chunks)._local_storage(divergence, rank)


def _map_chunk(
    stored_only: bool, work: Callable[[Block], Any], divergence: Divergence, mode: int, *chunks: Any
) -> list[Any]:
    return list(_of_chunks(stored_only, *chunks).map_samples(work, divergence, mode))
