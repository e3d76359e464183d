"""From flags to the library's arguments."""

import json
import math
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.checks import is_lazy
from nnfactor.data.names import Axis, Named, companion_values
from nnfactor.io import read
from nnfactor.io._classes import read_classes
from nnfactor.io._common import KEY_ARGUMENT
from nnfactor.io._read import is_table
from nnfactor.plugin import Penalty, registry
from nnfactor.result.labelled import find_mode


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of the flags `names` that the user gave."""
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}


def sources(args: Namespace) -> list[Path]:
    """The files that the command reads, which no result may replace."""
    return [Path(path) for path in given(args, "input", "labels", "mask", "checkpoint").values()]


def read_data(args: Namespace) -> tuple[Named, Any, tuple[int, ...] | None]:
    """The data and their mask, with the shape of one sample if the samples are images."""
    options = given(args, "key", "sep", "decimal", "skip_rows", "header", "row_names", "encoding")
    data = read(args.input, **options)
    mask = args.mask
    if isinstance(mask, Path):
        layout = {name: value for name, value in options.items() if name not in ("key", "skip_rows")}
        mask = companion_values(_read_mask(mask, args.mask_key, layout), data.axes, "--mask")
    elif args.mask_key is not None:
        raise ValueError("--mask-key needs --mask FILE")
    shape = tuple(data.values.shape[1:])
    pictorial = args.flatten or [axis.name for axis in data.axes[1:3]] == ["y", "x"]
    image_shape = shape if pictorial and len(shape) > 1 and shape[2:] in ((), (3,)) else None
    if args.flatten and len(shape) > 1:
        if mask is not None and not isinstance(mask, str):
            mask = _flat(np.broadcast_to(mask, data.values.shape))
        data = replace(data, values=_flat(data.values), axes=(data.axes[0], Axis()))
    return data, mask, image_shape


def _read_mask(path: Path, key: str | None, layout: dict[str, Any]) -> Named:
    try:
        return read(path, key=key, **(layout if is_table(path) else {}))
    except ValueError as error:
        raise ValueError(f"--mask: {error}".replace(KEY_ARGUMENT, "--mask-key")) from error


def _flat(values: Any) -> Any:
    if is_lazy(values):
        size = math.prod(values.shape) * values.dtype.itemsize
        arguments.check_memory(size, "--flatten, which loads the data,")
        values = np.asarray(values)
    return values.reshape((values.shape[0], -1))


def fit_options(args: Namespace, data: Named) -> dict[str, Any]:
    """The keywords that `factorize` and `select_rank` share."""
    sample_mode = find_mode(_value(args.sample_mode), data.axes, "--sample-mode")
    if args.flatten and sample_mode:
        raise ValueError(
            "--flatten needs the samples along the first mode; leave out one of it and --sample-mode"
        )
    names = "init", "n_init", "random_state", "solver", "scale", "max_iter", "tol", "progress", "n_threads"
    options = given(args, *names, "shrinkage") | {
        "sample_mode": sample_mode,
        "penalty": _penalties(args.penalty or [], data.axes),
        "labels": _labels(args, data, sample_mode),
    }
    if args.divergence is not None:
        name, parameters = _plugin(args.divergence)
        options["divergence"] = _built(registry.divergence, name, parameters)
    return options


def _labels(args: Namespace, data: Named, sample_mode: int) -> Any:
    if args.labels is None:
        if args.labels_key is not None:
            raise ValueError("--labels-key needs --labels FILE")
        return None if sample_mode else data.classes
    path = args.labels
    classes = read_classes(path, data.axes[sample_mode].labels, args.labels_key, args.sep, args.encoding)
    if len(classes) == (count := data.values.shape[sample_mode]) + 1 and args.labels_key is None:
        raise ValueError(
            f"--labels {path} has {len(classes)} rows for {count} samples; "
            f"if the first is a header, pass --labels-key {classes[0]!r}"
        )
    return classes


def _penalties(texts: list[str], axes: tuple[Axis, ...]) -> list[Penalty] | dict[int, list[Penalty]]:
    anywhere: list[Penalty] = []
    placed: dict[int, list[Penalty]] = {}
    for name, parameters in map(_plugin, texts):
        mode = parameters.pop("mode", None)
        among = anywhere if mode is None else placed.setdefault(find_mode(mode, axes, f"{name}'s mode"), [])
        among.append(_built(registry.penalty, name, parameters))
    if placed and anywhere:
        raise ValueError("give every --penalty a mode, as in l1:mode=0, or none of them")
    return placed or anywhere


def _plugin(text: str) -> tuple[str, dict[str, Any]]:
    """The name and parameters in "toeplitz:rho=0.3,strength=1"."""
    name, _, listed = text.partition(":")
    pairs = [part.partition("=") for part in listed.split(",") if listed]
    parameters = {key.strip(): _value(value.strip()) for key, _, value in pairs}
    if len(parameters) < len(pairs) or not all(value.strip() for _, _, value in pairs):
        raise ValueError(f"{text!r} must give each parameter once, as in toeplitz:rho=0.3,strength=1")
    return name.strip(), parameters


def _built(build: Callable[..., Any], name: str, parameters: dict[str, Any]) -> Any:
    try:
        return build(name, **parameters)
    except TypeError as error:
        raise TypeError(f"{error}. Parameters follow the name, as in beta:beta=0.5") from None


def _value(text: str) -> Any:
    for parse in (int, float, lambda text: json.loads(text.lower().replace("none", "null"))):
        try:
            return parse(text)
        except ValueError:
            continue
    return text
