"""Compiles a plugin's plain scalar functions, with the plain functions that they call."""

import types
from typing import Any

import numpy as np

from nnfactor.kernels.jit import helper
from nnfactor.plugin import elementary


def compile_scalar(value: Any, real: type) -> Any:
    """Compile a function with its float literals, and the floats that it refers to, typed as `real`.

    Numba reads a literal as float64, and one of those would halve the speed of a float32 loop.
    """
    if type(value) is float:
        return real(value)
    function = _plain_function(value)
    if function is None:
        return value
    code = function.__code__
    code = code.replace(co_consts=tuple(compile_scalar(constant, real) for constant in code.co_consts))
    names = {name: compile_scalar(named, real) for name, named in _globals(function).items()}
    cells = tuple(types.CellType(compile_scalar(closed, real)) for closed in _closure(function))
    # The disk cache imports a function's module by name, and another process may not have the plugin's.
    namespace = function.__globals__ | names | {"__name__": __name__}
    copy = types.FunctionType(code, namespace, None, function.__defaults__, cells)
    return helper(copy, forceinline=True)


def fingerprint(value: Any) -> str:
    """Text that changes whenever `compile_scalar(value)` would, and is the same in every process."""
    if isinstance(value, types.CodeType):
        return f"{value.co_code.hex()} {value.co_names} {[fingerprint(each) for each in value.co_consts]}"
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape} {value.tobytes().hex()}"
    function = _plain_function(value)
    if function is None:
        return getattr(value, "__name__", None) or repr(value)
    used = list(_globals(function).values())
    modules = [vars(module) for module in used if isinstance(module, types.ModuleType)]
    attributes = [module[name] for module in modules for name in function.__code__.co_names if name in module]
    parts = [function.__code__, function.__defaults__, *used, *attributes, *_closure(function)]
    return " ".join(fingerprint(part) for part in parts)


def _plain_function(value: Any) -> types.FunctionType | None:
    function = getattr(value, "py_func", value)
    if isinstance(function, types.FunctionType) and function.__module__ != elementary.__name__:
        return function
    return None


def _globals(function: types.FunctionType) -> dict[str, Any]:
    known = function.__globals__
    return {name: known[name] for name in function.__code__.co_names if name in known}


def _closure(function: types.FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]
