"""The one loss by which every library is judged: plain NumPy in float64, with no code from any of them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from threadpoolctl import ThreadpoolController

_BLOCK = 2**15
_LEAST_MODEL = 1e-300
_pools = functools.cache(ThreadpoolController)


def neutral_loss(data: Any, factors: Sequence[np.ndarray], beta: float) -> float:
    """The beta divergence of the CP model from dense or sparse data. Beta 2 is half the squared error."""
    factors = [np.ascontiguousarray(factor, np.float64) for factor in factors]
    # Idle BLAS threads spin, and would slow whatever is timed next.
    with _pools().limit(limits=1, user_api="blas"):
        total = (_sparse_loss if scipy.sparse.issparse(data) else _dense_loss)(data, factors, beta)
    return float(total) if np.isfinite(total) else np.inf


def expand(factors: Sequence[np.ndarray]) -> np.ndarray:
    """The dense model of (size, rank) factors."""
    return (factors[0] @ khatri_rao(factors[1:]).T).reshape([len(factor) for factor in factors])


def khatri_rao(factors: Sequence[np.ndarray]) -> np.ndarray:
    return functools.reduce(lambda a, b: (a[:, None] * b).reshape(-1, a.shape[1]), factors)


def _dense_loss(data: np.ndarray, factors: list[np.ndarray], beta: float) -> float:
    cells, model = data.ravel(), expand(factors).ravel()
    blocks = (slice(first, first + _BLOCK) for first in range(0, len(cells), _BLOCK))
    return sum(_cell_losses(cells[block], model[block], beta).sum() for block in blocks)


def _sparse_loss(data: Any, factors: list[np.ndarray], beta: float) -> float:
    """The loss as if every cell were zero, corrected at the stored ones."""
    if beta not in (1, 2):
        raise ValueError(f"the loss of sparse data needs beta 1 or 2, not {beta}")
    cells = data.tocoo()
    total = np.prod([f.sum(axis=0) if beta == 1 else f.T @ f for f in factors], axis=0).sum() / beta
    for first in range(0, cells.nnz, _BLOCK // 8):
        block = slice(first, first + _BLOCK // 8)
        rows = [
            factor.take(index[block], axis=0) for factor, index in zip(factors, cells.coords, strict=True)
        ]
        model = np.einsum("ik,ik->i", functools.reduce(np.multiply, rows[:-1]), rows[-1])
        total += (_cell_losses(cells.data[block], model, beta) - model**beta / beta).sum()
    return total


def _cell_losses(x: np.ndarray, y: np.ndarray, beta: float) -> np.ndarray:
    x = x.astype(np.float64, copy=False)
    if beta == 2:
        return (x - y) ** 2 / 2
    y = np.maximum(y, _LEAST_MODEL)
    if beta == 1:
        return x * np.log(np.where(x > 0, x / y, 1)) - x + y
    if beta == 0:
        return x / y - np.log(x / y) - 1
    return (x**beta + y**beta * (beta - 1 - beta * x / y)) / (beta * (beta - 1))
