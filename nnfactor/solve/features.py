"""Linear features of samples (Zafeiriou 2009, equations 45 to 49): their products with a basis Z, mixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnfactor.data.basis import basis_gram, formed
from nnfactor.data.factor import Factor
from nnfactor.data.storage import Storage
from nnfactor.kernels.cells import Rule

LINEAR_METHODS = ("correlation", "orthogonal", "pinv")
# Directions that the unit-norm basis spans by less than this, squared, count as not spanned.
_SPANNED = 1e-12


def linear_features(samples: Storage, factors: Sequence[np.ndarray], mode: int, method: str) -> np.ndarray:
    """(samples, rank) features of the slices along `mode`, without forming Z. factors[mode] is not used."""
    arrays = [np.ascontiguousarray(array.T, np.float64) for array in factors]
    arrays[mode] = np.zeros((len(arrays[0]), samples.shape[mode]))
    as_stored = Rule(None, np.dtype(np.float64), threshold=-np.inf)
    correlations = samples.sums(
        as_stored, [Factor(array) for array in arrays], mode, with_loss=False
    ).numerator
    return np.ascontiguousarray(_mixed(correlations.T, _basis(factors, mode), method))


def plain_features(samples: Any, factors: Sequence[np.ndarray], mode: int, method: str) -> np.ndarray | None:
    """The same as one matrix product, for NumPy's floats. None if that needs a copy, or is not finite."""
    if type(samples) is not np.ndarray or samples.dtype not in (np.float64, np.float32):
        return None
    basis, count = _basis(factors, mode), samples.shape[mode]
    if len(basis) == 1 and samples.flags.forc:
        rows = samples.T if mode else samples
    elif mode in (0, len(basis)) and samples.flags.c_contiguous and count >= basis[0].shape[1]:
        rows = samples.reshape(-1, count).T if mode else samples.reshape(count, -1)
    else:
        return None
    with np.errstate(all="ignore"):
        mixed = _mixed(formed(basis).T, basis, method)
        features = rows @ mixed.astype(samples.dtype, copy=False)
    # A missing or infinite cell spoils its sample's features, so the cells need no pass of their own.
    return features if np.isfinite(features).all() else None


def _basis(factors: Sequence[np.ndarray], mode: int) -> list[np.ndarray]:
    return [factor.astype(np.float64, copy=False) for m, factor in enumerate(factors) if m != mode]


def _mixed(columns: np.ndarray, basis: Sequence[np.ndarray], method: str) -> np.ndarray:
    """`columns`, one for each component, combined as the method combines those of Z."""
    if method == "correlation":
        return columns
    gram = basis_gram(basis)
    norms = np.sqrt(gram.diagonal())
    norms[norms == 0] = 1
    gram = gram / norms / norms[:, None]
    mixing = _orthogonal(gram) if method == "orthogonal" else _pseudo_inverse(gram) / norms
    return columns @ (mixing / norms[:, None])


def _inverse_root(gram: np.ndarray) -> np.ndarray | None:
    """R^-1 of Z = QR, if every direction is clearly spanned."""
    try:
        inverse = np.linalg.inv(np.linalg.cholesky(gram).T)
    except np.linalg.LinAlgError:
        return None
    return inverse if np.vdot(inverse, inverse) * len(gram) * _SPANNED < 1 else None


def _orthogonal(gram: np.ndarray) -> np.ndarray:
    """R^-1, if need be by Gram-Schmidt, which gives a column that adds nothing a zero feature."""
    if (inverse := _inverse_root(gram)) is not None:
        return inverse
    inverse = np.eye(len(gram))
    for k, column in enumerate(inverse.T):
        for _ in range(2):
            column -= inverse[:, :k] @ (inverse[:, :k].T @ (gram @ column))
        square = column @ gram @ column
        column *= 1 / np.sqrt(square) if square > _SPANNED * (column @ column) else 0
    return inverse


def _pseudo_inverse(gram: np.ndarray) -> np.ndarray:
    root = _inverse_root(gram)
    return np.linalg.pinv(gram, _SPANNED, hermitian=True) if root is None else root @ root.T
