"""A penalty that gives neighbours in a graph similar coefficients."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from nnfactor.plugin import Evaluate, Mode, Penalty, quadratic_form


@dataclass(frozen=True)
class Laplacian(Penalty):
    """f(U) = tr(U'(D - W)U) / 2, for W the symmetric part of `graph` and D its row sums on the diagonal.

    Without a `graph`, each slice of the mode is joined to its five nearest in the data.
    """

    graph: Any = field(default=None, repr=False)
    modes = "samples"
    default_strength = 30.0
    degrees = (0, 2)

    def bind(self, mode: Mode) -> Evaluate:
        graph = nearest_neighbours(mode) if self.graph is None else csr_array(self.graph, dtype=float)
        if graph.shape != (mode.size, mode.size):
            raise ValueError(f"graph has shape {graph.shape}, but mode {mode.index} has {mode.size} slices")
        if not (np.isfinite(graph.data) & (graph.data >= 0)).all():
            raise ValueError("graph must hold finite, nonnegative weights")
        weights = (graph + graph.T) / 2
        totals = weights.sum(axis=1)[:, None]
        return lambda factor: quadratic_form(factor, plus=totals * factor, minus=weights @ factor)


def nearest_neighbours(mode: Mode, count: int = 5, dimensions: int = 10) -> csr_array:
    """Join each slice to its nearest, along about the leading singular vectors of the unfolding."""
    basis = np.random.default_rng(0).random((mode.size, dimensions))
    for _ in range(3):
        basis = np.linalg.qr(mode.gram_times(basis))[0]
    squares, rotation = np.linalg.eigh(basis.T @ mode.gram_times(basis))
    points = basis @ rotation * np.sqrt(np.abs(squares))
    # The nearest of all is the slice itself, and that edge adds nothing to f.
    found = min(count + 1, mode.size)
    ends = np.ravel(KDTree(points).query(points, found)[1])
    starts = np.repeat(np.arange(mode.size), found)
    return csr_array((1.0 * (starts != ends), (starts, ends)), (mode.size, mode.size))
