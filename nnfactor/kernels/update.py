"""The multiplicative update and the leap beyond it, on (rank, size) factors, so that loops run along the mode."""

from typing import NamedTuple

import numpy as np

from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for
from nnfactor.plugin import power

# No entry moves by more than this factor in one multiplicative step, or by more than 4 in one leap.
_LARGEST_STEP = 1e12
_LARGEST_LEAP = 4.0


class Bounds(NamedTuple):
    """Entry (k, i) stays from floor * limit to ceiling * limit, where limit = of_component[k] * of_entry[i].

    An entry that is outside already need not come in, which keeps the descent. The first `fixed`
    components do not move at all.
    """

    of_component: np.ndarray
    of_entry: np.ndarray
    floor: float
    ceiling: float
    fixed: int


@helper(forceinline=True)
def _bounded(new: float, old: float, floor: float, ceiling: float) -> float:
    return min(max(new, min(old, floor)), max(old, ceiling))


def multiplicative_step(
    factor: np.ndarray, numerator: np.ndarray, denominator: np.ndarray, exponent: float, bounds: Bounds
) -> np.ndarray:
    """factor * (numerator / denominator) ^ exponent. The denominator may be (rank, 1)."""
    out, real = np.empty_like(factor), factor.dtype.type
    limits = np.array([exponent, bounds.floor, bounds.ceiling, _LARGEST_STEP, 1 / _LARGEST_STEP, 0, 1], real)
    arguments = (numerator, denominator, bounds.of_component, bounds.of_entry, limits, bounds.fixed)
    _multiplicative_step(workers_for(32 * factor.size), factor, *arguments, out)
    return out


@Kernel
def _multiplicative_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    of_component: np.ndarray,
    of_entry: np.ndarray,
    limits: np.ndarray,
    fixed: int,
    out: np.ndarray,
) -> None:
    exponent, floor, ceiling, most, least, zero, one = (
        limits[0],
        limits[1],
        limits[2],
        limits[3],
        limits[4],
        limits[5],
        limits[6],
    )
    constant = denominator.shape[1] == 1
    for k in share(worker, workers, len(factor)):
        old, new, ups, downs = factor[k], out[k], numerator[k], denominator[k]
        floors, ceilings, down_all = floor * of_component[k], ceiling * of_component[k], downs[0]
        for i in range(len(old)):
            # A negative numerator, as least squares on negative cells may give, belongs below the line.
            up, down = max(ups[i], zero), (down_all if constant else downs[i]) - min(ups[i], zero)
            ratio = one if up == down or k < fixed else up / max(down, zero)
            new[i] = min(max(ratio, least), most) if ratio == ratio else one
        if exponent == 0.5:
            for i in range(len(old)):
                new[i] = np.sqrt(new[i])
        elif exponent != 1:
            for i in range(len(old)):
                new[i] = power(new[i], exponent)
        for i in range(len(old)):
            new[i] = _bounded(old[i] * new[i], old[i], floors * of_entry[i], ceilings * of_entry[i])


def leap(new: np.ndarray, old: np.ndarray, momentum: float, geometric: bool, bounds: Bounds) -> np.ndarray:
    """Carry on past `new` in the direction from `old`: in the logarithm if `geometric`, else in a line."""
    out, real = np.empty_like(new), new.dtype.type
    limits = np.array([momentum, bounds.floor, bounds.ceiling, _LARGEST_LEAP, 1 / _LARGEST_LEAP], real)
    _leap(workers_for(32 * new.size), new, old, geometric, bounds.of_component, bounds.of_entry, limits, out)
    return out


@Kernel
def _leap(
    worker: int,
    workers: int,
    new: np.ndarray,
    old: np.ndarray,
    geometric: bool,
    of_component: np.ndarray,
    of_entry: np.ndarray,
    limits: np.ndarray,
    out: np.ndarray,
) -> None:
    momentum, floor, ceiling, most, least = limits[0], limits[1], limits[2], limits[3], limits[4]
    for k in share(worker, workers, len(new)):
        now, before, ahead = new[k], old[k], out[k]
        floors, ceilings = floor * of_component[k], ceiling * of_component[k]
        for i in range(len(now)):
            if geometric:
                moved = now[i] * power(min(max(now[i] / before[i], least), most), momentum)
            else:
                moved = now[i] + momentum * (now[i] - before[i])
            ahead[i] = _bounded(
                now[i] if now[i] == before[i] else moved, now[i], floors * of_entry[i], ceilings * of_entry[i]
            )
