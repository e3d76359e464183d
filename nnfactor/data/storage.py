"""What every way of storing data answers. All the answers add up over blocks of the data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from nnfactor.data.factor import Factors
from nnfactor.data.stored import Cells
from nnfactor.kernels.cells import Rule


class Sums(NamedTuple):
    """One mode's terms summed over the cells, as (rank, size) arrays, and the loss if it was asked for."""

    numerator: np.ndarray
    denominator: np.ndarray | None
    """(rank, 1) where it is the same for every entry, and None under a rule without a divergence."""
    loss: Any
    """A number, or an array that holds one."""


@dataclass(frozen=True)
class Survey:
    """Facts about the observed cells, in the data's own units."""

    slices: list[np.ndarray]
    """For each mode, (2, size): each slice's weighted sum of positive cells, and its sum of weights."""
    missing: int
    zeros: int
    negatives: int
    negative_sum: float
    least_positive: float
    largest: float
    most_negative: float
    norm: float
    """The root of the weighted sum of squares."""
    most_negative_at: tuple[int, ...] = ()
    largest_weight: float = 1.0
    complete: bool = True
    """Whether every cell is observed, with weight one."""


def merge_surveys(shape: tuple[int, ...], blocks: Iterable[tuple[tuple[slice, ...], Survey]]) -> Survey:
    """The survey of an array from those of the blocks that tile it."""
    slices, places, surveys = [np.zeros((2, size)) for size in shape], [], []
    for place, survey in blocks:
        for total, span, part in zip(slices, place, survey.slices, strict=True):
            with np.errstate(over="ignore"):  # A sum that overflows is reported by the checks.
                total[:, span] += part
        places.append(place)
        surveys.append(replace(survey, slices=[]))
    place, worst = min(zip(places, surveys, strict=True), key=lambda block: block[1].most_negative)
    return Survey(
        slices,
        missing=sum(survey.missing for survey in surveys),
        zeros=sum(survey.zeros for survey in surveys),
        negatives=sum(survey.negatives for survey in surveys),
        negative_sum=sum(survey.negative_sum for survey in surveys),
        least_positive=min(survey.least_positive for survey in surveys),
        largest=max(survey.largest for survey in surveys),
        most_negative=worst.most_negative,
        norm=math.hypot(*(survey.norm for survey in surveys)),
        most_negative_at=tuple(
            span.start + i for span, i in zip(place, worst.most_negative_at, strict=False)
        ),
        largest_weight=max(survey.largest_weight for survey in surveys),
        complete=all(survey.complete for survey in surveys),
    )


class Storage(Protocol):
    """Data of any order, with its missing cells and weights."""

    shape: tuple[int, ...]

    @property
    def survey(self) -> Survey:
        """Made on first use. A block of a larger array is given the whole array's, without its `slices`."""

    def sums(
        self, rule: Rule, factors: Factors, mode: int, with_loss: bool, quarter: int | None = None
    ) -> Sums:
        """The rule's terms times the other modes' Khatri-Rao product. Only a divergence gives a loss.

        With `quarter`, for a matrix under a divergence that leaves no zeros implicit: only the other mode's
        slices `quarter::4` count.
        """

    def loss(self, rule: Rule, factors: Factors) -> Any:
        """The rule's loss alone, as in `Sums`."""

    def gram_times(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        """(factor @ X) @ X.T for the unfolding X along `mode`, under a rule without a divergence."""


class Local(Storage, Protocol):
    """Data in this process, which may be one block of a larger array."""

    def project(self, rule: Rule, mode: int, factor: np.ndarray) -> Any:
        """factor @ X as (rank, fibers), in C order of the other modes. Results add up along `mode`."""

    def expand(self, rule: Rule, mode: int, fibers: Any) -> np.ndarray:
        """fibers @ X.T, for what `project` returned."""


class Block(Local, Protocol):
    """Data in one piece in memory."""

    @property
    def cells(self) -> Cells:
        """The cells that it stores, sorted along mode 0."""
