"""The plain arithmetic between a sweep's larger kernels. Done in NumPy, it would break up a recording."""

import numpy as np
from numpy.typing import DTypeLike

from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for


def times(left: np.ndarray, right: np.ndarray | float, dtype: DTypeLike = np.float64) -> np.ndarray:
    """left * right, for a C-ordered array and another like it, a number, or a number for each row."""
    out = np.empty(left.shape, dtype)
    _times(1, left.ravel(), np.asarray(right).ravel(), out.ravel())
    return out


def cast(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    return array if array.dtype == dtype else times(array, 1.0, dtype)


@Kernel
def _times(worker: int, workers: int, left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    if len(right) == len(out):
        for i in range(len(out)):
            out[i] = left[i] * right[i]
        return
    width = len(out) // len(right)
    for k in range(len(right)):
        lefts, products, every = left[k * width :], out[k * width :], right[k]
        for i in range(width):
            products[i] = lefts[i] * every


def plus(left: np.ndarray, right: np.ndarray, weight: float = 1.0) -> np.ndarray:
    """left + weight * right, for a C-ordered matrix and another like it or a column."""
    out = np.empty_like(left)
    _plus(workers_for(8 * out.size), left, right, weight, out)
    return out


@Kernel
def _plus(
    worker: int, workers: int, left: np.ndarray, right: np.ndarray, weight: float, out: np.ndarray
) -> None:
    factor = out.dtype.type(weight)
    for k in share(worker, workers, len(out)):
        lefts, rights, sums, every = left[k], right[k], out[k], right[k, 0]
        for i in range(len(sums)):
            sums[i] = lefts[i] + factor * (rights[i] if len(rights) > 1 else every)


def add_up(parts: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """The sum over the first axis of a C-ordered array, taken in `dtype`."""
    if len(parts) == 1:
        return parts[0]
    out = np.empty(parts.shape[1:], dtype)
    _add_up(workers_for(4 * parts.size), parts.reshape(len(parts), -1), out.ravel())
    return out


@Kernel
def _add_up(worker: int, workers: int, parts: np.ndarray, out: np.ndarray) -> None:
    mine = share(worker, workers, len(out))
    sums = out[mine.start : mine.stop]
    for part in range(len(parts)):
        terms = parts[part, mine.start :]
        for i in range(len(sums)):
            sums[i] = sums[i] + terms[i] if part else terms[i]


def total(*weighted: tuple[float, np.ndarray], start: float = 0.0) -> np.ndarray:
    """`start` plus each weight times the sum of its C-ordered float64 array, as an array without axes."""
    out = np.array([start])
    for weight, terms in weighted:
        before, out = out, np.empty(1)
        _total(1, before, weight, terms.ravel(), out)
    return out.reshape(())


@Kernel
def _total(
    worker: int, workers: int, before: np.ndarray, weight: float, terms: np.ndarray, out: np.ndarray
) -> None:
    found = 0.0
    for i in range(len(terms)):
        found = add_in_any_order(found, terms[i])
    out[0] = before[0] + weight * found


@helper
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """In float64, for other kernels to call."""
    found = 0.0
    for i in range(len(left)):
        found = add_in_any_order(found, np.float64(left[i]) * np.float64(right[i]))
    return found
