"""Functions that are compiled once, by themselves, and that other compiled code calls by name.

Numba compiles a helper again inside each caller, and each caller's caller, so a deep tree of helpers takes
several times as long to compile as a tree of these. A routine is never inlined, and takes only the types in
its annotations.
"""

import functools
import typing
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import as_numba_type, lower_builtin, type_callable

from nnfactor.kernels.jit import specialize
from nnfactor.plugin.compiled import cached

Vector = Annotated[np.ndarray, types.float64[::1]]
Matrix = Annotated[np.ndarray, types.float64[:, ::1]]
Matrices = Annotated[np.ndarray, types.float64[:, :, ::1]]
View = Annotated[np.ndarray, types.float64[:, :]]
Indices = Annotated[np.ndarray, types.int64[::1]]
IndexMatrix = Annotated[np.ndarray, types.int64[:, ::1]]
Constants = Annotated[np.ndarray, types.Array(types.int64, 1, "C", readonly=True)]

Function = TypeVar("Function", bound=Callable[..., Any])
_signatures: dict[Any, Any] = {}


def routine(body: Function) -> Function:
    """Make `body` callable from compiled code, which must not be run or loaded before `link(body)`."""
    *arguments, result = map(_numba_type, typing.get_type_hints(body, include_extras=True).values())
    signature = _signatures[body] = result(*arguments)
    type_callable(body)(lambda context: functools.wraps(body)(lambda *given: signature))

    @lower_builtin(body, *arguments)
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = ir.FunctionType(context.get_value_type(result), [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, _symbol(body)), values)

    return body


@functools.cache
def link(body: Any) -> Any:
    """Compile a routine, or load it from the cache, after those that it calls itself."""
    for name in body.__code__.co_names:
        called = body.__globals__.get(name)
        if isinstance(called, type(body)) and called in _signatures:
            link(called)
    compiled = cached(functools.partial(numba.cfunc, _signatures[body]), specialize(body, ""), _nrt=False)
    binding.add_symbol(_symbol(body), compiled.address)
    return compiled


def _symbol(body: Any) -> str:
    return f"{body.__module__}.{body.__name__}"


def _numba_type(hint: Any) -> Any:
    if typing.get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    if typing.get_origin(hint) is tuple:
        return types.BaseTuple.from_types([*map(_numba_type, typing.get_args(hint))])
    if hasattr(hint, "_fields"):
        fields = typing.get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types([*map(_numba_type, fields)], hint)
    return as_numba_type(hint)
