"""Where the observed cells are too few to hold a model down in the missing ones.

The exposure of the data, or of a slice, is (parameters / observed cells) * (missing cells / observed cells).
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

_MOST_EXPOSURE, _MOST_SLICE_EXPOSURE = 0.15, 0.75
# With many parameters a cell, a component can hide in a few holes, so even a low exposure is unsafe.
_MOST_PARAMETERS, _FEW_HOLES, _FEW_HOLES_SHARE = 0.25, 500, 0.04


def is_thin(counts: Sequence[np.ndarray], rank: int, fixed: Sequence[int]) -> bool:
    """Whether a plain fit may be wild, given the `counts` of cells in each mode's slices."""
    sizes, observed = [int(np.count_nonzero(count)) for count in counts], float(counts[0].sum())
    parameters = sum((rank - held) * size for held, size in zip(fixed, sizes, strict=True))
    cells = math.prod(sizes)
    crowded = parameters > _MOST_PARAMETERS * observed and cells - observed > _FEW_HOLES
    return (crowded and lack_much(observed, cells)) or _exposure(parameters, observed, cells) > _MOST_EXPOSURE


def thin_slices(counts: Sequence[np.ndarray], rank: int) -> dict[int, np.ndarray]:
    """For each mode that has any, their positions."""
    filled = [np.flatnonzero(count) for count in counts]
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
