"""The nonnegative coefficients of new samples on a fixed basis. Each sample takes its own steps and stops
by itself, so that its result does not depend on the rest of the batch.
"""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np

from nnfactor.data.basis import basis_gram
from nnfactor.data.factor import Factor
from nnfactor.data.prepared import Data, Scale
from nnfactor.data.sparse import Sparse
from nnfactor.data.storage import Block
from nnfactor.data.stored import Cells
from nnfactor.kernels.arithmetic import times
from nnfactor.kernels.batch import newton_minima, quadratic_minima
from nnfactor.kernels.cells import Job, source
from nnfactor.kernels.factors import row_dots
from nnfactor.kernels.newton import Loss
from nnfactor.kernels.prior import RowPrior
from nnfactor.kernels.sample import Basis
from nnfactor.plugin import Divergence
from nnfactor.solve.bands import bands
from nnfactor.solve.training import Training, no_prior

# A row of a factor this far below its columns' means is held up by the floor alone: its slice was empty in
# training, and coefficients would explode to explain it.
_UNREACHED = 1e-12
# Above the rounding of a sum or a Gram matrix in float64.
_MARGIN = 1e-13


def coefficients(
    samples: Block,
    factors: Sequence[np.ndarray],
    divergence: Divergence,
    dtype: np.dtype,
    scale: Scale,
    training: Training,
) -> np.ndarray:
    """(samples, rank) coefficients for samples along mode 0. Those left out, or without cells, get NaN."""
    data = Data(samples, divergence, dtype, scale)
    totals, weights = data.survey.slices[0]
    found = np.zeros((len(totals), factors[0].shape[1]))
    shares = training.shares(data, samples)
    shrunk = shares > 0
    wanted = shrunk if training.thin_only else weights > 0
    by_gram = divergence.quadratic and data.survey.largest_weight == 1
    whole = wanted & ~shrunk & (weights == math.prod(data.shape[1:])) & by_gram
    left = (wanted ^ whole) & ((totals > 0) | shrunk) if divergence.zero_adds_nothing else wanted ^ whole
    for band, members in bands(data, samples, shares):
        if len(chosen := (members & whole).nonzero()[0]):
            found[chosen] = _least_squares(band, factors, chosen) * band.scale.unit
        if len(chosen := (members & left).nonzero()[0]):
            prior = training.prior(band) if shrunk[chosen].any() else no_prior(training.rank)
            found[chosen] = _newton(band, samples, factors, chosen, prior, shares[chosen]) * band.scale.unit
    found[~wanted] = np.nan
    return found


def _least_squares(data: Data, factors: Sequence[np.ndarray], chosen: np.ndarray) -> np.ndarray:
    """Samples with every cell share one Gram matrix, and need a single pass over the data."""
    rows = [np.array(factor.T, np.float64, order="C") for factor in factors]
    scales = [np.where(squares, squares, 1) ** -0.5 for squares in map(row_dots, rows, rows)]
    units = [times(each, scale, data.dtype) for each, scale in zip(rows, scales, strict=True)]
    unread = np.empty((len(scales[0]), data.shape[0]), data.dtype)
    targets = data.products([Factor(each) for each in (unread, *units)], 0).numerator
    gram = basis_gram([each.T for each in units])
    gram.flat[:: len(gram) + 1] += _MARGIN
    return quadratic_minima(gram, np.ascontiguousarray(targets.T[chosen], np.float64)) * math.prod(scales)


def _newton(
    data: Data,
    samples: Block,
    factors: Sequence[np.ndarray],
    chosen: np.ndarray,
    prior: RowPrior,
    shares: np.ndarray,
) -> np.ndarray:
    starts, others, _, _ = cells = samples.cells
    table = _as_argument(np.concatenate(factors) if len(factors) > 1 else factors[0], np.float64)
    ends = [0, *itertools.accumulate(data.shape[1:])]
    means = np.array([np.full(b - a, 1 / (b - a)) @ table[a:b] for a, b in itertools.pairwise(ends)])
    floors = means * (0 if data.divergence.domain == "positive" else _UNREACHED)
    basis = Basis(table, np.array(ends), floors, _as_argument(others, np.int64))
    has_zeros = isinstance(samples, Sparse) and not samples.stored_only
    loss = _loss(data, cells, has_zeros, factors, means.prod(axis=0))
    totals, weights = data.survey.slices[0][:, chosen]
    levels = np.where(totals > 0, totals / weights * data.rule.scale, data.rule.fill or 1e-6)
    if data.divergence.zero_adds_nothing:  # The prior holds up a sample that is all but zero.
        levels = np.maximum(levels, 1e-6 * (shares > 0))
    spans = np.array([starts[chosen], starts[chosen + 1]], np.int64)
    return newton_minima(basis, loss, prior, spans, levels, shares)


def _loss(
    data: Data, cells: Cells, has_zeros: bool, factors: Sequence[np.ndarray], sizes: np.ndarray
) -> Loss:
    """With `has_zeros`, the cells that are not stored are observed zeros."""
    rule, (_, _, values, weights) = dataclasses.replace(data.rule, dtype=np.dtype(np.float64)), cells
    hidden = 0 if has_zeros else math.prod(data.shape) - len(values)
    complete = weights is None and data.survey.missing == hidden
    arrays = values[None], None if weights is None else weights[None]
    with_value, without = (source(rule, Job(2, loss, complete, has_zeros), *arrays) for loss in (True, False))
    zeros = np.zeros((1, len(sizes)))
    if has_zeros and rule.denominator is None:
        zeros = np.vstack([zeros, basis_gram(factors)])
    elif has_zeros:
        zeros[0] = rule.denominator * sizes * float(math.prod(data.shape[1:]))
    # The share of missing cells is subtracted from the zeros', and what is left must not round below zero.
    return Loss(with_value, without, zeros * (1 + _MARGIN), sizes, data.divergence.quadratic)


def _as_argument(array: np.ndarray, dtype: type) -> np.ndarray:
    """In the one form that the solver is compiled for."""
    return np.require(array, dtype, ("C", "W"))
