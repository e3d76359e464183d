"""The compile policy, for the kernels and for a plugin's own loops: flags and the disk cache."""

from collections.abc import Callable
from typing import Any

import numba

# Only fused multiply-adds: the other fast-math flags would let NaN, which marks a missing cell, go unseen.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}}


def cached(decorator: Callable[..., Any], function: Callable[..., Any], **options: Any) -> Any:
    """Compile with a disk cache, or without one where no cache folder can be written."""
    try:
        return decorator(cache=True, **OPTIONS, **options)(function)
    except RuntimeError:
        return decorator(**OPTIONS, **options)(function)


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function on first use, and keep it on disk until its own file changes."""
    return cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True, **options)
