"""What a fit's training samples say of new ones: the shrinkage's prior, with their mean and their noise."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnfactor.data.prepared import Data
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Block
from nnfactor.kernels.prior import RowPrior
from nnfactor.plugin import Divergence
from nnfactor.solve.shrinkage import Prior, power_for, thin_slices

# After an exact fit, this share of a poor model's loss still settles what a sample's cells leave open.
_LEAST_LOSS = 1e-7


class Training(NamedTuple):
    """In the data's units."""

    shrinkage: float
    cell_loss: float
    unit_prior: RowPrior
    """The prior of a fit whose mean loss is one."""

    def shares(self, data: Data, samples: Block) -> np.ndarray:
        """For each new sample that needs the prior, the mean weight of its observed cells. Otherwise 0.

        After a fit with shrinkage every sample needs it, so that its coefficients are like the fit's own.
        """
        weights = data.survey.slices[0][1] * data.rule.weight_scale
        if not (self.unit_prior.pull and (self.shrinkage or data.survey.missing)):
            return np.zeros(len(weights))
        cells = math.prod(data.shape[1:])
        counts = np.maximum(_observed_counts(samples, cells), 1)
        thin = thin_slices(len(self.unit_prior.rates), counts, cells)
        return weights / counts * (thin | bool(self.shrinkage))

    def prior(self, data: Data) -> RowPrior:
        """In the solver's units, and as strong as in a fit that has reached the training loss."""
        pull, power, rates = self.unit_prior
        loss = self.cell_loss / (data.loss_unit * data.rule.weight_scale)
        loss += _LEAST_LOSS * float(data.typical_cell_loss(np.ones(1))[0])
        return RowPrior(pull * loss, power, rates * data.scale.unit)


def unit_prior(
    weights: np.ndarray, factors: Sequence[np.ndarray], mode: int, divergence: Divergence, strength: float
) -> RowPrior:
    """The prior on the coefficients along `mode`, in a fit whose mean loss is one."""
    used = np.all([weights > 0, *(factor.any(axis=0) for factor in factors)], axis=0)
    rates = np.zeros(len(weights))
    if not (strength and used.any()):
        return RowPrior(0.0, 1.0, rates)
    means = factors[mode].mean(axis=0, dtype=np.float64)[used]
    shapes, rates[used] = factors[mode][:, used] / means, 1 / (means * weights[used])
    power = power_for(shapes.mean(axis=1), divergence)
    slope_of_asinh = 1 / math.hypot(1, Prior(power).terms(shapes).value / (2 * shapes.size))
    return RowPrior(2 * strength * slope_of_asinh, power, rates)


def _observed_counts(samples: Block, cells: int) -> np.ndarray:
    starts, _, values, weights = samples.cells
    holes = np.isnan(values) if weights is None else np.isnan(values) | (weights == 0)
    present = np.diff(starts) if isinstance(samples, Sparse) and samples.stored_only else float(cells)
    return present - np.diff(np.searchsorted(np.flatnonzero(holes), starts))
