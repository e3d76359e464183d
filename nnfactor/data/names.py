"""The names that come with an array: of its modes, and of the entries along each."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
        values = array.to_numpy()
        if values.dtype.kind == "O":  # Nullable columns mark a missing cell with NA.
            values = array.to_numpy(object, na_value=np.nan)
        return values, tuple(_axis(index.name, index) for index in array.axes)
    if is_instance(array, "xarray", "DataArray"):
        return array.data, tuple(_axis(dim, array.indexes.get(dim)) for dim in array.dims)
    return array, None


def _axis(name: object, index: Any) -> Axis:
    return Axis(None if name is None else str(name), None if index is None else index.to_numpy())


def with_values(array: Any, values: np.ndarray) -> Any:
    """`values` under the names that `array` has, if any."""
    if isinstance(array, Named):
        return replace(array, values=values)
    if is_instance(array, "pandas", "DataFrame"):
        return type(array)(values, index=array.index, columns=array.columns)
    if is_instance(array, "xarray", "DataArray"):
        return array.copy(data=values)
    return values


def aligned(
    factors: Sequence[np.ndarray], fitted: Sequence[Axis], given: Sequence[Axis], sample_mode: int
) -> list[np.ndarray]:
    """The factors with their rows in the order of `given`'s labels, wherever both sides have labels."""
    names = [axis.name for axis in fitted], [axis.name for axis in given]
    if any(name is not None and name != own and name in names[0] for own, name in zip(*names, strict=True)):
        raise ValueError(f"the data's modes are {names[1]}, but the fit's are {names[0]}; transpose the data")
    return [
        factor
        if mode == sample_mode or old.labels is None or new.labels is None
        else factor[_rows(mode, old.labels, new.labels)]
        for mode, (factor, old, new) in enumerate(zip(factors, fitted, given, strict=True))
    ]


def _rows(mode: int, fitted: np.ndarray, given: np.ndarray) -> list[int] | slice:
    # As text, since labels read from a table or a saved fit may have been numbers.
    old, new = [str(label) for label in fitted], [str(label) for label in given]
    if old == new:
        return slice(None)
    absent, extra = Counter(old) - Counter(new), Counter(new) - Counter(old)
    if absent or extra:
        faults = [
            f"{what} {list(labels)[:5]}{', ...' * (len(labels) > 5)}"
            for what, labels in (("lack", absent), ("add", extra))
            if labels
        ]
        raise ValueError(
            f"along mode {mode}, the data's labels differ from the fit's: they {' and '.join(faults)}"
        )
    rows = {label: row for row, label in enumerate(old)}
    if len(rows) < len(old):
        repeated = Counter(old).most_common(1)[0][0]
        raise ValueError(
            f"along mode {mode}, labels such as {repeated!r} repeat, so they must come in the fit's order"
        )
    return [rows[label] for label in new]
