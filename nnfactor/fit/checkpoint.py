"""Keeps the state of a fit's starts in a file, from which the same call goes on."""

import dataclasses
import hashlib
import os
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from nnfactor import _arguments as arguments
from nnfactor.data.factor import Factor, Factors
from nnfactor.data.prepared import Data
from nnfactor.kernels.cells import Rule
from nnfactor.kernels.functions import fingerprint
from nnfactor.result.archive import read_archive, write_archive
from nnfactor.solve.loop import State
from nnfactor.solve.objective import Point
from nnfactor.solve.run import Run, Saved

KIND, VERSION = "checkpoint", 1
INTERVAL_S = 10.0
# A slow disk lengthens the interval, so that saving takes at most this share of the time.
_MOST_TIME_SHARE = 0.05
# Sums in float64 agree to this, whatever the storage and so the order of the additions.
_ROUNDING = 1e-10
# The settings whose argument has another name.
_ARGUMENTS = {"placements": "penalty", "classes": "labels", "accelerated": "solver", "raw": "scale"}
_COUNTERS = [field.name for field in dataclasses.fields(State) if field.name not in ("point", "landed")]


class Checkpoint:
    """Reads `path` if it exists, and raises unless it is of these `data` and `settings`.

    It saves after the first sweep, then at intervals, and when its `with` block ends in any way.
    """

    def __init__(self, path: str | os.PathLike[str], data: Data, settings: Mapping[str, Any]) -> None:
        self._path = Path(path).expanduser().resolve()
        if self._path.is_dir() or not self._path.parent.is_dir():
            raise ValueError(f"checkpoint must name a file in a folder that exists, not {self._path}")
        self._shapes, self._dtype = [(settings["rank"], size) for size in data.shape], data.dtype
        self._sketch = _sketch(data)
        self._settings = {
            _ARGUMENTS.get(name, name): _digest(value)
            for name, value in settings.items()
            if name != "max_iter"
        } | {"divergence": _divergence_digest(data)}
        self.shrinkage: float | None = None
        """The strength that the saved starts were run with, if there are any."""
        self._starts = self._read(settings["max_iter"]) if self._path.exists() else {}
        self._lock, self._due, self._unsaved, self._has_saved = threading.Lock(), 0.0, False, False

    def saved(self, start: int) -> Saved | None:
        return self._starts.get(start)

    def note(self, start: int, run: Run) -> None:
        """Take in a sweep. Each start's own thread may call this."""
        with self._lock:
            self._starts[start], self._unsaved = Saved(run.state, run.history), True
            self.shrinkage = run.problem.shrinkage
            if time.monotonic() >= self._due:
                self._save()

    def __enter__(self) -> "Checkpoint":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            if self._unsaved and self._has_saved:
                self._save()

    def _save(self) -> None:
        began = time.monotonic()
        header: dict[str, Any] = {"settings": self._settings, "shrinkage": self.shrinkage, "starts": {}}
        arrays = {"data": self._sketch}
        for start, (state, history) in self._starts.items():
            counters = {name: np.asarray(getattr(state, name)).tolist() for name in _COUNTERS}
            header["starts"][start] = {"loss": float(state.point.loss), "counters": counters}
            arrays[f"{start}/history"] = np.array(history[: state.n_iter])
            arrays |= _pack(f"{start}/point", state.point.factors) | _pack(f"{start}/landed", state.landed)
        try:
            write_archive(self._path, KIND, VERSION, header, arrays)
            self._unsaved, self._has_saved = False, True
        except OSError as error:
            if not self._has_saved:
                raise
            # A disk that fills up must not cost the work since the last save.
            warnings.warn(f"the checkpoint {self._path} stays at its last save: {error}", stacklevel=2)
        self._due = time.monotonic() + max(INTERVAL_S, (time.monotonic() - began) / _MOST_TIME_SHARE)

    def _read(self, max_iter: int) -> dict[int, Saved]:
        header, arrays = read_archive(self._path, KIND, VERSION)
        try:
            sketch, settings = arrays["data"], header["settings"]
            # A file without one is of a plain fit, which "auto" may go on with.
            automatic = self._settings["shrinkage"] == _digest(None)
            settings.setdefault("shrinkage", _digest(None if automatic else 0))
            self.shrinkage = arguments.shrinkage(header.get("shrinkage", 0), raw=False)
            same_data = sketch.shape == self._sketch.shape and np.allclose(sketch, self._sketch, _ROUNDING, 0)
            changed = [name for name, digest in self._settings.items() if settings[name] != digest]
            if same_data and not changed:
                starts = {
                    int(key): self._unpack(key, facts, arrays) for key, facts in header["starts"].items()
                }
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"cannot resume from {self._path}: it is damaged ({error!r})") from error
        if changed or not same_data:
            what = f"another {' and '.join(changed)}" if same_data else "other data, mask or cell_weights"
            if same_data and changed == ["divergence"]:
                what += ", or another version of its code or of Python"
            raise ValueError(
                f"the checkpoint {self._path} is of a fit with {what}; "
                "repeat that call to resume it, or name another file, or delete this one"
            )
        if (done := max((saved.state.n_iter for saved in starts.values()), default=0)) > max_iter:
            raise ValueError(
                f"the checkpoint {self._path} is {done} sweeps into its fit, past max_iter={max_iter}; "
                "raise max_iter, or name another file"
            )
        return starts

    def _unpack(self, start: str, facts: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Saved:
        point, landed = (self._factors(f"{start}/{name}", arrays) for name in ("point", "landed"))
        counters: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in facts["counters"].items()
        }
        state = State(point=Point(point, float(facts["loss"]), 0.0), landed=landed, **counters)
        return Saved(state, arrays[f"{start}/history"].tolist())

    def _factors(self, name: str, arrays: Mapping[str, np.ndarray]) -> list[Factor]:
        factors = []
        for mode, shape in enumerate(self._shapes):
            values, units = arrays[f"{name}/{mode}"], np.full(shape[0], arrays[f"{name}/units{mode}"], float)
            if values.shape != shape:  # The kernels check no bounds.
                raise ValueError(f"{name}/{mode} has shape {values.shape}, not {shape}")
            factors.append(Factor(np.ascontiguousarray(values, self._dtype), units))
        return factors


def _pack(name: str, factors: Factors) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for mode, factor in enumerate(factors):
        arrays |= {f"{name}/{mode}": factor.values, f"{name}/units{mode}": np.asarray(factor.units)}
    return arrays


def _sketch(data: Data) -> np.ndarray:
    """Numbers that tell these data from others, in one pass and alike for every storage.

    The survey's totals miss a change that keeps every slice's sum. A product with random vectors does not.
    """
    rng, survey = np.random.default_rng(0), data.survey
    probes = [Factor(rng.random((1, size))) for size in data.shape]
    rule = Rule(None, np.dtype(np.float64), 1 / data.scale.unit)
    product = data.storage.sums(rule, probes, int(np.argmax(data.shape)), False).numerator
    facts = [*data.shape, data.dtype.itemsize, survey.missing, survey.zeros, survey.negative_sum]
    return np.concatenate([np.array(facts, np.float64), product, *survey.slices], axis=None)


def _divergence_digest(data: Data) -> str:
    """Files hold this, so it must not follow the kernels' own cache key."""
    divergence = data.divergence
    code = fingerprint(divergence.value) + fingerprint(divergence.terms)
    compiled = f"{data.dtype} {code} {len(divergence.parameters)} {divergence.quadratic}"
    return _digest([divergence.parameters, divergence, compiled])


def _digest(value: Any) -> str:
    return hashlib.sha256(repr(_plain(value)).encode()).hexdigest()[:32]


def _plain(value: Any) -> Any:
    """What `value` holds, free of addresses and of the elisions in an array's repr."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return value.shape, hashlib.sha256(np.ascontiguousarray(value, np.float64).data).hexdigest()
    if isinstance(value, int | float | np.integer | np.floating):
        return float(value) if float(value) == value else int(value)
    if isinstance(value, str | bytes | None):
        return value
    if isinstance(value, Mapping):
        return sorted(((_plain(key), _plain(each)) for key, each in value.items()), key=repr)
    if isinstance(value, Sequence | np.ndarray):
        return [_plain(each) for each in value]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return type(value).__name__, _plain(fields)
    if scipy.sparse.issparse(value):
        cells = value.tocoo()
        return _plain([cells.shape, cells.coords, cells.data])
    return type(value).__name__ if type(value).__repr__ is object.__repr__ else fingerprint(value)
