"""The one loop over cells: it reads the data as they are stored and applies a divergence to a tile.

It is compiled for each divergence and kind of data. The passes call it by address, so they are compiled
once for every divergence, and a third party's runs as fast as a shipped one.
"""

import functools
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numba
import numpy as np

from nnfactor.kernels.fourths import copy_fourths
from nnfactor.kernels.functions import compile_scalar, fingerprint
from nnfactor.kernels.intrinsics import add_in_any_order, call, load_like, pointer
from nnfactor.kernels.jit import helper, specialize
from nnfactor.plugin import Divergence
from nnfactor.plugin.compiled import cached


@dataclass(frozen=True, eq=False)
class Rule:
    """How stored cells are read, and what is summed over them.

    A cell is multiplied by `scale`, and replaced by `fill` if it is then `threshold` or less. It is missing
    if it is NaN or has weight zero. Without a divergence the numerator is the cell itself, the loss is half
    its square, and no model is needed.
    """

    divergence: Divergence | None
    dtype: np.dtype
    scale: float = 1.0
    weight_scale: float = 1.0
    threshold: float = 0.0
    fill: float = 0.0

    def __eq__(self, other: object) -> bool:
        """By what the loop does, so that a copy sent to another process finds what the last copy left."""
        return isinstance(other, Rule) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without `key`, which must describe the plugin as the receiving process has it."""
        return Rule, tuple(getattr(self, field.name) for field in fields(self))

    @functools.cached_property
    def _identity(self) -> tuple[str, bytes]:
        return self.key, self.constants.tobytes()

    @functools.cached_property
    def key(self) -> str:
        """Identifies the code that this rule compiles to."""
        divergence = self.divergence
        if divergence is None:
            return self.dtype.str
        functions = fingerprint(divergence.value) + fingerprint(divergence.terms)
        return f"{self.dtype.str} {functions} {len(divergence.parameters)} {divergence.quadratic}"

    @functools.cached_property
    def constants(self) -> np.ndarray:
        parameters = self.divergence.parameters if self.divergence else ()
        return np.array([self.scale, self.weight_scale, self.threshold, self.fill, *parameters], self.dtype)

    @functools.cached_property
    def denominator(self) -> float | None:
        """The divergence's denominator, if it is constant."""
        divergence = self.divergence
        if divergence is None or not divergence.constant_denominator:
            return None
        return float(divergence.terms(1.0, 1.0, *divergence.parameters)[1])


class Job(NamedTuple):
    """What one pass wants of the cells."""

    outputs: int
    """0 for no terms, 1 for the numerator, 2 for the denominator too."""
    loss: bool
    complete: bool
    """Whether no cell is missing or weighted."""
    beyond_zeros: bool = False
    """Whether to subtract what a zero cell would add, for a caller that adds it for all cells at once."""


class Source(NamedTuple):
    """Where a pass finds its cells: addresses, and steps in elements. The caller keeps the arrays alive."""

    loop: int
    values: int
    row_step: int
    column_step: int
    weights: int
    weight_row_step: int
    weight_column_step: int
    itemsize: int


def source(rule: Rule, job: Job, values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A `Source` for a matrix of values and their weights, as the array that `visit` takes.

    The rule's constants lie right behind it.
    """
    arrays = (values, values if weights is None else weights)
    steps = [[stride // array.itemsize for stride in array.strides] for array in arrays]
    strided = values.shape[1] > 1 and any(step[1] != 1 for step in steps)
    # Those cells are copied into the denominators' tile first.
    quartered = strided and steps[0][1] == 4 and job.outputs == 2 and values.dtype == rule.dtype
    key = (rule.key, job, values.dtype, None if weights is None else weights.dtype, strided, quartered)
    if key not in _loops:
        _loops.setdefault(
            key, _compile(repr(key), rule, job, arrays, weights is not None, strided, quartered)
        )
    places = (values.ctypes.data, *steps[0], 0 if weights is None else weights.ctypes.data, *steps[1])
    header = np.array(Source._make((_loops[key].address, *places, values.itemsize)), np.int64)
    return np.frombuffer(header.tobytes() + rule.constants.tobytes(), np.int64, len(header))


@helper(forceinline=True)
def visit(
    source: np.ndarray,
    row: int,
    column: int,
    numerator: np.ndarray,
    denominator: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Turn the model in `numerator`, the tile at (row, column), into terms, and add each row's loss."""
    (rows, columns), pitch = numerator.shape, numerator.strides[0]
    tiles = (numerator.ctypes.data, denominator.ctypes.data, losses.ctypes.data)
    call(source[0], (source.ctypes.data, row, column, rows, columns, pitch, *tiles))


@helper(forceinline=True)
def memory_at(source: np.ndarray, row: int, column: int, columns: int) -> tuple[int, int, int]:
    """Where the tile at (row, column) is stored, for a product to prefetch."""
    _, values, row_step, column_step, _, _, _, itemsize = load_like(source.ctypes.data, _SOURCE)
    return (
        values + (row * row_step + column * column_step) * itemsize,
        columns * itemsize * min(column_step, 4),
        row_step * itemsize,
    )


_loops: dict[tuple[Any, ...], Any] = {}


def _compile(
    key: str,
    rule: Rule,
    job: Job,
    arrays: tuple[np.ndarray, ...],
    weighted: bool,
    strided: bool,
    quartered: bool,
) -> Any:
    real, divergence = rule.dtype.type, rule.divergence
    loop = specialize(
        _cells,
        key,
        _real=real,
        _stored=arrays[0].dtype.type,
        _stored_weight=arrays[1].dtype.type,
        _constants=tuple(rule.constants),
        _value=compile_scalar(divergence.value if divergence else _half_square, real),
        _terms=compile_scalar(divergence.terms if divergence else _itself, real),
        _least_model=real(np.finfo(real).tiny ** 0.75),
        _quadratic=bool(divergence and divergence.quadratic),
        _weighted=weighted,
        _strided=strided,
        _quartered=quartered,
        **{f"_{name}": value for name, value in job._asdict().items()},
    )
    try:
        return cached(functools.partial(numba.cfunc, numba.void(*[numba.int64] * 9)), loop, _nrt=False)
    except numba.core.errors.NumbaError as error:
        raise TypeError(
            f"Numba cannot compile the divergence {divergence!r}: its functions may use only scalar "
            "arithmetic, math, NumPy's scalar functions and other such plain functions"
        ) from error


def _half_square(x: float, y: float) -> float:
    return 0.5 * x * x


def _itself(x: float, y: float) -> tuple[float, float]:
    return x, 0.0


# `_compile` binds these in each copy of `_cells`.
_real = _stored = _stored_weight = _constants = _value = _terms = _least_model = None  # type: Any
_quadratic = _weighted = _strided = _quartered = _outputs = _loss = _complete = _beyond_zeros = False
_SOURCE = (0,) * len(Source._fields)


def _cells(
    source: int,
    top: int,
    left: int,
    rows: int,
    columns: int,
    pitch: int,
    first: int,
    second: int,
    losses: int,
) -> None:
    _, values, row_step, column_step, weights, weight_row_step, weight_column_step, _ = load_like(
        source, _SOURCE
    )
    if not _strided:
        column_step = weight_column_step = 1
    numbers = load_like(source + 8 * len(_SOURCE), _constants)
    (scale, weight_scale, threshold, fill), parameters = numbers[:4], numbers[4:]
    data, data_weights = pointer(values, _stored), pointer(weights, _stored_weight)
    zero, half, one = _real(0), _real(0.5), _real(1)
    for row in range(rows):
        numerators, denominators = pointer(first + row * pitch, _real), pointer(second + row * pitch, _real)
        total, start = zero, (top + row) * row_step + left * column_step
        if _quartered:
            copy_fourths(denominators, data, start, columns, 2 * row_step)
        for column in range(columns):
            stored = denominators[column] if _quartered else data[start + column * column_step]
            x = _real(stored) * scale
            x = fill if x <= threshold else x
            y = numerators[column]
            y = _least_model if y < _least_model else y
            numerator, denominator = _terms(x, y, *parameters)
            numerator, denominator, value = (
                _real(numerator),
                _real(denominator),
                _real(_value(x, y, *parameters)),
            )
            if not _complete:
                place = (top + row) * weight_row_step + (left + column) * weight_column_step
                weight = _real(data_weights[place]) * weight_scale if _weighted else one
                observed = (weight > zero) & (x == x)
                numerator = weight * numerator if observed else zero
                denominator = weight * denominator if observed else zero
                value = weight * value if observed else zero
            if _beyond_zeros:
                at_zero = y if _quadratic else _real(_terms(one, one, *parameters)[1])
                denominator -= at_zero
                value -= at_zero * y * (half if _quadratic else one)
            if _outputs > 0:
                numerators[column] = numerator
            if _outputs > 1:
                denominators[column] = denominator
            total = add_in_any_order(total, value)
        if _loss:
            pointer(losses, np.float64)[row] += total
