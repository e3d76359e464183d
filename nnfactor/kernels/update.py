"""The multiplicative update and the leap beyond it. Factors are (rank, size), so loops run along the mode."""

from typing import NamedTuple

import numpy as np

from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for
from nnfactor.plugin import power

# No entry moves by more than these factors at once.
LARGEST_STEP = 1e12
LARGEST_LEAP = 4.0


class Bounds(NamedTuple):
    """Entry (k, i) stays from floors[i] to ceilings[i], over the greater of sizes[k] and `least_size`.

    An entry that is outside already need not come in, which keeps the descent. The first `fixed`
    components do not move at all.
    """

    sizes: np.ndarray
    floors: np.ndarray
    ceilings: np.ndarray
    fixed: int
    least_size: float = 1e-30


class Lift(NamedTuple):
    """An entry whose ratio r exceeds 1 rises at least to min(r - 1, 1) times the lesser of
    reach[i] / influence[k, i] and mass[i] / sizes[k].

    Multiplying alone would take hundreds of sweeps to bring it back from the floor.
    """

    reach: np.ndarray
    mass: np.ndarray
    influence: np.ndarray


@helper(forceinline=True)
def bounded(new: float, old: float, floor: float, ceiling: float) -> float:
    return min(max(new, min(old, floor)), max(old, ceiling))


def multiplicative_step(
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    exponent: float,
    lift: Lift,
    bounds: Bounds,
) -> np.ndarray:
    """factor * (numerator / denominator) ^ exponent. The denominator and the influence may be (rank, 1)."""
    out = np.empty_like(factor)
    _multiplicative_step(
        workers_for(32 * factor.size), factor, numerator, denominator, exponent, *lift, *bounds, out
    )
    return out


@Kernel
def _multiplicative_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    exponent: float,
    reach: np.ndarray,
    mass: np.ndarray,
    influence: np.ndarray,
    sizes: np.ndarray,
    floors: np.ndarray,
    ceilings: np.ndarray,
    fixed: int,
    least_size: float,
    out: np.ndarray,
) -> None:
    real, size = factor.dtype.type, factor.shape[1]
    zero, one, most, least = real(0), real(1), real(LARGEST_STEP), real(1 / LARGEST_STEP)
    for k in share(worker, workers, len(factor)):
        old, new, ups, downs, sways = factor[k], out[k], numerator[k], denominator[k], influence[k]
        every_down, every_sway, scale = downs[0], sways[0], real(1 / max(sizes[k], least_size))
        for i in range(size):
            # A negative numerator, as least squares on negative cells may give, belongs below the line.
            down = (downs[i] if len(downs) > 1 else every_down) - min(ups[i], zero)
            ratio = max(ups[i], zero) / max(down, zero)
            new[i] = min(max(ratio, least), most) if ratio == ratio and k >= fixed else one
        if exponent != 1:
            for i in range(size):
                new[i] = min(max(power(new[i], real(exponent)), least), most)
        for i in range(size):
            sway = sways[i] if len(sways) > 1 else every_sway
            lifted = min(new[i] - one, one) * min(reach[i] / sway, mass[i] * scale) if sway > zero else zero
            new[i] = bounded(max(old[i] * new[i], lifted), old[i], scale * floors[i], scale * ceilings[i])


def leap(
    new: np.ndarray, old: np.ndarray, momentum: np.ndarray, geometric: bool, lowest: float, bounds: Bounds
) -> np.ndarray:
    """Go past `new` by momentum[0] times its move from `old`.

    That is in the logarithm if `geometric`, and else in a line, down to the share `lowest` of each entry.
    """
    out = np.empty_like(new)
    _leap(workers_for(32 * new.size), new, old, momentum, geometric, lowest, *bounds, out)
    return out


@Kernel
def _leap(
    worker: int,
    workers: int,
    new: np.ndarray,
    old: np.ndarray,
    momentum: np.ndarray,
    geometric: bool,
    lowest: float,
    sizes: np.ndarray,
    floors: np.ndarray,
    ceilings: np.ndarray,
    fixed: int,
    least_size: float,
    out: np.ndarray,
) -> None:
    real = new.dtype.type
    weight, most, least = real(momentum[0]), real(LARGEST_LEAP), real(1 / LARGEST_LEAP)
    for k in share(worker, workers, len(new)):
        now, before, ahead, scale = new[k], old[k], out[k], real(1 / max(sizes[k], least_size))
        for i in range(len(now)):
            if geometric:
                moved = now[i] * power(min(max(now[i] / before[i], least), most), weight)
            else:
                moved = max(now[i] + weight * (now[i] - before[i]), real(lowest) * now[i])
            moved = now[i] if k < fixed or now[i] == before[i] else moved
            ahead[i] = bounded(moved, now[i], scale * floors[i], scale * ceilings[i])
