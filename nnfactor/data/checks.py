"""Checks on the arrays that a user passes: the data, and the mask and weights that go with them."""

import mmap
from typing import Any

import numpy as np

from nnfactor.data.names import is_instance


def is_sparse(array: Any) -> bool:
    """Whether this is a SciPy or pydata/sparse array."""
    if array is None or isinstance(array, np.ndarray):
        return False
    classes = (("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix"), ("sparse", "SparseArray"))
    return any(is_instance(array, *name) for name in classes)


def is_dask(array: Any) -> bool:
    return is_instance(array, "dask.array", "Array")


def has_sparse_chunks(array: Any) -> bool:
    return is_dask(array) and is_sparse(array._meta)


def is_lazy(array: Any) -> bool:
    """Whether this is read by slicing, as Zarr arrays, HDF5 datasets and Dask arrays are."""
    return hasattr(array, "chunks") and isinstance(getattr(array, "dtype", None), np.dtype)


def is_mapped(array: Any) -> bool:
    """Whether this is a memory map, or a view of one."""
    if isinstance(array, np.ndarray):
        return is_mapped(array.base)
    return isinstance(array.obj if isinstance(array, memoryview) else array, mmap.mmap)


def as_array(array: Any, name: str) -> Any:
    """Real numbers as a NumPy array. Masked, sparse and lazy arrays stay as they are."""
    if is_dask(array) and np.isnan(array.shape).any():
        raise ValueError(
            f"{name} is a Dask array with unknown chunk sizes (shape {array.shape}); "
            "call its compute_chunk_sizes() first"
        )
    if not (isinstance(array, np.ndarray) or is_sparse(array) or is_lazy(array)):
        try:
            array = np.asarray(array)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if isinstance(array, np.matrix):
        array = np.asarray(array)
    if array.dtype.kind == "O" and isinstance(array, np.ndarray):
        array = _from_objects(array, name)
    if array.dtype.kind == "c":
        raise TypeError(
            f"{name} holds complex numbers; pass their magnitude abs(x) or their power abs(x) ** 2"
        )
    if array.dtype.kind not in "biuf":
        found = "text" if array.dtype.kind in "UST" else f"values of type {array.dtype}"
        raise TypeError(f"{name} must hold real numbers, but holds {found}")
    return array


def _from_objects(array: np.ndarray, name: str) -> np.ndarray:
    for value in array.flat:
        if isinstance(value, str | bytes):
            raise TypeError(f"{name} must hold real numbers, but holds text such as {value!r}")
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None


def check_shape(shape: tuple[int, ...], name: str) -> None:
    """Raise unless this is the shape of something to factorize."""
    if len(shape) < 2:
        raise ValueError(
            f"{name} must have at least 2 modes, but has {len(shape)} (shape {shape}); "
            "for a single sample x, pass x[None]"
        )
    if 0 in shape:
        raise ValueError(f"{name} is empty: mode {shape.index(0)} of its shape {shape} has length 0")


def working_dtype(stored: np.dtype) -> np.dtype:
    """The precision in which data stored as `stored` are fitted."""
    return np.dtype(np.float32 if stored.kind == "f" and stored.itemsize <= 4 else np.float64)


def is_readable(dtype: np.dtype) -> bool:
    """Whether the kernels read this type as it is stored."""
    return dtype.isnative and dtype.char not in "eg"


def readable(array: np.ndarray) -> np.ndarray:
    """`array` itself if the kernels can read it, and else a converted copy."""
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if is_readable(array.dtype) and array.flags.aligned:
        return array
    return array.astype(working_dtype(array.dtype))


def companion(array: Any, name: str, shape: tuple[int, ...]) -> Any:
    """A mask or weights, checked to have the data's shape, or length 1 along some modes."""
    if array is None:
        return None
    array = as_array(array, name)
    may_repeat = not is_sparse(array)
    if len(array.shape) != len(shape) or any(
        n != m and not (n == 1 and may_repeat) for n, m in zip(array.shape, shape, strict=True)
    ):
        raise ValueError(f"{name} has shape {array.shape}, but the data have shape {shape}")
    return array


def observed(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Where a cell is neither NaN nor without weight."""
    return values == values if weights is None else (values == values) & (weights > 0)


def observation_weights(mask: np.ndarray | None, weights: np.ndarray | None) -> np.ndarray | None:
    """Check the values of a mask and of cell weights, and combine them."""
    mask = None if mask is None else np.ma.filled(mask, False)
    if mask is not None and mask.dtype.kind != "b":
        if not np.isin(mask, (0, 1)).all():
            raise ValueError(
                "mask must hold only True (observed) and False; for other weights use cell_weights"
            )
        mask = mask != 0
    if weights is None:
        return mask
    weights = np.ma.filled(weights, 0)
    if mask is not None:
        weights = np.where(mask, weights, 0)
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError(
            f"cell_weights must be finite and nonnegative, but run from {weights.min()} to {weights.max()}"
        )
    return weights
