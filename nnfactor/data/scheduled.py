"""A Dask array, whose blocks are worked on by whichever scheduler is active."""

import functools
import itertools
import operator
import os
import sys
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nnfactor._extras import require
from nnfactor.data import checks, tiling
from nnfactor.data.coordinates import sliceable
from nnfactor.data.names import is_instance
from nnfactor.data.storage import Part
from nnfactor.data.tiled import Request, Tiled, add
from nnfactor.data.tiling import Place, cuts
from nnfactor.kernels.threads import available_threads, limit_threads

Graph = dict[Hashable, Any]

# How many partial sums one task adds up.
FAN_IN = 8


class Scheduled(Tiled):
    """`arrays` are a Dask array and its companions; `open_block` makes a storage of one chunk of each.

    A cluster opens every block once and holds it. A local scheduler opens it anew for each pass.
    """

    def __init__(self, arrays: Sequence[Any], open_block: Callable[..., Part]) -> None:
        self._scheduler = _Scheduler(arrays[0])
        places, keys, graph = _on_chunks(arrays, functools.partial(_Opened, open_block), "open")
        super().__init__(arrays[0].shape, places)
        self._blocks, self._graph = list(map(_reference, keys)), Graph()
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

        def task(name: str, *call: Any) -> Hashable:
            key = f"nnfactor-{name}-{token}", len(graph)
            graph[key] = _task(key, *call)
            return key

        for group in groups:
            level = [task("pass", _answer, work, self._blocks[n], *shared) for n, work, shared in group]
            while len(level) > 1:
                level = [
                    task("sum", _add_all, *map(_reference, level[some])) for some in cuts(len(level), FAN_IN)
                ]
            roots += level
        return graph, roots


def map_slabs(arrays: Sequence[Any], mode: int, work: Callable[..., Any]) -> Iterator[Any]:
    """`work` on the chunks of `arrays`, once they are runs of whole slices along `mode`, in order."""
    array, lengths = arrays[0], [length for length in arrays[0].chunks[mode] if length]
    if not checks.is_sparse(array._meta):
        step = tiling.slab(array.shape, array.dtype.itemsize, mode, None)[mode]
        lengths = [part for length in lengths for part in tiling.shape_of(tuple(cuts(length, step)))]
    chunks = [tuple(lengths) if m == mode else (size,) for m, size in enumerate(array.shape)]
    _, keys, graph = _on_chunks([_rechunked(array, chunks), *arrays[1:]], work, "slab")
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

    def __init__(self, open_block: Callable[..., Part], *chunks: Any) -> None:
        self.block, self._bytes = open_block(*chunks), require("dask.sizeof", "dask").sizeof(chunks)

    def __sizeof__(self) -> int:
        return self._bytes


def _on_chunks(
    arrays: Sequence[Any], work: Callable[..., Any], name: str
) -> tuple[list[Place], list[Hashable], Any]:
    """The places of the first array's chunks that have cells, keys for `work` on each, and their graph."""
    grid = arrays[0].chunks
    arrays = [_rechunked(array, grid) if checks.is_dask(array) else array for array in arrays]
    optimized = iter(require("dask", "dask").optimize(*filter(checks.is_dask, arrays)))
    arrays = [next(optimized) if checks.is_dask(array) else sliceable(array) for array in arrays]
    edges = [np.cumsum((0, *lengths)).tolist() for lengths in grid]
    places: list[Place] = []
    layer, name = Graph(), f"nnfactor-{name}-{uuid.uuid4().hex}"
    for index in itertools.product(*(np.flatnonzero(lengths).tolist() for lengths in grid)):
        place = tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, index, strict=True))
        key, chunks = (name, len(places)), (_chunk(array, index, place) for array in arrays)
        layer[key] = _task(key, _checked, work, place, *chunks)
        places.append(place)
    graphs = require("dask.highlevelgraph", "dask").HighLevelGraph
    return places, list(layer), graphs.from_collections(name, layer, list(filter(checks.is_dask, arrays)))


def _rechunked(array: Any, grid: Sequence[tuple[int, ...]]) -> Any:
    chunks = tuple(
        lengths if sum(lengths) == size else (1,) for lengths, size in zip(grid, array.shape, strict=True)
    )
    # The other method, peer to peer, takes neither sparse nor masked chunks.
    return array if chunks == array.chunks else array.rechunk(chunks, method="tasks")


def _chunk(array: Any, index: tuple[int, ...], place: Place) -> Any:
    """What stands in a task for the part of `array` at `place`."""
    if checks.is_dask(array):
        own = (i if count > 1 else 0 for i, count in zip(index, array.numblocks, strict=True))
        return _reference((array.name, *own))
    if checks.is_lazy(array):
        return _task(None, operator.getitem, array, tiling.within(array, place))
    return None if array is None else array[tiling.within(array, place)]


def _task(key: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
    return require("dask.task_spec", "dask").Task(key, function, *arguments)


def _reference(key: Hashable) -> Any:
    return require("dask.task_spec", "dask").TaskRef(key)


def _checked(work: Callable[..., Any], place: Place, *chunks: Any) -> Any:
    if np.shape(chunks[0]) != tiling.shape_of(place):
        raise ValueError(
            f"a chunk of the Dask array has shape {np.shape(chunks[0])}, but the array declares "
            f"{tiling.shape_of(place)}; give the true sizes as chunks= where it is made"
        )
    with limit_threads(1):
        return work(*chunks)


def _answer(work: Callable[..., Any], opened: _Opened, *shared: Any) -> Any:
    with limit_threads(1), np.errstate(all="ignore"):  # A step that overflows is one that the guard rejects.
        return work(opened.block, *shared)


def _add_all(*answers: Any) -> Any:
    with np.errstate(all="ignore"):
        return functools.reduce(add, answers)
