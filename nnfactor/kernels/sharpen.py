"""Lengthens the part of a multiplicative step that moves weight between components."""

import numpy as np

from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for
from nnfactor.plugin import power

_BLOCK = 1024


def sharpened(
    factor: np.ndarray, numerator: np.ndarray, denominator: np.ndarray, gain: float, fixed: int
) -> np.ndarray:
    """A numerator whose ratios stray `gain` times as far, in the logarithm, from their slice's mean ratio.

    That mean stays as it is, and so do the update's fixed points. The denominator may be (rank, 1).
    """
    out, workers = np.empty_like(numerator), workers_for(32 * factor.size)
    out[:fixed] = numerator[:fixed]
    scratch = np.empty((workers, 3, _BLOCK), factor.dtype)
    _sharpen(workers, factor[fixed:], numerator[fixed:], denominator[fixed:], gain, scratch, out[fixed:])
    return out


@Kernel
def _sharpen(
    worker: int,
    workers: int,
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    gain: float,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    (rank, size), real, constant = factor.shape, factor.dtype.type, denominator.shape[1] == 1
    zero, half, one, two, extra = real(0), real(0.5), real(1), real(2), real(gain - 1)
    total_up, total_down, total_new = scratch[worker, 0], scratch[worker, 1], scratch[worker, 2]
    mine = share(worker, workers, size)
    for start in range(mine.start, mine.stop, _BLOCK):
        count = min(_BLOCK, mine.stop - start)
        scratch[worker, :, :count] = 0
        for k in range(rank):
            values, ups = factor[k, start:], numerator[k, start:]
            downs, every = denominator[k, start:], denominator[k, 0]
            for i in range(count):
                total_up[i] += values[i] * ups[i]
                total_down[i] += values[i] * (every if constant else downs[i])
        for k in range(rank):
            values, ups = factor[k, start:], numerator[k, start:]
            downs, every = denominator[k, start:], denominator[k, 0]
            new = out[k, start:]
            for i in range(count):
                stray = ups[i] / (every if constant else downs[i]) * (total_down[i] / total_up[i])
                new[i] = ups[i] * power(min(max(stray, half), two) if stray == stray else one, extra)
                total_new[i] += values[i] * new[i]
        for k in range(rank):
            new = out[k, start:]
            for i in range(count):
                new[i] *= total_up[i] / total_new[i] if total_new[i] > zero else one
