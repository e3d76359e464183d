"""A robust divergence and a graph-Laplacian penalty for nnfactor."""

from nnfactor.plugin import hookimpl
from nnfactor_example.laplacian import Laplacian
from nnfactor_example.triangular import Triangular

__all__ = ["Laplacian", "Triangular"]


@hookimpl
def nnfactor_divergences() -> dict[str, type]:
    return {"triangular": Triangular}


@hookimpl
def nnfactor_penalties() -> dict[str, type]:
    return {"laplacian": Laplacian}
