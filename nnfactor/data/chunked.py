"""An array that is worked on a block at a time, so that neither it nor a Khatri-Rao product is held whole."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nnfactor.data.factor import Factor, Factors
from nnfactor.data.storage import Block, Sums, Survey, merge_surveys
from nnfactor.kernels.cells import Rule

Place = tuple[slice, ...]


def tile(shape: Sequence[int], block: Sequence[int]) -> list[Place]:
    """The places of the blocks that cover `shape`, in C order."""
    spans = [
        [slice(i, min(i + step, size)) for i in range(0, size, step)]
        for size, step in zip(shape, block, strict=True)
    ]
    return list(itertools.product(*spans))


def block_shape(
    shape: Sequence[int], cells: int, order: Sequence[int], grain: Sequence[int] | None = None
) -> list[int]:
    """A block of about `cells` cells and whole grains, cutting the modes in `order` only as far as needed."""
    block = list(shape)
    for mode in order:
        step = grain[mode] if grain else 1
        fitting = cells * block[mode] // math.prod(block)
        block[mode] = min(block[mode], max(fitting - fitting % step, step))
    return block


class Chunked:
    """Blocks at `places`, each opened by `load` whenever it is needed."""

    def __init__(self, shape: tuple[int, ...], places: list[Place], load: Callable[[Place], Block]) -> None:
        self.shape, self._places, self._load = shape, places, load

    @functools.cached_property
    def _surveys(self) -> list[Survey]:
        return [self._load(place).survey for place in self._places]

    @functools.cached_property
    def survey(self) -> Survey:
        return merge_surveys(self.shape, list(zip(self._places, self._surveys, strict=True)))

    def sums(self, rule: Rule, factors: Factors, mode: int, with_loss: bool) -> Sums:
        totals, loss = np.zeros((2 if rule.divergence else 1, *factors[mode].values.shape)), 0.0
        for place, block in self._blocks(range(len(self._places))):
            part = block.sums(rule, slice_factors(factors, place), mode, with_loss)
            for total, terms in zip(totals, part, strict=False):
                total[:, place[mode]] += terms
            loss += part.loss
        totals = totals.astype(rule.dtype, copy=False)
        return Sums(totals[0], totals[1] if rule.divergence else None, loss)

    def loss(self, rule: Rule, factors: Factors) -> float:
        blocks = self._blocks(range(len(self._places)))
        return math.fsum(block.loss(rule, slice_factors(factors, place)) for place, block in blocks)

    def gram_times(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        total = np.zeros(factor.shape)
        for line in lines_along(self._places, mode):
            projections = (
                block.project(rule, mode, factor[:, place[mode]].copy())
                for place, block in self._blocks(line)
            )
            fibers = functools.reduce(lambda a, b: a + b, projections)
            for place, block in self._blocks(line):
                total[:, place[mode]] += block.expand(rule, mode, fibers)
        return total.astype(rule.dtype, copy=False)

    def _blocks(self, numbers: Sequence[int]) -> Iterator[tuple[Place, Block]]:
        for number in numbers:
            block = self._load(self._places[number])
            block.survey = self._surveys[number]
            yield self._places[number], block


def slice_factors(factors: Factors, place: Place) -> list[Factor]:
    """The factors of one block."""
    return [
        factor if span.stop - span.start == factor.values.shape[1] else Factor(factor.values[:, span].copy())
        for factor, span in zip(factors, place, strict=True)
    ]


def lines_along(places: list[Place], mode: int) -> list[list[int]]:
    """The blocks, by number, in groups that share their fibers along `mode`."""
    lines: dict[tuple[int, ...], list[int]] = {}
    for number, place in enumerate(places):
        lines.setdefault(tuple(span.start for m, span in enumerate(place) if m != mode), []).append(number)
    return list(lines.values())
