"""The names that come with an array: of its modes, and of the entries along each."""

import datetime
import sys
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Axis:
    """One mode's name and the label of each of its entries; either may be unknown."""

    name: str | None = None
    labels: np.ndarray | None = None
    level_names: tuple[str | None, ...] = ()
    """What each place in a label means, if the labels are the tuples of a MultiIndex."""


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
    if index is None:
        return Axis(_name(name))
    labels = index.to_numpy(copy=True)
    return Axis(_name(name), labels, tuple(map(_name, index.names)) if index.nlevels > 1 else ())


def _name(name: object) -> str | None:
    return None if name is None else str(name)


def label_text(label: Any) -> str:
    """A label as a table would show it, the same whichever type or time unit holds it."""
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    if isinstance(label, np.datetime64) and label == label.astype("M8[us]"):
        label = label.astype("M8[us]").item()
    return str(label).removesuffix(" 00:00:00") if isinstance(label, datetime.datetime) else str(label)


def with_values(array: Any, values: np.ndarray) -> Any:
    """`values` under the names that `array` has, if any."""
    if isinstance(array, Named):
        return replace(array, values=values)
    if is_instance(array, "pandas", "DataFrame"):
        return type(array)(values, index=array.index, columns=array.columns)
    if is_instance(array, "xarray", "DataArray"):
        return array.copy(data=values)
    return values


def listed_classes(labels: Any, name: str) -> list[Any]:
    """Each sample's class as a plain Python value. A missing one would become a class of its own."""
    wanted = f"{name} must be a sequence with one hashable value for each sample"
    if getattr(labels, "ndim", 1) != 1:
        raise ValueError(f"{wanted}, but has shape {labels.shape}")
    if isinstance(labels, str | Mapping | Set | None):
        raise TypeError(f"{wanted}, not {type(labels).__name__}")
    values = separate_names(labels)[0]
    try:
        listed = values.tolist() if hasattr(values, "tolist") else list(values)
        distinct = set(listed)
    except TypeError as error:
        raise TypeError(f"{wanted}: {error}") from None
    if None in distinct or any(map(_is_undefined, distinct)):
        missing = [sample for sample, label in enumerate(listed) if label is None or _is_undefined(label)]
        raise ValueError(
            f"{name} is missing (None, NaN, NA, NaT or masked) for {len(missing)} sample(s), first at "
            f"position {missing[0]}; give each a class, or leave those samples out"
        )
    return listed


def _is_undefined(label: Any) -> bool:
    """NaN and NaT differ from themselves, and pandas' NA cannot say."""
    if isinstance(label, tuple):
        return any(map(_is_undefined, label))
    same = label == label
    return not (isinstance(same, bool | np.bool_) and same)


def companion_values(companion: Any, axes: Sequence[Axis] | None, name: str) -> Any:
    """The values of a mask or of cell weights, whose names, if it has any, must be in the data's order."""
    values, own = separate_names(companion)
    if axes and own and len(axes) == len(own):
        if _transposed(axes, own):
            raise ValueError(f"{name} has the data's modes in another order; transpose it")
        for mine, axis in zip(own, axes, strict=True):
            check_same_order(mine.labels, axis, name)
    return values


def check_row_order(value: Any, axis: Axis, name: str) -> None:
    """`check_same_order` for the rows of a Series, a DataFrame or a DataArray."""
    if is_instance(value, "pandas", "Series"):
        check_same_order(value.index.to_numpy(), axis, name)
    elif own := separate_names(value)[1]:
        check_same_order(own[0].labels, axis, name)


def check_same_order(labels: np.ndarray | None, axis: Axis, name: str) -> None:
    """Raise if an argument that is read by position has one of the mode's labels in another place."""
    if labels is None or axis.labels is None or len(labels) != len(axis.labels):
        return
    own, wanted = _keys(labels, axis.labels), _keys(axis.labels, labels)
    known = set(wanted)
    for place, (label, expected) in enumerate(zip(own, wanted, strict=True)):
        if label != expected and label in known:
            raise ValueError(
                f"{name} has the data's labels in another order, with {label!r} at position {place} where "
                f"the data have {expected!r}; reindex it like the data, or pass plain arrays"
            )


def aligned(
    factors: Sequence[np.ndarray], fitted: Sequence[Axis], given: Sequence[Axis], sample_mode: int | None
) -> list[np.ndarray]:
    """The factors with their rows in the order of `given`'s labels, wherever both sides have labels.

    The samples are new ones, and their mode is left alone, unless `sample_mode` is None.
    """
    if _transposed(fitted, given):
        raise ValueError(
            f"the data's modes are {[axis.name for axis in given]}, "
            f"but the fit's are {[axis.name for axis in fitted]}; transpose the data"
        )
    return [
        factor
        if mode == sample_mode or old.labels is None or new.labels is None
        else factor[_rows(mode, old.labels, new.labels)]
        for mode, (factor, old, new) in enumerate(zip(factors, fitted, given, strict=True))
    ]


def _transposed(axes: Sequence[Axis], others: Sequence[Axis]) -> bool:
    names = {axis.name for axis in axes} - {None}
    return any(other.name in names - {axis.name} for axis, other in zip(axes, others, strict=True))


def _keys(labels: np.ndarray, beside: np.ndarray) -> list[Any]:
    """What labels are matched by: their text, as a table's are text, unless both sides are numbers."""
    if labels.dtype.kind in "iuf" and beside.dtype.kind in "iuf" and labels.dtype.kind != beside.dtype.kind:
        return labels.tolist()
    return [label_text(label) for label in labels]


def _rows(mode: int, fitted: np.ndarray, given: np.ndarray) -> list[int] | slice:
    old, new = _keys(fitted, given), _keys(given, fitted)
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
