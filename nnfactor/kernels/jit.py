"""Compiled helpers, and copies of a function that each have their own entry in the disk cache."""

import functools
import hashlib
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from nnfactor.plugin.compiled import OPTIONS

_PLUGIN_FILES = ("compiled.py", "elementary.py")

# Compiled code that other compiled code calls. It allocates nothing, so its views need no reference counts,
# which threads would fight over.
helper = functools.partial(numba.njit, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)


def specialize(template: Any, key: str, **names: Any) -> Callable[..., Any]:
    """Copy `template` with some globals bound, under a name that gives it a cache entry of its own.

    Numba's cache sees neither globals nor edits to other files, so the name carries `key`, which must
    identify `names`, and a stamp of the kernels' source.
    """
    copy = types.FunctionType(template.__code__, template.__globals__ | names)
    digest = hashlib.sha256((key + _stamp()).encode()).hexdigest()
    copy.__qualname__ = f"{template.__name__}_{digest[:20]}"
    return copy


@functools.cache
def _stamp() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.glob("*.py")), *(here.parent / "plugin" / name for name in _PLUGIN_FILES)]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
    return f"{digest.hexdigest()} {numba.config.BOUNDSCHECK}"
