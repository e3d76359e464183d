"""How well several fits of the same data agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nnfactor.result.factorization import Factorization

# The consensus holds a number for each pair of samples, so larger data are subsampled.
_CONSENSUS_SAMPLES = 1000


def best_of(fits: Sequence[Factorization]) -> Factorization:
    """The first fit with the lowest objective and, if there are others, its `stability` across them."""
    best = min(fits, key=lambda fit: fit.objective)
    if len(fits) == 1:
        return best
    return replace(best, stability=np.mean([_matches(best, fit) for fit in fits if fit is not best], axis=0))


def _matches(fit: Factorization, other: Factorization) -> np.ndarray:
    """The cosine between each of `fit`'s rank-one terms and its partner in `other`, paired at their best."""
    from scipy.optimize import linear_sum_assignment  # Importing it takes longer than a small fit.

    cosines = np.ones((fit.rank, fit.rank))
    for ours, theirs in zip(fit.factors, other.factors, strict=True):
        cosines *= unit_columns(ours).T @ unit_columns(theirs)
    cosines[list(fit.dead_components)] = cosines[:, list(other.dead_components)] = 0
    return np.minimum(cosines[linear_sum_assignment(cosines, maximize=True)], 1)


def unit_columns(factor: np.ndarray) -> np.ndarray:
    """In float64, with columns of length one. Empty columns stay empty."""
    scaled = factor / np.maximum(factor.max(axis=0), np.finfo(np.float64).tiny, dtype=np.float64)
    return scaled / np.maximum(np.linalg.norm(scaled, axis=0), 1)


def cophenetic_correlation(fits: Sequence[Factorization], rng: np.random.Generator) -> float:
    """How tree-like the consensus is, when each fit puts each sample in its largest component.

    Brunet, Tamayo, Golub and Mesirov (2004). It is 1 if all fits cluster the samples alike.
    """
    from scipy.cluster.hierarchy import cophenet, linkage
    from scipy.spatial.distance import pdist

    size = fits[0].shape[fits[0].sample_mode]
    samples = np.sort(rng.choice(size, min(size, _CONSENSUS_SAMPLES), replace=False))
    distances = pdist(np.transpose([_clusters(fit, samples) for fit in fits]), "hamming")
    if len(distances) < 2 or np.ptp(distances) == 0:
        return 1.0
    return float(cophenet(linkage(distances, "average"), distances)[0])


def _clusters(fit: Factorization, samples: np.ndarray) -> np.ndarray:
    sums = [factor.sum(axis=0, dtype=np.float64) for factor in fit.factors]
    del sums[fit.sample_mode]
    return (fit.factors[fit.sample_mode][samples] * (fit.weights * np.prod(sums, axis=0))).argmax(axis=1)
