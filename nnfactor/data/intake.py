"""Chooses the storage for whatever array a user passes. Nothing of theirs is ever written to."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nnfactor.data import checks
from nnfactor.data.chunked import Chunked, Place, block_shape, tile
from nnfactor.data.coordinates import Densified, sparse_storage, stored_cells
from nnfactor.data.dense import Dense
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Block, Storage
from nnfactor.plugin import Divergence

BLOCK_BYTES = 2**27
# A pass may always hold this many numbers, or else an eighth of the data's count.
_SMALL_WORKSPACE = 2**22
# Zeros that must be visited one by one: past this, each sweep takes minutes.
MOST_DENSE_CELLS = 2**33
_COPIED_CELLS = 2**21


class Input:
    """A user's array with its mask and cell weights, checked for type and shape but not yet read."""

    def __init__(
        self, array: Any, mask: Any = None, cell_weights: Any = None, name: str = "the data"
    ) -> None:
        self.array = checks.as_array(array, name)
        self.shape: tuple[int, ...] = tuple(int(size) for size in self.array.shape)
        checks.check_shape(self.shape, name)
        self.dtype = checks.working_dtype(self.array.dtype)
        self.sparse = checks.is_sparse(self.array)
        self.stored_only = isinstance(mask, str)
        if self.stored_only and mask != "stored":
            raise ValueError(f'mask must be an array or "stored", not {mask!r}')
        if self.stored_only and not self.sparse:
            raise ValueError('mask="stored" needs sparse data; in a dense array, mark missing cells with NaN')
        self.mask = None if self.stored_only else checks.companion(mask, "mask", self.shape)
        self.weights = checks.companion(cell_weights, "cell_weights", self.shape)

    def storage(self, divergence: Divergence | None, rank: int) -> Storage:
        """The cheapest way to pass over these data under `divergence`, or for products alone."""
        if self.sparse:
            return self._sparse_storage(divergence)
        array, modes = self.array, range(len(self.shape))
        cells = BLOCK_BYTES // array.dtype.itemsize
        if checks.is_lazy(array):
            return self._in_blocks(block_shape(self.shape, cells, modes, array.chunks))
        if _is_mapped(array) and array.size > cells:
            return self._in_blocks(
                block_shape(self.shape, cells, sorted(modes, key=lambda m: -abs(array.strides[m])))
            )
        whole = self.block(self._everything)
        excess = whole.workspace(rank) / max(_SMALL_WORKSPACE, array.size // 8)
        if excess <= 1:
            return whole
        longest_first = sorted(modes, key=lambda mode: -self.shape[mode])
        return self._in_blocks(block_shape(self.shape, int(array.size / excess), longest_first))

    def samples(self, divergence: Divergence, mode: int) -> Iterator[Block]:
        """Runs of whole slices along `mode`, in order, each with that mode moved to the front."""
        if self.sparse and (stored := self._stored_cells(divergence)) is not None:
            yield stored.with_first(mode)
            return
        for place in tile(self.shape, block_shape(self.shape, _COPIED_CELLS, [mode])):
            values, weights = (
                a if a is None else np.ascontiguousarray(np.moveaxis(a, mode, 0)) for a in self.read(place)
            )
            yield Dense(values, weights, by_sample=True)

    def dense(self) -> tuple[np.ndarray, np.ndarray]:
        """All the values as one dense array, and where they are observed."""
        values, weights = self.read(self._everything)
        observed = values == values
        if self.stored_only:
            stored = np.zeros(self.shape, bool)
            stored[stored_cells(self.array)[0]] = True
            observed &= stored
        return values, observed if weights is None else observed & (weights > 0)

    def block(self, place: Place) -> Dense:
        """The cells at `place`, as a dense block."""
        return Dense(*self.read(place))

    def read(self, place: Place) -> tuple[np.ndarray, np.ndarray | None]:
        """The values at `place` and their weights, as views where possible."""
        values, mask, weights = (_part(array, place) for array in self._sliceable)
        weights = checks.observation_weights(mask, weights)
        if np.ma.is_masked(values):
            weights = ~values.mask if weights is None else np.where(values.mask, 0, weights)
        values = checks.readable(np.asarray(values))
        return values, None if weights is None else np.broadcast_to(
            checks.readable(np.asarray(weights)), values.shape
        )

    @functools.cached_property
    def _sliceable(self) -> list[Any]:
        return [Densified(a) if checks.is_sparse(a) else a for a in (self.array, self.mask, self.weights)]

    @property
    def _everything(self) -> Place:
        return tuple(slice(0, size) for size in self.shape)

    def _in_blocks(self, block: list[int]) -> Storage:
        places = tile(self.shape, block)
        return self.block(places[0]) if len(places) == 1 else Chunked(self.shape, places, self.block)

    def _sparse_storage(self, divergence: Divergence | None) -> Storage:
        stored = self._stored_cells(divergence)
        if stored is not None:
            return stored
        if math.prod(self.shape) > MOST_DENSE_CELLS:
            cause = "dense cell_weights" if self.weights is not None else repr(divergence)
            raise ValueError(
                f"with {cause}, every one of the sparse data's {math.prod(self.shape):.3g} cells must be visited, "
                f'and the limit is {MOST_DENSE_CELLS:.3g}; use "kl" or "frobenius", or mask="stored" to fit '
                "only the stored cells"
            )
        return self._in_blocks(block_shape(self.shape, _COPIED_CELLS, range(len(self.shape))))

    def _stored_cells(self, divergence: Divergence | None) -> Sparse | None:
        """Sparse data as sparse storage, or None where their zeros have to be visited."""
        return sparse_storage(self.array, self.mask, self.weights, self.stored_only, divergence)


def _is_mapped(array: Any) -> bool:
    """Whether this is a memory map, or a view of one."""
    return isinstance(array, np.memmap) or (isinstance(array, np.ndarray) and _is_mapped(array.base))


def _part(array: Any, place: Place) -> Any:
    if array is None:
        return None
    return array[
        tuple(span if size > 1 else slice(0, 1) for span, size in zip(place, array.shape, strict=True))
    ]
