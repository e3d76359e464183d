"""The last two passes over a (rank, size) factor: its exact zeros, and its form for the user."""

import numpy as np

from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for
from nnfactor.kernels.update import Bounds

SPECK = 1e-7
"""A share of a component that is not worth keeping."""
_SPAN = 256


def without_specks(factor: np.ndarray, sums: np.ndarray, bounds: Bounds) -> tuple[np.ndarray, np.ndarray]:
    """The factor with zeros for the entries that only the floor held up, and its new sums."""
    out, (sizes, floors, _, fixed, least_size) = (np.empty_like(factor), np.empty(len(factor))), bounds
    _without_specks(workers_for(16 * factor.size), factor, sums, sizes, floors, fixed, least_size, *out)
    return out


@Kernel
def _without_specks(
    worker: int,
    workers: int,
    factor: np.ndarray,
    sums: np.ndarray,
    sizes: np.ndarray,
    floors: np.ndarray,
    fixed: int,
    least_size: float,
    out: np.ndarray,
    new_sums: np.ndarray,
) -> None:
    for k in share(worker, workers, len(factor)):
        old, new, scale, total = factor[k], out[k], 4 / max(sizes[k], least_size), 0.0
        # A whole component at the floor keeps its shape, which the penalties have seen.
        speck = SPECK * sums[k] / len(old) if k >= fixed else 0.0
        for i in range(len(old)):
            new[i] = old[i] if old[i] > min(scale * floors[i], speck) else 0
        # In the loop above, the order of this sum would depend on how near the two arrays lie.
        for i in range(len(new)):
            total = add_in_any_order(total, np.float64(new[i]))
        new_sums[k] = total


def exported(
    factor: np.ndarray, sums: np.ndarray, units: np.ndarray, order: np.ndarray, first: int, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """The components in `order` and in their `units`, as columns, and a weight for each.

    Those from `first` on sum to one, and their weights make up for that. An empty one becomes flat.
    """
    out, weights = np.empty(factor.shape[::-1], dtype), np.empty(len(factor))
    _exported(workers_for(32 * factor.size), factor, sums, units, order, first, out, weights)
    return out, weights


@Kernel
def _exported(
    worker: int,
    workers: int,
    factor: np.ndarray,
    sums: np.ndarray,
    units: np.ndarray,
    order: np.ndarray,
    first: int,
    out: np.ndarray,
    weights: np.ndarray,
) -> None:
    mine = share(worker, workers, len(out))
    for column in share(worker, workers, len(order)):
        k = order[column]
        weights[column] = units[k] * sums[k] if k >= first else 1.0
    for start in range(mine.start, mine.stop, _SPAN):
        rows = out[start : min(start + _SPAN, mine.stop)]
        for column, k in enumerate(order):
            values, unit = factor[k, start:], units[k] if k < first else 1 / sums[k]
            for i in range(len(rows)):
                rows[i, column] = values[i] * unit if k < first or sums[k] > 0 else 1 / len(out)
