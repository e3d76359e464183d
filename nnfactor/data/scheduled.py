"""A Dask array, whose blocks are worked on by whichever scheduler is active."""

import functools
import os
import sys
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nnfactor._extras import require
from nnfactor.data import checks, tiling
from nnfactor.data.graphs import Graph, on_chunks, reference, task
from nnfactor.data.names import is_instance
from nnfactor.data.storage import Local
from nnfactor.data.tiled import Request, Tiled, add
from nnfactor.data.tiling import cuts
from nnfactor.kernels.threads import available_threads, limit_threads

# How many partial sums one task adds up.
FAN_IN = 8


class Scheduled(Tiled):
    """`arrays` are a Dask array and its companions; `open_block` makes a storage of one chunk of each.

    A cluster opens every block once and holds it. A local scheduler opens it anew for each pass.
    """

    def __init__(self, arrays: Sequence[Any], open_block: Callable[..., Local]) -> None:
        self._scheduler = _Scheduler(arrays[0])
        places, keys, graph = on_chunks(
            arrays, arrays[0].chunks, functools.partial(_Opened, open_block), "open"
        )
        super().__init__(arrays[0].shape, places)
        self._blocks, self._graph = list(map(reference, keys)), Graph()
        if self._scheduler.client:
            # A future is computed again from its graph when its worker is lost. Scattered data could not be.
            self._blocks = self._scheduler.start(graph, keys)
        else:
            self._graph = dict(graph)

    def _totals(self, groups: Iterable[Iterable[Request]]) -> Iterable[Any]:
        return self._scheduler.compute(*self._trees(groups))

    def _shared_totals(self, groups: Iterable[Iterable[Request]]) -> Iterable[Any]:
        return self._scheduler.start(*self._trees(groups)) if self._scheduler.client else self._totals(groups)

    @property
    def _shared_bytes(self) -> int:
        return sys.maxsize if self._scheduler.client else super()._shared_bytes

    def _trees(self, groups: Iterable[Iterable[Request]]) -> tuple[Graph, list[Hashable]]:
        """A graph that adds up each group's answers in a tree, and the trees' roots."""
        graph, roots, token = dict(self._graph), [], uuid.uuid4().hex

        def step(name: str, *call: Any) -> Hashable:
            key = f"nnfactor-{name}-{token}", len(graph)
            graph[key] = task(key, *call)
            return key

        for group in groups:
            level = [step("pass", _answer, work, self._blocks[n], *shared) for n, work, shared in group]
            while len(level) > 1:
                level = [
                    step("sum", _add_all, *map(reference, level[some])) for some in cuts(len(level), FAN_IN)
                ]
            roots += level
        return graph, roots


def map_slabs(arrays: Sequence[Any], mode: int, work: Callable[..., Any]) -> Iterator[Any]:
    """`work` on the chunks of `arrays`, once they are runs of whole slices along `mode`, in order."""
    array, lengths = arrays[0], [length for length in arrays[0].chunks[mode] if length]
    if not checks.has_sparse_chunks(array):
        step = tiling.slab(array.shape, array.dtype.itemsize, mode, None)[mode]
        lengths = [part for length in lengths for part in tiling.shape_of(tuple(cuts(length, step)))]
    grid = [tuple(lengths) if m == mode else (size,) for m, size in enumerate(array.shape)]
    _, keys, graph = on_chunks(arrays, grid, work, "slab")
    scheduler = _Scheduler(array)
    # A few at a time: a chunk that every slab needs is then read again, where else all would be held.
    for some in cuts(len(keys), 2 * scheduler.threads):
        yield from scheduler.compute(graph, keys[some])


class _Scheduler:
    """The scheduler that is active now, with its client if it is a cluster's."""

    def __init__(self, array: Any) -> None:
        self._get = require("dask.base", "dask").get_scheduler(collections=[array])
        owner = getattr(self._get, "__self__", None)
        self.client = owner if is_instance(owner, "distributed", "Client") else None

    @property
    def threads(self) -> int:
        if self.client:
            return max(1, sum(self.client.nthreads().values()))
        asked = require("dask.config", "dask").get("num_workers", None) or os.cpu_count() or 1
        return min(asked, available_threads())

    def compute(self, graph: Any, keys: list[Hashable]) -> Any:
        if self.client:
            return self._get(graph, keys)
        needed = require("dask.optimization", "dask").cull(dict(graph), keys)[0]
        threaded = self._get is require("dask.threaded", "dask").get
        return self._get(needed, keys, **({"num_workers": self.threads} if threaded else {}))

    def start(self, graph: Any, keys: list[Hashable]) -> list[Any]:
        """Futures of `keys`, which stay on the cluster for as long as they are referred to."""
        return self._get(graph, keys, sync=False)


class _Opened:
    """A block that tells the scheduler its size, so that tasks come to it and not it to them."""

    def __init__(self, open_block: Callable[..., Local], *chunks: Any) -> None:
        self.block, self._bytes = open_block(*chunks), require("dask.sizeof", "dask").sizeof(chunks)

    def __sizeof__(self) -> int:
        return self._bytes


def _answer(work: Callable[..., Any], opened: _Opened, *shared: Any) -> Any:
    with limit_threads(1), np.errstate(all="ignore"):  # A step that overflows is one that the guard rejects.
        return work(opened.block, *shared)


def _add_all(*answers: Any) -> Any:
    with np.errstate(all="ignore"):
        return functools.reduce(add, answers)
