"""An array in blocks. Each answer is a sum of the blocks' answers; subclasses say where those are found."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from nnfactor.data import tiling
from nnfactor.data.factor import Factor, Factors
from nnfactor.data.storage import Local, Sums, Survey, merge_surveys
from nnfactor.data.tiling import Place, alike_in, cuts
from nnfactor.kernels.cells import Rule


class Request(NamedTuple):
    """A call of `work(block, *shared)` on the block with this number. It may be sent to another process."""

    number: int
    work: Callable[..., Any]
    shared: tuple[Any, ...] = ()


class Tiled(ABC):
    """Blocks at `places`, which form a grid in C order."""

    def __init__(self, shape: tuple[int, ...], places: list[Place]) -> None:
        self.shape, self._places = shape, places
        self._survey: Survey | None = None

    @abstractmethod
    def _totals(self, groups: Iterable[Iterable[Request]]) -> Iterable[Any]:
        """For each group, the `add` of its answers, in an order that depends on nothing else."""

    def _shared_totals(self, groups: Iterable[Iterable[Request]]) -> Iterable[Any]:
        """Totals that are wanted only as the `shared` of later requests."""
        return self._totals(groups)

    @property
    def _shared_bytes(self) -> int:
        """How much of those may be held at a time."""
        return tiling.BLOCK_BYTES

    @property
    def survey(self) -> Survey:
        # Python 3.11's cached_property has one lock for all instances, for which a block's task would wait.
        if self._survey is None:
            numbers = range(len(self._places))
            surveys = self._totals([Request(number, attrgetter("survey"))] for number in numbers)
            self._survey = merge_surveys(self.shape, zip(self._places, surveys, strict=True))
        return self._survey

    @survey.setter
    def survey(self, survey: Survey) -> None:
        self._survey = survey

    def sums(
        self, rule: Rule, factors: Factors, mode: int, with_loss: bool, quarter: int | None = None
    ) -> Sums:
        slices = self._slices(factors)
        totals, loss = np.empty((2 if rule.divergence else 1, *factors[mode].values.shape), rule.dtype), 0.0

        def work_at(place: Place) -> Callable[[Local], Sums]:
            own = None if quarter is None else (quarter - place[1 - mode].start) % 4
            return partial(_sums, rule, slices(place), mode, with_loss, own)

        for span, sums in self._along(mode, work_at):
            for total, terms in zip(totals, sums, strict=False):
                total[:, span] = terms
            loss += sums.loss
        return Sums(totals[0], totals[1] if rule.divergence else None, loss)

    def loss(self, rule: Rule, factors: Factors) -> float:
        slices = self._slices(factors)
        requests = (self._ask(n, partial(_loss, rule, slices(place))) for n, place in enumerate(self._places))
        return float(sum(self._totals([requests])))

    def gram_times(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        if self._places[0][mode].stop == self.shape[mode]:
            [(_, total)] = self._along(mode, lambda _: methodcaller("gram_times", rule, mode, factor))
            return total.astype(rule.dtype, copy=False)
        # A line of blocks shares its fibers. They are summed along it, and then each block is read again.
        lines = alike_in(self._places, (m for m in range(len(self.shape)) if m != mode))
        widest = max(math.prod(tiling.shape_of(p[:mode] + p[mode + 1 :])) for p in self._places)
        rows_at_once = max(1, self._shared_bytes // (widest * factor.itemsize))
        total = np.zeros(factor.shape)
        for rows in cuts(len(factor), rows_at_once):
            for some in cuts(len(lines), max(1, rows_at_once // len(factor))):
                total[rows] += self._gram_times_of_lines(rule, mode, factor[rows], lines[some])
        return total.astype(rule.dtype, copy=False)

    def _gram_times_of_lines(
        self, rule: Rule, mode: int, factor: np.ndarray, lines: list[list[int]]
    ) -> np.ndarray:
        projections = [
            methodcaller("project", rule, mode, factor[:, self._places[number][mode]].copy())
            for number in lines[0]
        ]
        fibers = list(self._shared_totals(map(self._ask, line, projections) for line in lines))
        expand = partial(_expand, rule, mode)
        groups = (
            [self._ask(number, expand, shared) for number, shared in zip(slab, fibers, strict=True)]
            for slab in zip(*lines, strict=True)
        )
        return np.hstack(list(self._totals(groups)))

    def _along(
        self, mode: int, work_at: Callable[[Place], Callable[..., Any]]
    ) -> Iterable[tuple[slice, Any]]:
        """Each span of `mode`, with the total over the blocks that have it."""
        slabs = alike_in(self._places, [mode])
        totals = self._totals((self._ask(n, work_at(self._places[n])) for n in slab) for slab in slabs)
        return zip((self._places[slab[0]][mode] for slab in slabs), totals, strict=True)

    def _ask(self, number: int, work: Callable[..., Any], *shared: Any) -> Request:
        facts = dataclasses.replace(self.survey, slices=[])
        return Request(number, partial(_informed, facts, work), shared)

    @staticmethod
    def _slices(factors: Factors) -> Callable[[Place], list[np.ndarray]]:
        """The function from a place to its factors. Blocks that have the same span share one copy."""

        @cache
        def columns(mode: int, start: int, stop: int) -> np.ndarray:
            return np.ascontiguousarray(factors[mode].values[:, start:stop])

        return lambda place: [columns(mode, span.start, span.stop) for mode, span in enumerate(place)]


def add(a: Any, b: Any) -> Any:
    """The sum of two blocks' answers. That of their `Sums` is in float64."""
    if isinstance(a, Sums):
        pairs = zip(a, b, strict=True)
        return Sums._make(None if x is None else np.add(x, y, dtype=np.float64) for x, y in pairs)
    return a + b


def _informed(facts: Survey, work: Callable[..., Any], block: Any, *shared: Any) -> Any:
    block.survey = facts  # Or each block would be scanned again whenever it is read.
    return work(block, *shared)


def _sums(
    rule: Rule, arrays: Sequence[np.ndarray], mode: int, with_loss: bool, quarter: int | None, block: Local
) -> Sums:
    return block.sums(rule, _as_factors(arrays), mode, with_loss, quarter)


def _loss(rule: Rule, arrays: Sequence[np.ndarray], block: Local) -> float:
    return float(block.loss(rule, _as_factors(arrays)))


def _expand(rule: Rule, mode: int, block: Local, fibers: Any) -> np.ndarray:
    return block.expand(rule, mode, fibers)


def _as_factors(arrays: Sequence[np.ndarray]) -> list[Factor]:
    """Arrays from the network may be read-only or unaligned, for which the kernels would compile anew."""
    return [Factor(np.require(array, requirements=("ALIGNED", "WRITEABLE"))) for array in arrays]
