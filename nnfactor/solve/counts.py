"""How many cells hold a model down, where their weights are uneven.

A cell counts in full down to a twentieth of the typical (root mean square) weight in the lightest of its
slices. Below that, it fades with the square of its weight. So a slice that is light throughout counts in
full, and a few very heavy cells discount little. But where light cells outnumber the heavy ones even so, they
stand for holes, and a wholly light slice is one long hole. Then the whole array's typical weight decides.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Block

_LIGHT = 0.05


def slice_counts(data: Data, given: Input) -> list[np.ndarray]:
    """For each mode, the cells that count in each slice. `data` were prepared from `given`."""
    if given.weights is None or math.isclose(data.weighted_count, data.observed, rel_tol=1e-9):
        return [weights * data.rule.weight_scale for _, weights in data.survey.slices]

    def tally(work: Callable[..., list[np.ndarray]], *arguments: Any) -> list[np.ndarray]:
        on_block = functools.partial(work, data.rule.weight_scale, *arguments)
        firsts, others = [], [np.zeros(size) for size in data.shape[1:]]
        for first, *parts in given.map_samples(on_block, data.divergence, 0):
            firsts.append(first)
            others = list(map(np.add, others, parts))
        return [np.concatenate(firsts, axis=-1), *others]

    first, *others = tally(_moments)
    limits = [_limits(*each) for each in others]
    counts = tally(_counts, 0.0, limits)
    # Fewer heavy cells than slices only pin the model, and leave the rest of it to the light ones.
    if (light := data.observed - counts[0].sum()) > (slices := sum(data.shape)):
        heavy = tally(_counts, _limits(*first.sum(axis=1)), limits)
        return heavy if slices < heavy[0].sum() < light else counts
    return counts


def sample_counts(samples: Block, degree: float) -> tuple[np.ndarray, np.ndarray]:
    """For each new sample, its observed cells and those that count.

    Its other slices are not at hand to excuse a light cell. Its value does so instead: a cell also counts if
    it is heavy enough once multiplied by its value to the loss's `degree`, as under relative errors.
    """
    stored = samples.cells.weights
    if stored is None or stored.dtype == bool or (isinstance(samples, Sparse) and not samples.stored_only):
        return samples.survey.slices[0][1], samples.survey.slices[0][1]
    weights = _weights(samples, 1 / (samples.survey.largest_weight or 1))
    observed, lengths = slice_sums(samples, weights > 0), np.diff(samples.cells.starts)
    sizes = abs(np.where(weights > 0, samples.cells.values, np.float64(0)))
    sizes /= np.maximum(slice_sums(samples, sizes), sys.float_info.min).repeat(lengths)
    plainly, by_sizes = (
        _shares(each, _limits(observed, slice_sums(samples, each**2)).repeat(lengths))
        for each in (weights, weights * sizes ** min(max(degree, 0), 2))
    )
    return observed, slice_sums(samples, np.maximum(plainly, by_sizes))


def slice_sums(block: Block, values: np.ndarray, mode: int = 0) -> np.ndarray:
    """Each slice's sum of `values`, which hold a number for each of the block's cells."""
    if isinstance(block, Sparse):
        return np.bincount(block.indices(mode), values, block.shape[mode])
    others = tuple(m for m in range(len(block.shape)) if m != mode)
    return values.reshape(block.shape).sum(axis=others, dtype=np.float64)


def _moments(scale: float, block: Block) -> list[np.ndarray]:
    """For each mode, each slice's observed cells and its sum of squared weights."""
    weights = _weights(block, scale)
    terms = weights > 0, weights**2
    return [np.array([slice_sums(block, term, mode) for term in terms]) for mode in range(len(block.shape))]


def _counts(scale: float, least: float, other_limits: Sequence[np.ndarray], block: Block) -> list[np.ndarray]:
    """A block holds whole slices along mode 0, so it knows their limits itself."""
    weights = _weights(block, scale)
    own = _limits(slice_sums(block, weights > 0), slice_sums(block, weights**2))
    shares = _shares(weights, np.maximum(_least_at_cells(block, [own, *other_limits]), least))
    return [slice_sums(block, shares, mode) for mode in range(len(block.shape))]


def _weights(block: Block, scale: float) -> np.ndarray:
    _, _, values, weights = block.cells
    return np.where(np.isnan(values), 0, np.float64(scale) * (1 if weights is None else weights))


def _limits(observed: np.ndarray, squares: np.ndarray) -> np.ndarray:
    return np.maximum(_LIGHT * np.sqrt(squares / np.maximum(observed, 1)), sys.float_info.min)


def _shares(weights: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return (np.minimum(weights, limits) / limits) ** 2


def _least_at_cells(block: Block, limits: Sequence[np.ndarray]) -> np.ndarray:
    """For each of the block's cells, the least of its slices' limits."""
    if isinstance(block, Sparse):
        return functools.reduce(np.minimum, map(np.take, limits, block.coordinates()))
    return functools.reduce(np.minimum.outer, limits).ravel()
