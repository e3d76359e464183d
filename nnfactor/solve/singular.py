"""NNDSVD (Boutsidis and Gallopoulos 2008) at any order, from products with the data alone."""

import math

import numpy as np
from scipy.linalg import lapack

from nnfactor.data.factor import Factor
from nnfactor.data.prepared import Data
from nnfactor.kernels.arithmetic import times
from nnfactor.kernels.factors import row_dots

_POWER_STEPS = 3


def from_singular_vectors(data: Data, rank: int, dust: float, rng: np.random.Generator) -> list[np.ndarray]:
    """(rank, size) factors whose zeros are filled at random, with about `dust` of their component's mean.

    Each leading singular vector of one unfolding is completed to a signed rank-one term, and the largest
    nonnegative part of that term is kept. Components beyond the unfolding's rank are left empty.
    """
    lead = data.shape.index(min(data.shape, key=lambda size: (size < rank, abs(size - rank))))
    values, vectors = _leading_vectors(data, lead, rank, rng)
    arrays = _completed(data, lead, vectors, rng)
    positive = np.array([row_dots(array, np.maximum(array, 0)) for array in arrays])
    signs = np.where(positive >= 0.5, 1, -1)
    # An odd number of negative parts would be a negative term, so the closest call goes the other way.
    signs[np.abs(positive - 0.5).argmin(axis=0), np.arange(len(values))] *= math.prod(signs)
    for array, sizes in zip(arrays, signs * values ** (1 / len(arrays)), strict=True):
        array *= sizes.astype(data.dtype)[:, None]
        np.maximum(array, 0, out=array)
        specks = times(rng.random(array.shape), row_dots(array) * (2 * dust / array.shape[1]), array.dtype)
        np.maximum(array, specks, out=array)
    empty = rank - len(values)
    return [np.pad(array, ((0, empty), (0, 0))) for array in arrays] if empty else arrays


def _completed(data: Data, lead: int, vectors: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """The unit vectors of the other modes that go best with those of `lead`, by power iteration."""
    shapes, matrix = [(len(vectors), size) for size in data.shape], len(data.shape) == 2
    arrays = [
        np.zeros(shape, data.dtype) if matrix else rng.random(shape).astype(data.dtype) for shape in shapes
    ]
    arrays[lead] = np.ascontiguousarray(vectors, data.dtype)
    for _ in range(1 if matrix else _POWER_STEPS):
        for mode in (mode for mode in range(len(arrays)) if mode != lead):
            product = data.products([Factor(array) for array in arrays], mode).numerator
            lengths = np.sqrt(np.maximum(row_dots(product, product), 1e-300))
            arrays[mode] = np.divide(product, lengths[:, None], out=product, casting="same_kind")
    # A tensor's storage remembers the factors of its last pass, so those must not be changed.
    return arrays if matrix else [array.copy() for array in arrays]


def _leading_vectors(
    data: Data, mode: int, rank: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `rank` singular values and vectors of an unfolding, by subspace iteration."""
    size, width = data.shape[mode], rank + 6
    whole = size <= 2 * width  # Then the exact answer costs less.
    product = np.eye(size) if whole else rng.standard_normal((width, size))
    for _ in range(1 if whole else _POWER_STEPS):
        basis = product if whole else _orthonormal(product)
        product = data.gram_times(mode, basis).astype(np.float64, copy=False)
    squares, rotation, _ = lapack.dsyevd(basis @ product.T, lower=True)
    count = int(np.count_nonzero(squares > 100 * float(np.finfo(data.dtype).eps) * squares[-1]))
    kept = slice(-1, -1 - min(count, rank), -1)
    return np.sqrt(squares[kept]), rotation[:, kept].T @ basis


def _orthonormal(rows: np.ndarray) -> np.ndarray:
    """Rows that span the same space, in their place. NumPy's QR takes three times as long, small or large."""
    reflectors, weights, *_ = lapack.dgeqrf(rows.T, overwrite_a=True)
    return lapack.dorgqr(reflectors, weights, overwrite_a=True)[0].T
