"""An array that is worked on a block at a time, so that neither it nor a Khatri-Rao product is held whole."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from operator import methodcaller
from typing import Any

import numpy as np

from nnfactor.data.dense import Dense
from nnfactor.data.storage import Local
from nnfactor.data.tiled import Request, Tiled, add
from nnfactor.data.tiling import Place, block_shape, tile
from nnfactor.kernels.cells import Rule

# A pass may always hold this many numbers, or else an eighth of the data's count.
_SMALL_WORKSPACE = 2**22


class Chunked(Tiled):
    """Dense blocks, each opened by `load` whenever it is needed. The first `keep` of them stay open."""

    def __init__(
        self, shape: tuple[int, ...], places: list[Place], load: Callable[[Place], Local], keep: int = 0
    ) -> None:
        super().__init__(shape, places)
        self._load, self._kept = load, [load(place) for place in places[:keep]]

    def project(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        fibers = np.zeros((len(factor), *_without(mode, self.shape)), rule.dtype)
        for number, place in enumerate(self._places):
            work = methodcaller("project", rule, mode, factor[:, place[mode]].copy())
            own = fibers[:, *_without(mode, place)]
            own += self._answer(self._ask(number, work)).reshape(own.shape)
        return fibers.reshape(len(factor), -1)

    def expand(self, rule: Rule, mode: int, fibers: np.ndarray) -> np.ndarray:
        folded = fibers.reshape(len(fibers), *_without(mode, self.shape))

        def work_at(place: Place) -> Callable[[Local], np.ndarray]:
            own = folded[:, *_without(mode, place)]
            return methodcaller("expand", rule, mode, own.reshape(len(fibers), -1))

        return np.hstack([total for _, total in self._along(mode, work_at)])

    def _totals(self, groups: Iterable[Iterable[Request]]) -> Iterator[Any]:
        return (functools.reduce(add, map(self._answer, group)) for group in groups)

    def _answer(self, request: Request) -> Any:
        number, work, shared = request
        block = self._kept[number] if number < len(self._kept) else self._load(self._places[number])
        return work(block, *shared)


def in_memory(values: np.ndarray, weights: np.ndarray | None, rank: int) -> Local:
    """A dense array as one block or, where its Khatri-Rao products would be large, as several."""
    whole = Dense(values, weights)
    excess = whole.workspace(rank) / max(_SMALL_WORKSPACE, values.size // 8)
    if excess <= 1:
        return whole
    longest_first = sorted(range(values.ndim), key=lambda mode: -values.shape[mode])
    places = tile(values.shape, block_shape(values.shape, math.floor(values.size / excess), longest_first))
    return Chunked(values.shape, places, functools.partial(_view, values, weights))


def _view(values: np.ndarray, weights: np.ndarray | None, place: Place) -> Dense:
    return Dense(values[place], None if weights is None else weights[place])


def _without(mode: int, items: tuple[Any, ...]) -> tuple[Any, ...]:
    return items[:mode] + items[mode + 1 :]
