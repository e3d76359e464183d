"""What the papers compare with, and the classifier that every method shares."""

import numpy as np
import scipy.linalg
from sklearn.covariance import shrunk_covariance
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

from benchmarks.papers.faces import flat

SHRINKAGE = 0.1


def nearest(
    features: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray, metric: str = "euclidean"
) -> np.ndarray:
    """The label of each test sample's nearest training sample."""
    rows = flat(features).astype(np.float64)
    return KNeighborsClassifier(1, metric=metric).fit(rows[train], labels[train]).predict(rows[test])


def accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    return 100 * float(np.mean(predicted == labels))


def eigenfaces(images: np.ndarray, train: np.ndarray, rank: int) -> np.ndarray:
    """Every image's first principal components: `rank` of them, or as many as the training set has."""
    rows = flat(images)
    return PCA(min(rank, len(train) - 1, rows.shape[1]), svd_solver="full").fit(rows[train]).transform(rows)


def lda(
    features: np.ndarray, labels: np.ndarray, train: np.ndarray, shrinkage: float = SHRINKAGE
) -> np.ndarray:
    """Every sample's centred discriminant features. On `eigenfaces` these are Fisherfaces."""
    centred = features - features[train].mean(axis=0, dtype=np.float64)
    analysis = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage)
    return analysis.fit(centred[train], labels[train]).transform(centred)


def lnmf(rows: np.ndarray, rank: int, sweeps: int, seed: int) -> np.ndarray:
    """The (pixels, rank) basis of local NMF (Li et al. 2001), whose rule depends on the data's scale."""
    rng, data = np.random.default_rng(seed), rows.T.astype(np.float64)
    basis, coefficients = rng.random((len(data), rank)), rng.random((rank, len(rows)))
    for _ in range(sweeps):
        coefficients = np.sqrt(coefficients * (basis.T @ (data / (basis @ coefficients))))
        basis *= data / (basis @ coefficients) @ coefficients.T
        basis = np.maximum(basis / basis.sum(axis=0), 1e-30)
    return basis


def multilinear_lda(
    images: np.ndarray, labels: np.ndarray, train: np.ndarray, size: int, rounds: int = 10
) -> np.ndarray:
    """Every image projected on `size` discriminant directions along each side (after Yan et al. 2007)."""
    centred = images - images[train].mean(axis=0, dtype=np.float64)
    between = np.array([centred[train][labels[train] == label].mean(axis=0) for label in labels[train]])
    spreads = np.array([between, centred[train] - between])
    sides = [np.eye(length) for length in images.shape[1:]]
    for _ in range(rounds):
        for side, spread in enumerate((spreads, spreads.swapaxes(2, 3))):
            projected = spread @ sides[1 - side]
            s_b, s_w = (projected @ projected.swapaxes(2, 3)).sum(axis=1)
            sides[side] = scipy.linalg.eigh(s_b, shrunk_covariance(s_w, SHRINKAGE))[1][:, -size:]
            # Otherwise the two sides trade their scale from round to round.
            sides[side] /= np.linalg.norm(sides[side])
    return flat(sides[0].T @ centred @ sides[1])
