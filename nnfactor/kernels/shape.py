"""The chain rule that turns a penalty's terms on normalised columns into terms on the factor."""

import numpy as np

from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for


def chain_rule(
    shapes: np.ndarray, numerator: np.ndarray, denominator: np.ndarray, slopes: np.ndarray, rms: bool
) -> np.ndarray:
    """The numerator and denominator, stacked, of slopes * f(shapes), for (rank, size) arrays.

    `shapes` are the factor's components over their root mean squares, or over their means.
    """
    out = np.empty((2, *shapes.shape), shapes.dtype)
    out[0], out[1] = numerator, denominator
    # Past this, a penalty drowns the loss just as well, and its terms stay finite.
    slopes = np.minimum(slopes, np.finfo(shapes.dtype).max ** 0.6).astype(shapes.dtype)
    _chain_rule(workers_for(32 * shapes.size), shapes, slopes, rms, out)
    return out


@Kernel
def _chain_rule(
    worker: int, workers: int, shapes: np.ndarray, slopes: np.ndarray, rms: bool, terms: np.ndarray
) -> None:
    real = shapes.dtype.type
    for k in share(worker, workers, len(shapes)):
        shape, numerator, denominator, slope, total = shapes[k], terms[0, k], terms[1, k], slopes[k], 0.0
        for i in range(len(shape)):
            total = add_in_any_order(total, np.float64(shape[i] * (denominator[i] - numerator[i])))
        gain, cost = real(max(total, 0) / len(shape)), real(max(-total, 0) / len(shape))
        for i in range(len(shape)):
            along = shape[i] if rms else real(1)
            numerator[i] = slope * (numerator[i] + along * gain)
            denominator[i] = slope * (denominator[i] + along * cost)
