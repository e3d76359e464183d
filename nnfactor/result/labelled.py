"""Factors under the data's names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from nnfactor import _arguments as arguments
from nnfactor._extras import require
from nnfactor.data.names import Axis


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
    cut = max(len(scores) - n, 0)
    # Sorting only what reaches the n-th largest is much quicker for a long mode.
    best = (np.flatnonzero(column >= np.partition(column, cut)[cut]) for column in scores.T)
    return np.stack([rows[np.argsort(-scores[rows, k], kind="stable")[:n]] for k, rows in enumerate(best)], 1)


def frame(factor: np.ndarray, axis: Axis) -> Any:
    pandas = require("pandas", "io")
    labels = labels_of(axis, len(factor))
    if axis.level_names:
        index = pandas.MultiIndex.from_tuples(labels, names=axis.level_names)
    else:
        index = pandas.Index(labels, name=axis.name, copy=True)
    return pandas.DataFrame(factor, index, copy=True).rename_axis(columns="component")


def label_frame(rows: np.ndarray, axis: Axis) -> Any:
    labels = rows if axis.labels is None else axis.labels[rows]
    return require("pandas", "io").DataFrame(labels).rename_axis(columns="component")
