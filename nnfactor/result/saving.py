"""A fit's fields to and from an archive. docs/saving.md describes the format."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from nnfactor.data.names import Axis
from nnfactor.result.archive import read_archive, write_archive
from nnfactor.result.saved_plugins import describe, rebuild
from nnfactor.result.saved_values import decode, encode_label
from nnfactor.solve.penalties import Placement

if TYPE_CHECKING:
    from nnfactor.result.factorization import Factorization

_KIND, _VERSION = "fit", 1
_SLICES = "unobserved", "thin"
_SCALARS: dict[str, type] = {
    "loss": float,
    "objective": float,
    "converged": bool,
    "stop_reason": str,
    "sample_mode": int,
    "scale": str,
    "unit": float,
    "n_missing": int,
}


def write_fit(path: str | os.PathLike[str], fit: Factorization) -> None:
    arrays = {"weights": fit.weights, "history": fit.history, "sample_totals": fit.sample_totals}
    arrays |= {f"factor{mode}": factor for mode, factor in enumerate(fit.factors)}
    arrays |= {f"{kind}{mode}": slices for kind in _SLICES for mode, slices in getattr(fit, kind).items()}
    if fit.stability is not None:
        arrays["stability"] = fit.stability
    axes: list[dict[str, Any]] = []
    for mode, axis in enumerate(fit.axes):
        axes.append({"name": axis.name, "level_names": axis.level_names})
        if axis.labels is not None and axis.labels.dtype.hasobject:
            axes[-1]["labels"] = [encode_label(label) for label in axis.labels]
        elif axis.labels is not None:
            arrays[f"labels{mode}"] = axis.labels
    header = {name: kind(getattr(fit, name)) for name, kind in _SCALARS.items()} | {
        "zero_floor": None if fit.zero_floor is None else float(fit.zero_floor),
        "cell_loss": float(fit.cell_loss),
        "plain": bool(fit.plain),
        "shrinkage": float(fit.shrinkage),
        "dead_components": [int(k) for k in fit.dead_components],
        "divergence": describe("divergences", fit.divergence),
        "penalties": [
            {"penalty": describe("penalties", penalty), "modes": modes} for penalty, modes in fit.penalties
        ],
        "axes": axes,
    }
    write_archive(path, _KIND, _VERSION, header, arrays)


def read_fields(path: str | os.PathLike[str]) -> dict[str, Any]:
    header, arrays = read_archive(path, _KIND, _VERSION)
    try:
        fields = _fields(header, arrays)
        _check(fields)
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"cannot load {path}: it is damaged ({type(error).__name__}: {error})") from error
    return fields


def _fields(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    modes = range(len(header["axes"]))
    return {name: kind(header[name]) for name, kind in _SCALARS.items()} | {
        "weights": arrays["weights"],
        "factors": [arrays[f"factor{mode}"] for mode in modes],
        "history": arrays["history"],
        "sample_totals": arrays["sample_totals"],
        "stability": arrays.get("stability"),
        **{kind: {m: arrays[f"{kind}{m}"] for m in modes if f"{kind}{m}" in arrays} for kind in _SLICES},
        "zero_floor": None if header["zero_floor"] is None else float(header["zero_floor"]),
        "plain": bool(header.get("plain", False)),
        **{name: float(header.get(name, 0)) for name in ("cell_loss", "shrinkage")},
        "dead_components": tuple(map(int, header["dead_components"])),
        "divergence": rebuild("divergences", header["divergence"]),
        "penalties": tuple(
            Placement(rebuild("penalties", each["penalty"]), tuple(map(int, each["modes"])))
            for each in header["penalties"]
        ),
        "axes": tuple(_axis(header["axes"][mode], arrays.get(f"labels{mode}")) for mode in modes),
    }


def _axis(saved: dict[str, Any], labels: np.ndarray | None) -> Axis:
    if "labels" in saved:
        labels = np.fromiter(map(decode, saved["labels"]), object)
    return Axis(None if saved["name"] is None else str(saved["name"]), labels, tuple(saved["level_names"]))


def _check(fields: dict[str, Any]) -> None:
    """The compiled kernels check no bounds, so the parts must be known to agree."""
    weights, factors, stability = fields["weights"], fields["factors"], fields["stability"]
    if len(factors) < 2 or not 0 <= fields["sample_mode"] < len(factors):
        raise ValueError(f"it has {len(factors)} factors and sample_mode={fields['sample_mode']}")
    for array in (weights, *factors):
        if array.dtype.kind != "f" or not (array.min() >= 0 and array.max() < math.inf):
            raise ValueError("its weights and factors are not all finite, nonnegative numbers")
    rank, sizes = len(weights), [len(factor) for factor in factors]
    expected = [
        (weights, (rank,)),
        (stability, (rank,)),
        (fields["history"], (fields["history"].size,)),
        (fields["sample_totals"], (sizes[fields["sample_mode"]],)),
        *((factor, (len(factor), rank)) for factor in factors),
        *((axis.labels, (size,)) for axis, size in zip(fields["axes"], sizes, strict=True)),
    ]
    for array, shape in expected:
        if array is not None and array.shape != shape:
            raise ValueError(f"an array has shape {array.shape} where {shape} is needed")
    if not (0 <= fields["shrinkage"] < math.inf and fields["cell_loss"] >= 0):
        raise ValueError(f"its shrinkage is {fields['shrinkage']} and its cell_loss {fields['cell_loss']}")
    if not 0 < fields["unit"] < math.inf:
        raise ValueError(f"its unit is {fields['unit']}")
