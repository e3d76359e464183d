"""Lengthens the part of a multiplicative step that moves weight between components."""

import numpy as np

from nnfactor.kernels.arithmetic import dot
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for
from nnfactor.plugin import power

_BLOCK = 1024
# A gain of up to 0.4 over the second eigenvalue halves the sweeps on images; at 0.6 it oscillates.
_STABLE, _MOST_GAIN = 0.4, 4.0
_POWER_STEPS = 16


def safe_gain(gram: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How much longer a step between components may be than one in their common scale, as an array of one.

    The update's curvature is 1 along the scale. Where components overlap, as in images, it is far less in
    every other direction, and the plain update crawls there. This finds the largest for a mean slice, from
    the other modes' Gram matrix and this mode's column sums.
    """
    gain = np.empty(1)
    _safe_gain(1, gram, sizes, np.empty((3, len(sizes))), gain)
    return gain


@Kernel
def _safe_gain(
    worker: int, workers: int, gram: np.ndarray, sizes: np.ndarray, scratch: np.ndarray, gain: np.ndarray
) -> None:
    """Power iteration on diag(sizes / pulls) @ gram, less its leading eigenvector, which is `sizes`."""
    rank, pulls, now, then = len(sizes), scratch[0], scratch[1], scratch[2]
    whole, second = 0.0, 1.0
    for k in range(rank):
        pulls[k] = dot(gram[k], sizes)
        whole += pulls[k] * sizes[k]
        now[k] = np.sqrt(sizes[k] / pulls[k]) * ((k * 0.618034) % 1 - 0.5)
    for _ in range(_POWER_STEPS):
        along, square = dot(pulls, now) / whole, 0.0
        for k in range(rank):
            rest = dot(gram[k], now) - along * pulls[k]
            then[k] = rest * sizes[k] / pulls[k]
            square += rest * then[k]
        second = np.sqrt(square)
        for k in range(rank):
            now[k] = then[k] / second
    gain[0] = _STABLE / max(second, _STABLE / _MOST_GAIN) if second < _STABLE else 1.0


def sharpened(
    factor: np.ndarray, numerator: np.ndarray, denominator: np.ndarray, gain: np.ndarray, fixed: int
) -> np.ndarray:
    """A numerator whose ratios stray gain[0] times as far, in the logarithm, from their slice's mean ratio.

    That mean stays as it is, and so do the update's fixed points. The denominator may be (rank, 1).
    """
    out, workers = np.empty_like(numerator), workers_for(32 * factor.size)
    scratch = np.empty((workers, 3, _BLOCK), factor.dtype)
    _sharpen(workers, factor, numerator, denominator, gain, fixed, scratch, out)
    return out


@Kernel
def _sharpen(
    worker: int,
    workers: int,
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    gain: np.ndarray,
    fixed: int,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    (rank, size), real, constant = factor.shape, factor.dtype.type, denominator.shape[1] == 1
    zero, half, one, two, extra = real(0), real(0.5), real(1), real(2), real(gain[0] - 1)
    total_up, total_down, total_new = scratch[worker, 0], scratch[worker, 1], scratch[worker, 2]
    mine = share(worker, workers, size)
    for k in range(fixed if extra > 0 else rank):
        ups, new = numerator[k, mine.start : mine.stop], out[k, mine.start :]
        for i in range(len(ups)):
            new[i] = ups[i]
    for start in range(mine.start, mine.stop if extra > 0 else 0, _BLOCK):
        count = min(_BLOCK, mine.stop - start)
        scratch[worker, :, :count] = 0
        for k in range(fixed, rank):
            values, ups = factor[k, start:], numerator[k, start:]
            downs, every = denominator[k, start:], denominator[k, 0]
            for i in range(count):
                total_up[i] += values[i] * ups[i]
                total_down[i] += values[i] * (every if constant else downs[i])
        for k in range(fixed, rank):
            values, ups = factor[k, start:], numerator[k, start:]
            downs, every = denominator[k, start:], denominator[k, 0]
            new = out[k, start:]
            for i in range(count):
                stray = ups[i] / (every if constant else downs[i]) * (total_down[i] / total_up[i])
                new[i] = ups[i] * power(min(max(stray, half), two) if stray == stray else one, extra)
                total_new[i] += values[i] * new[i]
        for k in range(fixed, rank):
            new = out[k, start:]
            for i in range(count):
                new[i] *= total_up[i] / total_new[i] if total_new[i] > zero else one
