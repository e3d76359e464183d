"""What a fit's training samples say of new ones: the shrinkage's prior, with their mean and their noise."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnfactor.data.prepared import Data
from nnfactor.data.storage import Block
from nnfactor.kernels.prior import RowPrior
from nnfactor.plugin import Divergence
from nnfactor.solve.counts import sample_counts
from nnfactor.solve.exposure import are_thin, lack_much
from nnfactor.solve.shrinkage import Prior, power_for

# After an exact fit, this share of a poor model's loss still settles what a sample's cells leave open.
_LEAST_LOSS = 1e-7
# Fewer cells than the rank, at this many times the training data's mean weight, only pin a sample's model.
_HEAVY = 10


@dataclass
class Training:
    rank: int
    shrinkage: float
    cell_loss: float
    """In the solver's units, where it cannot overflow."""
    mean_weight: float
    make_prior: Callable[[], RowPrior]
    thin_only: bool = False
    """Whether these are the fit's own slices, of which only the thin ones are to be solved."""

    @functools.cached_property
    def unit_prior(self) -> RowPrior:
        """The prior of a fit whose mean loss is one. It reads all the factors, and few calls need it."""
        return self.make_prior()

    def __getstate__(self) -> dict[str, Any]:
        """A Dask task gets the prior, in place of the training samples' factor."""
        return vars(self) | {"unit_prior": self.unit_prior, "make_prior": None}

    def shares(self, data: Data, samples: Block) -> np.ndarray:
        """For each new sample that needs the prior, the mean weight of its cells that count. Otherwise 0.

        After a fit with shrinkage, samples with holes get coefficients like the fit's own. Complete ones need
        no prior, which would only bias those of an unusual size.
        """
        weights, cells = data.survey.slices[0][1], math.prod(data.shape[1:])
        if data.survey.complete:
            return np.zeros(len(weights))
        observed, counts = sample_counts(samples, data.divergence.homogeneity or 0)
        pinned = (counts < self.rank) & (weights > _HEAVY * self.mean_weight * counts)
        counts = np.maximum(np.where(pinned & (not self.shrinkage), observed, counts), 1)
        needy = are_thin(self.rank, counts, cells) | (lack_much(counts, cells) & bool(self.shrinkage))
        if not (needy.any() and self.unit_prior.pull):
            return np.zeros(len(weights))
        return weights * data.rule.weight_scale / counts * needy

    def prior(self, data: Data) -> RowPrior:
        """In the solver's units, and as strong as in a fit that has reached the training loss."""
        pull, power, rates = self.unit_prior
        loss = self.cell_loss + _LEAST_LOSS * data.typical_cell_loss(1.0)
        return RowPrior(pull * loss, power, rates * data.scale.unit)


def unit_prior(
    weights: np.ndarray, factors: Sequence[np.ndarray], mode: int, divergence: Divergence, strength: float
) -> RowPrior:
    """The prior on the coefficients along `mode`, in a fit whose mean loss is one."""
    used = np.all([weights > 0, *(factor.any(axis=0) for factor in factors)], axis=0)
    if not (strength and used.any()):
        return no_prior(len(weights))
    rates = np.zeros(len(weights))
    means = factors[mode].mean(axis=0, dtype=np.float64)[used]
    shapes, rates[used] = factors[mode][:, used] / means, 1 / (means * weights[used])
    power = power_for(shapes.mean(axis=1), divergence)
    slope_of_asinh = 1 / math.hypot(1, Prior(power).terms(shapes).value / (2 * shapes.size))
    return RowPrior(2 * strength * slope_of_asinh, power, rates)


def no_prior(rank: int) -> RowPrior:
    return RowPrior(0.0, 1.0, np.zeros(rank))
