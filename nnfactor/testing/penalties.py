"""The promises that a penalty makes."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnfactor.plugin import Evaluate, Mode, Penalty, Terms
from nnfactor.testing.conformance import (
    RANK,
    TRIALS,
    check_degrees,
    check_term,
    descend,
    require,
    small_data,
    spread,
)


def check_penalty(penalty: Penalty, size: int, dtypes: Sequence[str], rng: np.random.Generator) -> None:
    _check_functions(penalty, size, rng)
    _check_fits(penalty, size, dtypes, rng)


def _bind(penalty: Penalty, size: int, raw: bool, rng: np.random.Generator) -> Evaluate:
    """The penalty's function, given its factor as the solver gives it: read-only, in Fortran order."""
    data = small_data(size, 3, "float64", rng).reshape(size, -1)
    mode = Mode(0, size, data.shape[1], _classes(size), lambda factor: data @ (data.T @ factor), raw, True)
    bound = penalty.bind(mode)

    def evaluate(factor: np.ndarray) -> Terms:
        factor = factor.copy("F")
        factor.flags.writeable = False
        return bound(factor)

    return evaluate


def _check_functions(penalty: Penalty, size: int, rng: np.random.Generator) -> None:
    require(
        "__dataclass_fields__" in vars(type(penalty)) or not vars(type(penalty)).get("__annotations__"),
        "a penalty with parameters must be decorated with @dataclass(frozen=True)",
    )
    for name, options in (("modes", ("basis", "samples", "all")), ("norm", ("rms", "mean"))):
        require(
            getattr(penalty, name) in options,
            f"`{name}` must be one of {options}, not {getattr(penalty, name)!r}",
        )
    strength = penalty.default_strength
    require(0 < strength < math.inf, f"`default_strength` must be positive and finite, not {strength!r}")
    check_degrees(penalty.degrees)
    for raw in (True, False):
        evaluate = _bind(_weak(penalty), size, raw, rng)
        for trial in range(TRIALS // 10):
            check_term(evaluate, spread(rng, (size, 1 if trial % 2 else RANK)), penalty.degrees, rng)
    shapes = spread(rng, (4, size, RANK))
    if penalty.norm == "mean":
        norms = shapes.mean(1, keepdims=True)
    else:
        norms = np.sqrt((shapes**2).mean(1, keepdims=True))
    values = np.array([evaluate(shape)[0] for shape in shapes / norms])
    require(
        np.ptp(values) > 1e-9 * np.abs(values).max(),
        f'it is constant on columns of unit {penalty.norm}, so scale="auto" would ignore it; change `norm`',
    )


def _check_fits(penalty: Penalty, size: int, dtypes: Sequence[str], rng: np.random.Generator) -> None:
    for dtype, solver, order, scale in itertools.product(dtypes, ("mu", "auto"), (2, 3), ("auto", "raw")):
        descend(
            small_data(size, order, dtype, rng),
            f"in a {dtype} fit of order {order} by {solver!r} under scale={scale!r}",
            divergence="kl" if solver == "mu" else "frobenius",
            penalty={0: _weak(penalty) if scale == "raw" else penalty},
            labels=_classes(size),
            solver=solver,
            scale=scale,
        )


def _weak(penalty: Penalty) -> Penalty:
    """Too weak to make the raw objective unbounded."""
    return dataclasses.replace(penalty, strength=1e-4)


def _classes(size: int) -> np.ndarray:
    return np.arange(size) % 3
