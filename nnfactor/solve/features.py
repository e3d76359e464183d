"""Linear features of samples (Zafeiriou 2009, equations 45 to 49), without forming the basis Z."""

from collections.abc import Callable, Sequence

import numpy as np

from nnfactor.data.factor import Factor, other_gram
from nnfactor.data.storage import Storage
from nnfactor.kernels.cells import Rule

# Directions that the unit-norm basis spans by less than this, squared, count as not spanned.
_SPANNED = 1e-12


def linear_features(samples: Storage, factors: Sequence[np.ndarray], mode: int, method: str) -> np.ndarray:
    """(samples, rank) features of the slices along `mode`, whose own entry in `factors` is not used."""
    arrays = [np.ascontiguousarray(array.T, np.float64) for array in factors]
    arrays[mode] = np.zeros((len(arrays[0]), samples.shape[mode]))
    held = [Factor(array) for array in arrays]
    as_stored = Rule(None, np.dtype(np.float64), threshold=-np.inf)
    correlations = samples.sums(as_stored, held, mode, with_loss=False).numerator.T
    if method == "correlation":
        return np.ascontiguousarray(correlations)
    gram = other_gram(held, mode)
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    return correlations / norms @ _MAPS[method](gram / norms / norms[:, None], norms)


def _orthogonal(gram: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """R^-1 of Z = QR, by Gram-Schmidt on the Gram matrix. A column that adds nothing gets a zero feature."""
    inverse = np.eye(len(gram))
    for k, column in enumerate(inverse.T):
        for _ in range(2):
            column -= inverse[:, :k] @ (inverse[:, :k].T @ (gram @ column))
        square = column @ gram @ column
        column *= 1 / np.sqrt(square) if square > _SPANNED * (column @ column) else 0
    return inverse


def _pseudo_inverse(gram: np.ndarray, norms: np.ndarray) -> np.ndarray:
    return np.linalg.pinv(gram, _SPANNED, hermitian=True) / norms


_MAPS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "orthogonal": _orthogonal,
    "pinv": _pseudo_inverse,
}
LINEAR_METHODS = ("correlation", *_MAPS)
