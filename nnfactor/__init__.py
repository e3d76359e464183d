"""Nonnegative factorization of matrices and tensors."""

import importlib
from types import ModuleType

from nnfactor.fit.factorize import ConvergenceWarning, factorize
from nnfactor.fit.several import Sweep
from nnfactor.plugin.registry import available, divergence, penalty
from nnfactor.result.factorization import Factorization, load
from nnfactor.selection import RankScan, select_rank

__all__ = [
    "ConvergenceWarning",
    "Factorization",
    "RankScan",
    "Sweep",
    "available",
    "divergence",
    "factorize",
    "load",
    "penalty",
    "select_rank",
]


def __getattr__(name: str) -> ModuleType:
    """Submodules load on first use, since some need optional libraries."""
    if name in ("datasets", "estimators", "evaluate", "io", "plot", "testing"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
