"""Finds the cells whose weights are so small that a fit treats them as missing."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnfactor.data.prepared import Data
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Block
from nnfactor.fit.request import Request
from nnfactor.solve.exposure import NEGLIGIBLE_WEIGHT, observed_cells


def weighty_share(request: Request, data: Data) -> float:
    """The share of the observed cells whose weight matters to at least one of their slices.

    So a sample that is light throughout counts in full, and a few very heavy cells discount little.
    """
    observed = observed_cells(data)
    if request.settings["shrinkage"] == 0 or math.isclose(data.cells, observed, rel_tol=1e-9):
        return 1.0
    limits = [NEGLIGIBLE_WEIGHT / observed * weights.size * weights for _, weights in data.survey.slices]
    count = functools.partial(_count_light, NEGLIGIBLE_WEIGHT / observed * data.shape[0], limits[1:])
    return 1 - sum(request.given.map_samples(count, data.divergence, 0)) / observed


def _count_light(share: float, other_limits: Sequence[np.ndarray], block: Block) -> int:
    """A block holds whole slices along mode 0, where the limit is a `share` of each one's total weight."""
    _, _, values, weights = block.cells
    if weights is None:
        return 0
    if isinstance(block, Sparse):
        indices: Sequence[np.ndarray] = block.coordinates()
    else:
        indices = np.indices(block.shape, sparse=True)
        values, weights = values.reshape(block.shape), weights.reshape(block.shape)
    light = (weights > 0) & ~np.isnan(values)
    for limits, index in zip([share * block.survey.slices[0][1], *other_limits], indices, strict=True):
        light &= weights < limits[index]
    return int(np.count_nonzero(light))
