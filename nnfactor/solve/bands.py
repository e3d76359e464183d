"""Gives new samples a unit of their own where the fit's would make their loss overflow or vanish."""

import sys
from collections.abc import Iterator

import numpy as np

from nnfactor.data.prepared import Data
from nnfactor.data.storage import Block
from nnfactor.solve.counts import slice_sums

# In powers of two: a band's width, which float32 can hold, and how far from one a loss's terms may lie.
_WIDTH, _RANGE = 128, 600


def bands(data: Data, samples: Block, shares: np.ndarray) -> Iterator[tuple[Data, np.ndarray | bool]]:
    """The data in each unit that is needed, with the samples to solve in it.

    A prior (for samples with `shares`) or a replaced zero ties a sample to the fit's own unit.
    """
    survey, unit, divergence = data.survey, data.scale.unit, data.divergence
    reach = 2.0 ** (_WIDTH / 2)
    if unit / reach < survey.least_positive and survey.largest < unit * reach:
        yield data, True
        return
    totals, weights = survey.slices[0]
    sizes, filled = np.zeros(len(totals)), totals > 0
    sizes[filled] = np.log2(totals[filled]) - np.log2(weights[filled]) - np.log2(unit)
    tied = (shares > 0) | (divergence.homogeneity is None)
    if data.rule.fill:
        tied |= slice_sums(samples, samples.cells.values == 0) > 0
    like_zeros = (sizes < 0) & (shares > 0) & divergence.zero_adds_nothing
    _check_sizes(data, sizes[tied & ~like_zeros])
    shifts = np.rint(sizes / _WIDTH).astype(int) * _WIDTH * ~tied
    for shift in np.unique(shifts):
        with np.errstate(over="ignore"):
            own = float(np.clip(np.ldexp(unit, shift), sys.float_info.min, 1 / sys.float_info.min))
        scale = data.scale._replace(unit=own)
        yield Data(samples, divergence, np.dtype(np.float64), scale) if shift else data, shifts == shift


def _check_sizes(data: Data, sizes: np.ndarray) -> None:
    degree = data.divergence.homogeneity or 0
    limit = _RANGE / max(abs(degree), abs(degree - 2), 2)
    if len(beyond := sizes[abs(sizes) > limit]):
        raise ValueError(
            f"a new sample's mean is about 1e{beyond[0] * np.log10(2):+.0f} times the fit's unit of "
            f"{data.scale.unit:.3g}, but with shrinkage, replaced zeros or a divergence that is not "
            f"homogeneous it must be within a factor of {2**limit:.0e}; use the training data's units"
        )
