"""The names that come with an array: of its modes, and of the entries along each."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Axis:
    """One mode's name and the label of each of its entries; either may be unknown."""

    name: str | None = None
    labels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Named:
    """An array of any storage with one `Axis` per mode and, if known, the class of each entry of mode 0."""

    values: Any
    axes: tuple[Axis, ...]
    classes: np.ndarray | None = None


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional library, without paying for its import."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def separate_names(array: Any) -> tuple[Any, tuple[Axis, ...] | None]:
    """Split a DataFrame, DataArray or `Named` into its values and axes. Other arrays have no axes."""
    if isinstance(array, Named):
        return array.values, array.axes
    if is_instance(array, "pandas", "DataFrame"):
        return array.to_numpy(), tuple(_axis(index.name, index) for index in array.axes)
    if is_instance(array, "xarray", "DataArray"):
        return array.data, tuple(_axis(dim, array.indexes.get(dim)) for dim in array.dims)
    return array, None


def _axis(name: object, index: Any) -> Axis:
    return Axis(None if name is None else str(name), None if index is None else index.to_numpy())
