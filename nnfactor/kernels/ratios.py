"""The ratio of a multiplicative step under raw penalties, whose terms come in float64 and at any size."""

import numpy as np

from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for


def quotient(numerator: np.ndarray, denominator: np.ndarray, dtype: np.dtype) -> np.ndarray:
    out = np.empty(numerator.shape, dtype)
    _quotient(workers_for(16 * out.size), numerator, denominator, out)
    return out


@Kernel
def _quotient(worker: int, workers: int, ups: np.ndarray, downs: np.ndarray, out: np.ndarray) -> None:
    for k in share(worker, workers, len(out)):
        for i in range(out.shape[1]):
            out[k, i] = ups[k, i] / downs[k, i]


def quadratic_root(
    up0: np.ndarray, up1: np.ndarray, down1: np.ndarray, down2: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """The R that solves down2 R^2 + (down1 - up1) R = up0, for the terms of each degree.

    Where there is none, the root of the terms' ratio.
    """
    out = np.empty(up0.shape, dtype)
    _quadratic_root(workers_for(64 * out.size), up0, up1, down1, down2, out)
    return out


@Kernel
def _quadratic_root(
    worker: int,
    workers: int,
    up0: np.ndarray,
    up1: np.ndarray,
    down1: np.ndarray,
    down2: np.ndarray,
    out: np.ndarray,
) -> None:
    for k in share(worker, workers, len(out)):
        for i in range(out.shape[1]):
            ups, downs = abs(up0[k, i] + up1[k, i]), down1[k, i] + down2[k, i]
            unit = 1 / (ups + downs)  # So that no square overflows.
            p, q, c = down2[k, i] * unit, (down1[k, i] - up1[k, i]) * unit, up0[k, i] * unit
            root = np.sqrt(q * q + 4 * p * c)
            # Of the two forms, the one that does not cancel.
            above, below = 2 * c if q > 0 else root - q, q + root if q > 0 else 2 * p
            out[k, i] = above / below if below > 0 else np.sqrt(ups / downs)
