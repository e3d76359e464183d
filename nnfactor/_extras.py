"""Imports of optional dependencies."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra of nnfactor provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this feature needs {module}, which comes with nnfactor's '{extra}' extra: "
            f'run pip install ".[{extra}]" in a clone of nnfactor'
        ) from error
