"""Where the observed cells are too few to hold a model down in the missing ones.

The exposure of the data, or of a slice, is (parameters / observed cells) * (missing cells / observed cells).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnfactor.data.prepared import Data

NEGLIGIBLE_WEIGHT = 1e-3
"""A cell with less than this share of the mean weight in each of its slices is as good as missing."""
_MOST_EXPOSURE, _MOST_SLICE_EXPOSURE = 0.15, 0.75
# With many parameters a cell, a component can hide in a few holes, so even a low exposure is unsafe.
_MOST_PARAMETERS, _FEW_HOLES, _FEW_HOLES_SHARE = 0.25, 500, 0.04


def observed_cells(data: Data) -> int:
    return math.prod(data.shape) - data.survey.missing


def is_thin(data: Data, rank: int, fixed: Sequence[int], observed: float) -> bool:
    """Whether a plain fit of the data as a whole may be wild in their missing cells."""
    sizes = [int(np.count_nonzero(weights)) for _, weights in data.survey.slices]
    parameters = sum((rank - count) * size for count, size in zip(fixed, sizes, strict=True))
    cells = math.prod(sizes)
    if (
        parameters > _MOST_PARAMETERS * observed
        and cells - observed > _FEW_HOLES
        and lack_much(observed, cells)
    ):
        return True
    return bool(_exposure(parameters, observed, cells) > _MOST_EXPOSURE)


def thin_slices(data: Data, rank: int, observed: float) -> dict[int, np.ndarray]:
    """For each mode that has any, their positions. Under uneven weights, the survey does not count cells."""
    if data.survey.complete or not math.isclose(data.cells, observed, rel_tol=NEGLIGIBLE_WEIGHT):
        return {}
    counts = [weights * data.rule.weight_scale for _, weights in data.survey.slices]
    filled = [np.flatnonzero(count > 0.5) for count in counts]
    cells = math.prod(map(len, filled))
    thin = (rows[are_thin(rank, n[rows], cells // len(rows))] for n, rows in zip(counts, filled, strict=True))
    return {mode: rows for mode, rows in enumerate(thin) if len(rows)}


def are_thin(rank: int, observed: np.ndarray, cells: int) -> np.ndarray:
    """Which slices of `cells` cells each, with these counts of `observed` ones, need the prior."""
    return _exposure(rank, observed, cells) > _MOST_SLICE_EXPOSURE


def lack_much(observed: Any, cells: int) -> Any:
    """Whether more than a stray few of the cells are missing."""
    return observed < (1 - _FEW_HOLES_SHARE) * cells


def _exposure(parameters: int, observed: Any, cells: int) -> Any:
    return parameters / observed * (float(cells) / observed - 1)
