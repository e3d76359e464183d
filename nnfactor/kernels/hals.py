"""Hierarchical alternating least squares (HALS), and the step that borrows it for other divergences."""

import numpy as np

from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.products import multiply
from nnfactor.kernels.rounds import block_width, fill_slopes, rounds, step_size, workspace
from nnfactor.kernels.threads import workers_for
from nnfactor.kernels.update import Bounds, bounded

# In a scaled step no entry falls below this share of itself, unless the multiplicative update would take it
# there. So no cell's model collapses, which the curvature would not foresee.
LOWEST_SHARE = 0.5


def hals_step(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, repeats: int, bounds: Bounds
) -> np.ndarray:
    """Lower tr(U'GU) / 2 - <target, U> by `repeats` rounds over the components of a (rank, size) factor."""
    out, workers = np.empty_like(factor), workers_for(factor.size * (repeats * len(factor) + 32))
    _hals_step(workers, factor, target, gram, repeats, *bounds, *workspace(factor, workers, 3), out)
    return out


@Kernel
def _hals_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    target: np.ndarray,
    gram: np.ndarray,
    repeats: int,
    sizes: np.ndarray,
    floors: np.ndarray,
    ceilings: np.ndarray,
    fixed: int,
    least_size: float,
    slopes: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
) -> None:
    (rank, size), real, width = factor.shape, factor.dtype.type, block_width(blocks)
    values, wanted, least = blocks[worker, 0], blocks[worker, 1], blocks[worker, 2]
    fill_slopes(slopes[worker], gram, fixed, 0.0)
    mine = share(worker, workers, size)
    for start in range(mine.start, mine.stop, width):
        count, lows, highs = min(width, mine.stop - start), floors[start:], ceilings[start:]
        for k in range(rank):
            old, aim, scale = factor[k, start:], target[k, start:], real(1 / max(sizes[k], least_size))
            inverse = real(step_size(gram, k, fixed))
            for i in range(count):
                values[k, i], wanted[k, i] = old[i], aim[i] * inverse
                least[k, i] = min(old[i], scale * lows[i])
        rounds(values, wanted, least, slopes[worker], count, repeats)
        for k in range(rank):
            old, new, scale = factor[k, start:], out[k, start:], real(1 / max(sizes[k], least_size))
            for i in range(count):
                new[i] = min(values[k, i], max(old[i], scale * highs[i]))


def scaled_step(
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    gram: np.ndarray,
    exponent: float,
    damping: float,
    repeats: int,
    bounds: Bounds,
) -> np.ndarray:
    """A quasi-Newton step on each slice u of a (rank, size) factor. The denominator may be (rank, 1).

    The curvature is taken to be D G D, for a diagonal D of the slice's own, and the Gram matrix G with the
    share `damping` added to its diagonal. Along u itself the true curvature is known, denominator / exponent,
    and that fixes D. In the variables D u every slice has the same curvature, and HALS applies.
    """
    out, workers = np.empty_like(factor), workers_for(factor.size * (repeats * len(factor) + 64))
    terms, scratch = (numerator, denominator, gram, exponent, damping), workspace(factor, workers, 4)
    _scaled_step(workers, factor, *terms, repeats, *bounds, *scratch, out)
    return out


@Kernel
def _scaled_step(
    worker: int,
    workers: int,
    factor: np.ndarray,
    numerator: np.ndarray,
    denominator: np.ndarray,
    gram: np.ndarray,
    exponent: float,
    damping: float,
    repeats: int,
    sizes: np.ndarray,
    floors: np.ndarray,
    ceilings: np.ndarray,
    fixed: int,
    least_size: float,
    slopes: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
) -> None:
    (rank, size), real, width = factor.shape, factor.dtype.type, block_width(blocks)
    moves, wanted, least, units = blocks[worker, 0], blocks[worker, 1], blocks[worker, 2], blocks[worker, 3]
    zero, one, lowest = real(0), real(1), real(LOWEST_SHARE)
    fill_slopes(slopes[worker], gram, 0, damping)
    mine = share(worker, workers, size)
    for start in range(mine.start, mine.stop, width):
        count, lows, highs = min(width, mine.stop - start), floors[start:], ceilings[start:]
        multiply(units[:, :count], slopes[worker], factor[:, start : start + count])
        for k in range(rank):
            old, ups, downs = factor[k, start:], numerator[k, start:], denominator[k, start:]
            every, diagonal = denominator[k, 0], real(gram[k, k] * (1 + damping))
            for i in range(count):
                down = downs[i] if denominator.shape[1] > 1 else every
                unit = np.sqrt(-units[k, i] * diagonal * real(exponent) / down)  # The inverse of D.
                moving = (unit > zero) & (unit < np.inf) & (k >= fixed)
                fall = max(min(lowest, ups[i] / down), zero) - one
                moves[k, i], units[k, i] = zero, unit if moving else zero
                wanted[k, i] = (ups[i] - down) * unit / diagonal if moving else -np.inf
                least[k, i] = fall * old[i] / unit if moving else zero
        rounds(moves, wanted, least, slopes[worker], count, repeats)
        for k in range(rank):
            old, new, scale = factor[k, start:], out[k, start:], real(1 / max(sizes[k], least_size))
            for i in range(count):
                moved = old[i] + moves[k, i] * units[k, i]
                new[i] = bounded(moved, old[i], scale * lows[i], scale * highs[i])
