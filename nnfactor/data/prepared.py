"""The data as the solver sees them: checked, in units of their mean, and with zeros made legal."""

import functools
import math
from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factors
from nnfactor.data.storage import Storage, Sums, Survey
from nnfactor.kernels.cells import Rule
from nnfactor.kernels.recording import in_numpy
from nnfactor.plugin import Divergence

# Negative cells no larger than this many roundings of the largest cell are dust, and count as zero.
_DUST = 16
_MOST_NEGATIVE_SHARE = 0.1


class Scale(NamedTuple):
    """What a fit took from its data, which new samples must be read with too."""

    unit: float
    """The solver sees the data divided by this."""
    zero_floor: float | None
    """What exact zeros were replaced by, if the divergence needs positive data."""


class Data:
    """A storage under a divergence. Everything that it returns is in the solver's units.

    With `scale`, these are some new samples for an earlier fit, and the caller has checked their signs.
    """

    def __init__(
        self, storage: Storage, divergence: Divergence, dtype: np.dtype, scale: Scale | None = None
    ) -> None:
        self.storage, self.divergence, self.shape = storage, divergence, storage.shape
        self.survey: Survey = storage.survey
        survey, size = self.survey, math.prod(self.shape)
        check_finite(survey)
        total, weight = survey.slices[0].sum(axis=1).tolist()
        if survey.missing == size and scale is None:
            raise ValueError("every cell of the data is missing")
        signed = has_negatives(survey, dtype)
        if signed and scale is None:
            check_negatives(survey, divergence)
        signed = signed and divergence.domain == "real"
        self.observed = size - survey.missing
        self.nonzeros = self.observed - survey.zeros
        self.total_weight, self.all_zero = weight, total == 0
        self.with_blanks = [m for m, sums in enumerate(survey.slices) if np.count_nonzero(sums) < sums.size]
        """The modes that have a slice without a positive cell."""
        mean = total / weight if total else 1.0
        self.scale = scale or _choose_scale(survey, mean, divergence, dtype)
        unit, floor = self.scale
        heaviest = survey.largest_weight or 1.0
        # Very sparse data lie so far above their mean that float32 could not square them.
        beyond_float32 = survey.largest / unit > 1e12 or not 1e-20 < heaviest < 1e20
        # And on a high baseline, all that there is to fit would be lost in its rounding.
        beyond_float32 |= self.nonzeros > survey.zeros and survey.least_positive > 0.9 * survey.largest
        self.dtype = np.dtype(np.float64) if beyond_float32 or divergence.needs_float64 else dtype
        self.result_dtype = dtype
        self.eps = 1e-9 if self.dtype == np.float32 else 1e-12
        self.mean = mean / unit
        self.weighted_count = weight / heaviest
        """The observed cells, each counted as its share of the largest weight."""
        self.coverage = self.weighted_count / size
        with np.errstate(over="ignore"):
            self.loss_unit = float(np.float64(unit) ** (divergence.homogeneity or 0) * heaviest)
        fill = (floor or 0.0) / unit
        reading, threshold = (self.dtype, 1 / unit, 1 / heaviest), -math.inf if signed else 0.0
        self.rule = Rule(divergence, *reading, threshold, fill)
        self._linear = Rule(None, *reading, threshold, fill)
        self._positive = Rule(None, *reading, 0.0, fill) if signed else self._linear

    @functools.cached_property
    def slice_means(self) -> list[np.ndarray]:
        """For each mode, the mean of each slice, kept positive."""
        means = []
        for mode, sums in enumerate(self.survey.slices):
            totals, weights = sums[0], sums[1]
            if mode in self.with_blanks:
                stand_ins = np.where(weights > 0, self.rule.fill or 1e-6, 1.0) * self.scale.unit
                totals, weights = np.where(totals > 0, totals, stand_ins), np.where(totals > 0, weights, 1)
            means.append((totals / weights / self.scale.unit).astype(self.dtype, copy=False))
        return means

    @functools.cached_property
    def typical_loss(self) -> float:
        """What a small loss is small against."""
        return self.weighted_count * self.typical_cell_loss(self.mean)

    @property
    def energy(self) -> float:
        """Half the weighted sum of the cells' squares, with the scale rounded as a pass has it."""
        rule, survey = self.rule, self.survey
        norm = survey.norm * math.sqrt(rule.weight_scale) * float(self.dtype.type(rule.scale))
        return (norm * norm + survey.complete * survey.zeros * rule.fill * rule.fill) / 2

    @functools.cached_property
    def contrast(self) -> float:
        """The cells' mean square over their squared mean: near 1 for faces, in the thousands for audio.

        Slices of zeros do not count, as any model fits them at once.
        """
        slices = (self.survey.slices[mode] for mode in self.with_blanks)
        filled = math.prod(weights[totals > 0].sum() / weights.sum() for totals, weights in slices)
        return max(1.0, float(2 * self.energy / self.weighted_count / self.mean**2 * filled))

    @property
    def spread(self) -> float:
        """The share of `typical_loss` that is left for data that vary little about their mean."""
        return min(1.0, max(4 * (self.contrast - 1), float(np.finfo(self.dtype).eps)))

    def typical_cell_loss(self, model: float) -> float:
        """The loss of a cell that is half as much again as this model."""
        value, parameters = self.divergence.value, self.divergence.parameters
        y = np.float64(model)  # It overflows to infinity, where a Python float would raise.
        if self.divergence.homogeneity is not None:
            return float(value(1.5, 1.0, *parameters) * y**self.divergence.homogeneity)
        with np.errstate(all="ignore"):
            return float(np.nan_to_num(value(1.5 * y, y, *parameters), posinf=0))

    def terms(self, factors: Factors, mode: int, with_loss: bool = False, quarter: int | None = None) -> Sums:
        """The divergence's numerator and denominator for `mode`, as in `Storage.sums`."""
        sums = self.storage.sums(self.rule, factors, mode, with_loss, quarter)
        if type(self.divergence).balance is Divergence.balance:
            return sums
        balanced = np.empty_like(sums.numerator), np.empty_like(sums.numerator)
        in_numpy(balanced, self.divergence.balance, sums.numerator, sums.denominator)
        return Sums(*balanced, sums.loss)

    def loss(self, factors: Factors) -> float:
        return float(self.storage.loss(self.rule, factors))

    def products(self, factors: Factors, mode: int) -> Sums:
        """The unfolding times the other modes' Khatri-Rao product."""
        return self.storage.sums(self._linear, factors, mode, with_loss=False)

    def gram_times(self, mode: int, factor: np.ndarray) -> np.ndarray:
        """(factor @ X) @ X.T for a (rank, size) array, with missing and negative cells as zero."""
        return self.storage.gram_times(self._positive, mode, np.ascontiguousarray(factor, self.dtype))


def _choose_scale(survey: Survey, mean: float, divergence: Divergence, dtype: np.dtype) -> Scale:
    tiny = float(np.finfo(dtype).tiny)
    unit = 1.0 if divergence.homogeneity is None else min(max(mean, tiny), 1 / tiny)
    if divergence.domain != "positive":
        return Scale(unit, None)
    return Scale(unit, max(min(survey.least_positive, mean) / 2, 1e-12 * mean))


def check_finite(survey: Survey) -> None:
    if math.inf in (survey.largest, -survey.most_negative):
        raise ValueError("the data hold infinite values; set those cells to NaN to leave them out of the fit")
    totals = survey.slices[0][0]
    if totals[totals.argmax()] + survey.negative_sum > 1e308 / len(totals):
        raise ValueError(
            f"the data reach {survey.largest:g} and their sum overflows; divide them by a constant"
        )


def has_negatives(survey: Survey, dtype: np.dtype) -> bool:
    """Whether any cell is negative beyond rounding."""
    return survey.most_negative < -_DUST * float(np.finfo(dtype).eps) * survey.largest


def check_negatives(survey: Survey, divergence: Divergence) -> None:
    """Raise unless the negative cells are noise that `divergence` can fit."""
    found = (
        f"the data hold {survey.negatives} negative cells, down to {survey.most_negative:g} "
        f"at {survey.most_negative_at}"
    )
    share = survey.negative_sum / (survey.negative_sum + survey.slices[0][0].sum())
    if share > _MOST_NEGATIVE_SHARE:
        raise ValueError(
            f"{found}. They make up {share:.0%} of the absolute sum, so the data are signed, and a "
            "nonnegative model cannot fit them: pass the values before centring, or subtract their minimum"
        )
    if divergence.domain != "real":
        raise ValueError(
            f"{found}, where {divergence!r} is undefined: set them to 0 or to NaN (missing), "
            'or use divergence="frobenius", which fits negative noise as it is'
        )
