"""A fit's basis Z, the Khatri-Rao product of (size, rank) factors as users hold them."""

import functools
from collections.abc import Sequence

import numpy as np

from nnfactor.data.factor import khatri_rao
from nnfactor.kernels.threads import limit_threads


def formed(basis: Sequence[np.ndarray]) -> np.ndarray:
    """Z', for BLAS to multiply: idle threads of ours would hold up its own."""
    if len(basis) == 1:
        return basis[0].T
    with limit_threads(1):
        return khatri_rao([factor.T for factor in basis])


def basis_gram(basis: Sequence[np.ndarray]) -> np.ndarray:
    """Z'Z in float64."""
    exact = [factor.astype(np.float64, copy=False) for factor in basis]
    return functools.reduce(np.multiply, [factor.T @ factor for factor in exact])
