"""Reads a user's sparse arrays, in any format, as coordinates and values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from nnfactor._extras import require
from nnfactor.data import checks
from nnfactor.data.sparse import Sparse, stays_sparse
from nnfactor.data.stored import Cells, Coordinates, cell_numbers, joined, picked
from nnfactor.data.tiling import Place, chunks_in, everything, shape_of, within
from nnfactor.plugin import Divergence


def sparse_storage(
    array: Any, mask: Any, weights: Any, stored_only: bool, divergence: Divergence | None
) -> Sparse | None:
    """The storage of sparse data, or None if their zeros cannot be summed from the factors alone.

    A sparse mask, or sparse weights, leave only the cells that they store observed.
    """
    shape = tuple(int(size) for size in array.shape)
    limits = [each for each in (mask, weights) if checks.is_sparse(each)]
    if not (stored_only or limits or (stays_sparse(divergence) and weights is None)):
        return None
    if mask is None and weights is None and (rows := _canonical_rows(array)) is not None:
        return Sparse(
            shape,
            Cells(rows.indptr, np.ascontiguousarray(rows.indices)[None], _readable(rows.data)),
            stored_only,
        )
    coordinates, values = stored_cells(array)
    if limits and not stored_only:
        coordinates = stored_cells(limits[0])[0]
        values, stored_only = values_at(array, coordinates), True
    elif mask is not None:
        return _with_holes(shape, coordinates, values, checks.observation_weights(loaded(mask), None))
    mask, weights = (
        None if each is None else values_at(each, coordinates, shape) for each in (mask, weights)
    )
    weights = checks.observation_weights(mask, weights)
    return Sparse.from_coordinates(
        shape, coordinates, values, None if weights is None else _readable(weights), stored_only
    )


def stored_cells(array: Any) -> tuple[Coordinates, np.ndarray]:
    """The coordinates and values of a sparse array, in C order, with duplicates added up."""
    if scipy.sparse.issparse(array):
        array = array.tocoo()
    else:
        if array.fill_value != 0:
            raise ValueError(
                f"a sparse array's fill_value must be 0, not {array.fill_value}; "
                'to treat the cells that it does not store as missing, use 0 and mask="stored"'
            )
        array = array.asformat("coo")
    coordinates, values = tuple(array.coords), _readable(array.data)
    for indices, size in zip(coordinates, array.shape, strict=True):
        _check_indices(indices, size)
    numbers = cell_numbers(coordinates, array.shape)
    if (numbers[1:] > numbers[:-1]).all():
        return coordinates, values
    order = np.argsort(numbers, kind="stable")
    firsts = np.flatnonzero(np.diff(numbers[order], prepend=-1))
    combine = np.maximum if array.dtype.kind == "b" else np.add
    totals = combine.reduceat(values[order], firsts, dtype=checks.working_dtype(values.dtype))
    return picked(coordinates, order[firsts]), totals


def values_at(array: Any, coordinates: Coordinates, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """The cells of a sparse array, or of a dense one that broadcasts to `shape`, at `coordinates`."""
    if not checks.is_sparse(array):
        return np.broadcast_to(np.ma.filled(loaded(array), 0), shape or array.shape)[coordinates]
    stored, values = stored_cells(array)
    numbers = cell_numbers(joined(stored, coordinates), array.shape)
    have, want = np.append(numbers[: len(values)], np.iinfo(np.int64).max), numbers[len(values) :]
    places = np.searchsorted(have, want)
    return np.where(have[places] == want, np.append(values, values.dtype.type(0))[places], 0)


def loaded(array: Any) -> Any:
    """A lazy array's values, and any other array as it is."""
    if not checks.is_dask(array):
        return array[...] if checks.is_lazy(array) else array
    if not checks.has_sparse_chunks(array):
        return array.compute()
    indices, places = zip(*chunks_in(array.chunks), strict=True)
    chunks = array.to_delayed()
    computed = require("dask", "dask").compute(*(chunks[index] for index in indices))
    return assembled(everything(array.shape), places, *computed)


def assembled(place: Place, places: Sequence[Place], *chunks: Any) -> Any:
    """The cells at `place`, as one sparse array, from the chunks that lie at `places`."""
    found = [stored_cells(c if checks.is_sparse(c) else scipy.sparse.coo_array(c)) for c in chunks]
    shifted = (
        [i.astype(np.int64) + span.start for i, span in zip(coordinates, own, strict=True)]
        for (coordinates, _), own in zip(found, places, strict=True)
    )
    coordinates = [np.concatenate(indices) for indices in zip(*shifted, strict=True)]
    return _inside(place, coordinates, np.concatenate([values for _, values in found]))


def sliceable(array: Any) -> Any:
    """An array that can be indexed with a place, which not every sparse format can."""
    return _SparseSlices(array) if checks.is_sparse(array) else array


def dense_part(array: Any, place: Place) -> Any:
    """The cells of a `sliceable` array at `place`, as a NumPy array or a masked one."""
    if array is None:
        return None
    part = loaded(array[within(array, place)])
    return part.toarray() if scipy.sparse.issparse(part) else part


class _SparseSlices:
    def __init__(self, array: Any) -> None:
        self.shape = array.shape
        self._coordinates, self._values = stored_cells(array)

    def __getitem__(self, place: Place) -> Any:
        first = self._coordinates[0]
        # Bounds of the indices' own type, or every search would convert all of them.
        ends = np.array([place[0].start, place[0].stop - 1], first.dtype)
        rows = slice(first.searchsorted(ends[0]), first.searchsorted(ends[1], "right"))
        return _inside(place, [indices[rows] for indices in self._coordinates], self._values[rows])


def _inside(place: Place, coordinates: Sequence[np.ndarray], values: np.ndarray) -> Any:
    """Those of the cells that lie in `place`, as a sparse array of its shape."""
    shape = shape_of(place)
    local = [i.astype(np.int64) - span.start for i, span in zip(coordinates, place, strict=True)]
    inside = np.logical_and.reduce([(i >= 0) & (i < size) for i, size in zip(local, shape, strict=True)])
    return scipy.sparse.coo_array((values[inside], picked(local, inside)), shape)


def _canonical_rows(array: Any) -> Any:
    """A SciPy matrix by rows, with no copy if it is so already; None if it has duplicates or is unsorted."""
    if not scipy.sparse.issparse(array) or array.format not in ("csr", "csc"):
        return None
    _check_indices(array.indices, array.shape[array.format == "csr"])
    return array.tocsr() if array.has_canonical_format else None


def _check_indices(indices: np.ndarray, size: int) -> None:
    if indices.size and not (indices.min() >= 0 and indices.max() < size):
        raise ValueError(f"the sparse array is damaged: it has an index outside a mode of length {size}")


def _readable(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(checks.readable(values))


def _with_holes(shape: tuple[int, ...], coordinates: Coordinates, values: np.ndarray, mask: Any) -> Sparse:
    """Sparse data under a dense mask: each hidden cell is stored, as NaN."""
    hidden, kept = np.nonzero(np.broadcast_to(~mask, shape)), values_at(mask, coordinates, shape)
    merged, holes = joined(picked(coordinates, kept), hidden), np.full(len(hidden[0]), np.nan)
    values = np.concatenate((values[kept], holes), dtype=checks.working_dtype(values.dtype))
    return Sparse.from_coordinates(shape, merged, values, None, stored_only=False)
