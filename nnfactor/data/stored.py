"""The stored cells of a sparse array: as one index array for each mode, or sorted along one mode."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

Coordinates = tuple[np.ndarray, ...]


class Cells(NamedTuple):
    """Stored cells without duplicates, sorted along one mode. The arguments of a `Pattern`, and values."""

    starts: np.ndarray
    others: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None = None


def picked(coordinates: Sequence[np.ndarray], chosen: np.ndarray) -> Coordinates:
    return tuple(indices[chosen] for indices in coordinates)


def joined(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Coordinates:
    return tuple(np.concatenate(pair) for pair in zip(first, second, strict=True))


def cell_numbers(coordinates: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Each cell's place in C order. Where that would pass 64 bits, numbers that only keep the order."""
    numbers, bound = np.zeros(len(coordinates[0]), np.int64), 1
    for indices, size in zip(coordinates, shape, strict=True):
        if bound * size >= 2**63:
            numbers, bound = np.unique(numbers, return_inverse=True)[1], len(numbers)
        numbers, bound = numbers * size + indices.astype(np.int64), bound * size
    return numbers


def sorted_cells(
    shape: tuple[int, ...], coordinates: Any, values: np.ndarray, weights: np.ndarray | None, mode: int
) -> Cells:
    count, index = len(values), np.int32 if max(sum(shape), len(values)) < 2**31 else np.int64
    # SciPy's change from rows to columns is a counting sort, where argsort would take n log n.
    places = (
        np.arange(count, dtype=index),
        coordinates[mode].astype(index, copy=False),
        np.array([0, count], index),
    )
    ordered = scipy.sparse.csr_array(places, (1, shape[mode])).tocsc()
    order, others, offset = ordered.data, np.empty((len(shape) - 1, count), index), 0
    for row, other in zip(others, (m for m in range(len(shape)) if m != mode), strict=True):
        row[:] = coordinates[other].take(order)
        row += offset
        offset += shape[other]
    return Cells(ordered.indptr, others, values.take(order), None if weights is None else weights.take(order))
