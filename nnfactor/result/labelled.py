"""Factors under the data's names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from nnfactor import _arguments as arguments
from nnfactor._extras import require
from nnfactor.data.names import Axis

_SHORT = 200


def find_mode(mode: int | str, axes: Sequence[Axis], argument: str = "mode") -> int:
    """The number of a mode that is given by number or by name."""
    if not isinstance(mode, str):
        return arguments.mode_number(mode, argument, len(axes))
    names = [axis.name for axis in axes]
    if names.count(mode) != 1:
        known = f"the modes are named {names}" if any(names) else "the modes have no names"
        raise ValueError(f"{argument} is {mode!r}, but {known}; give a number from 0 to {len(axes) - 1}")
    return names.index(mode)


def mode_title(mode: int, axis: Axis) -> str:
    return axis.name or f"mode {mode}"


def labels_of(axis: Axis, size: int) -> np.ndarray:
    """The entries' labels, which are their positions if the data gave none."""
    return np.arange(size) if axis.labels is None else axis.labels


def top_rows(factor: np.ndarray, n: int, distinctive: bool = False) -> np.ndarray:
    """(up to n, rank) positions of each column's best entries, best first and ties in the data's order."""
    scores = factor
    if distinctive and factor.shape[1] > 1:
        totals = factor.sum(axis=0, dtype=np.float64)
        shares = factor / np.where(totals > 0, totals, 1)
        scores = scipy.special.rel_entr(shares, shares.mean(axis=1, keepdims=True))
    if len(scores) <= max(n, _SHORT):
        return (-scores).argsort(axis=0, kind="stable")[:n]
    cut = len(scores) - n
    # Sorting only what reaches the n-th largest is much quicker for a long mode.
    best = (np.flatnonzero(column >= np.partition(column, cut)[cut]) for column in scores.T)
    return np.stack([rows[np.argsort(-scores[rows, k], kind="stable")[:n]] for k, rows in enumerate(best)], 1)


def frame(factor: np.ndarray, axis: Axis) -> Any:
    pandas = require("pandas", "io")
    if axis.labels is None:
        index = pandas.RangeIndex.from_range(range(len(factor)), name=axis.name)
    elif axis.level_names:
        index = pandas.MultiIndex.from_tuples(axis.labels, names=axis.level_names)
    else:
        index = pandas.Index(axis.labels, name=axis.name, copy=True)
    return _by_component(pandas, factor.copy("K"), index)


def label_frame(rows: np.ndarray, axis: Axis) -> Any:
    return _by_component(
        require("pandas", "io"), rows.copy() if axis.labels is None else axis.labels[rows], None
    )


def _by_component(pandas: Any, values: np.ndarray, index: Any) -> Any:
    columns = pandas.RangeIndex.from_range(range(values.shape[1]), name="component")
    return pandas.DataFrame(values, index, columns, copy=False)
