"""Checks of users' arguments, and of the memory that they ask for, before anything is read or compiled."""

import functools
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnfactor.data import checks
from nnfactor.data.names import listed_classes
from nnfactor.plugin import Divergence, Penalty, registry
from nnfactor.solve.penalties import Placement
from nnfactor.solve.starts import Supplied

# The most copies of the factors that a sweep holds at once.
_FACTOR_COPIES = 8


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def tolerance(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError(f"tol must be a number, not {value!r}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"tol must be finite and at least 0, not {value}")
    return float(value)


def choice(value: Any, name: str, options: Sequence[str]) -> str:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def mode_number(value: Any, name: str, order: int) -> int:
    """A mode, counted from the end if negative."""
    if not -order <= whole_number(value, name, least=-(2**63)) < order:
        raise ValueError(f"{name} is {value}, but the data's modes are 0 to {order - 1}")
    return int(value) % order


def generator(random_state: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise TypeError(
            f"random_state must be None, an integer from 0 up or a Generator, not {random_state!r}"
        ) from None


def threads(value: Any) -> int | None:
    return None if value is None else whole_number(value, "n_threads")


def divergence(value: Any) -> Divergence:
    if isinstance(value, str):
        return registry.divergence(value)
    if not isinstance(value, Divergence):
        raise TypeError(
            f'divergence must be a name such as "kl" or an object such as Beta(0.5), not {value!r}'
        )
    return value


def shrinkage(value: Any, raw: bool) -> float | None:
    """The strength, or None for "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    if isinstance(value, bool) or not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise ValueError(f'shrinkage must be "auto", 0 for none, or a strength such as 4, not {value!r}')
    if raw and value:
        raise ValueError(f'shrinkage={value!r} is a term of the auto objective; leave out scale="raw"')
    return float(value)


def placements(value: Any, order: int, sample_mode: int, raw: bool, frozen: set[int]) -> list[Placement]:
    """Each penalty with its modes, in the user's order. The wholly fixed modes, `frozen`, take none."""
    if isinstance(value, Mapping):
        asked = [
            (each, [mode_number(mode, "a mode in penalty", order)])
            for mode in value
            for each in _penalties(value[mode])
        ]
    else:
        every = list(range(order))
        own = {"all": every, "samples": [sample_mode], "basis": [m for m in every if raw or m != sample_mode]}
        asked = [(each, own[each.modes]) for each in _penalties(value)]
    placed = [Placement(each, tuple(mode for mode in modes if mode not in frozen)) for each, modes in asked]
    return [placement for placement in placed if placement.modes]


def _penalties(value: Any) -> list[Penalty]:
    if isinstance(value, list | tuple):
        return [penalty for each in value for penalty in _penalties(each)]
    if isinstance(value, str):
        return [registry.penalty(value)]
    if value is not None and not isinstance(value, Penalty):
        raise TypeError(
            f'penalty must be a name such as "l1", an object such as Toeplitz(rho=0.3), a list of these '
            f"or {{mode: ...}}, not {value!r}"
        )
    return [] if value is None else [value]


def classes(labels: Any, shape: tuple[int, ...], sample_mode: int) -> np.ndarray | None:
    """Each sample's class as a number, from hashable labels."""
    if labels is None:
        return None
    numbered: dict[Any, int] = {}
    found = np.array([numbered.setdefault(each, len(numbered)) for each in listed_classes(labels, "labels")])
    if len(found) != shape[sample_mode]:
        hint = ""
        if len(found) in shape:
            hint = f"; if the samples lie along mode {shape.index(len(found))}, pass it as sample_mode"
        raise ValueError(
            f"there are {len(found)} labels, "
            f"but sample_mode={sample_mode} has {shape[sample_mode]} samples{hint}"
        )
    return found


def fixed_columns(fixed: Any, shape: tuple[int, ...], rank: int) -> dict[int, np.ndarray]:
    if not isinstance(fixed, Mapping | None):
        raise TypeError(f"fixed must be a dictionary {{mode: array}}, not {type(fixed).__name__}")
    found = {}
    for key, columns in (fixed or {}).items():
        mode = mode_number(key, "a mode in fixed", len(shape))
        if mode in found:
            raise ValueError(f"fixed names mode {mode} twice")
        found[mode] = _factor(columns, f"fixed[{key}]", mode, shape[mode], range(1, rank + 1))
    if len(found) == len(shape) and all(columns.shape[1] == rank for columns in found.values()):
        raise ValueError("fixed holds every column of every mode, which leaves nothing to fit")
    return found


def init(value: Any, shape: tuple[int, ...], rank: int) -> str | Supplied:
    if isinstance(value, str):
        return choice(value, "init", ("auto", "random", "svd"))
    if hasattr(value, "weights") and hasattr(value, "factors"):
        value = value.weights, value.factors
    if not isinstance(value, list | tuple):
        raise TypeError(
            "init must be a name, a list of factors, (weights, factors) or a result, "
            f"not {type(value).__name__}"
        )
    paired = (
        len(value) == 2
        and (value[0] is None or np.ndim(value[0]) == 1)
        and isinstance(value[1], list | tuple)
    )
    weights, factors = value if paired else (None, value)
    if len(factors) != len(shape):
        raise ValueError(f"init has {len(factors)} factors, but the data have {len(shape)} modes")
    if weights is not None:
        weights = np.asarray(weights, np.float64)
        if weights.shape != (rank,) or not (np.isfinite(weights).all() and weights.min() >= 0):
            raise ValueError(
                f"init's weights must be {rank} nonnegative numbers, one per component of every mode, "
                f"not {weights}"
            )
    wanted = range(rank, rank + 1)
    checked = [_factor(each, "init's factor", mode, shape[mode], wanted) for mode, each in enumerate(factors)]
    return Supplied(weights, checked)


def _factor(value: Any, name: str, mode: int, size: int, columns: range) -> np.ndarray:
    if checks.is_sparse(value):
        raise TypeError(f"{name} must be a dense array, not a sparse one")
    array = np.asarray(checks.as_array(value, name))
    if array.ndim != 2 or len(array) != size or array.shape[1] not in columns:
        width = f"up to {columns[-1]}" if len(columns) > 1 else columns[-1]
        raise ValueError(
            f"{name} for mode {mode} has shape {array.shape}, but needs {size} rows and {width} columns"
        )
    if not (array.min() >= 0 and array.max() < np.inf):
        raise ValueError(
            f"{name} for mode {mode} must be finite and nonnegative, "
            f"but runs from {array.min()} to {array.max()}"
        )
    return array


def check_memory(size: float, what: str) -> None:
    """Refuse `size` bytes if this machine does not have them."""
    if size > (memory := _memory()):
        raise ValueError(
            f"{what} needs about {size / 1e9:,.1f} GB, but this machine has {memory / 1e9:,.1f} GB"
        )


@functools.cache
def _memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_fit_memory(shape: tuple[int, ...], rank: int, dtype: np.dtype, n_init: int = 1) -> None:
    size = (_FACTOR_COPIES + n_init - 1) * rank * (sum(shape) * dtype.itemsize + rank * len(shape) * 8)
    check_memory(size, f"a fit of rank {rank} to shape {shape}" + f" with n_init={n_init}" * (n_init > 1))
