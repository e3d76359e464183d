"""The Dask graph that brings a chunk of the data together with the same cells of its mask and weights."""

import itertools
import operator
import uuid
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from nnfactor._extras import require
from nnfactor.data import checks
from nnfactor.data.coordinates import assembled, sliceable
from nnfactor.data.tiling import Grid, Place, chunks_in, shape_of, within
from nnfactor.kernels.threads import limit_threads

Graph = dict[Hashable, Any]


def task(key: Hashable, function: Callable[..., Any], *arguments: Any) -> Any:
    return require("dask.task_spec", "dask").Task(key, function, *arguments)


def reference(key: Hashable) -> Any:
    return require("dask.task_spec", "dask").TaskRef(key)


def on_chunks(
    arrays: Sequence[Any], grid: Grid, work: Callable[..., Any], name: str
) -> tuple[list[Place], list[Hashable], Any]:
    """The places in `grid` that have cells, keys for `work` on the arrays' chunks there, and their graph."""
    arrays = [_rechunked(array, grid) if checks.is_dask(array) else array for array in arrays]
    optimized = iter(require("dask", "dask").optimize(*filter(checks.is_dask, arrays)))
    arrays = [next(optimized) if checks.is_dask(array) else sliceable(array) for array in arrays]
    places = [place for _, place in chunks_in(grid)]
    layer, name = Graph(), f"nnfactor-{name}-{uuid.uuid4().hex}"
    finders = [_finder(array) for array in arrays]
    for number, place in enumerate(places):
        layer[name, number] = task((name, number), _checked, work, place, *(find(place) for find in finders))
    graphs = require("dask.highlevelgraph", "dask").HighLevelGraph
    return places, list(layer), graphs.from_collections(name, layer, list(filter(checks.is_dask, arrays)))


def _rechunked(array: Any, grid: Grid) -> Any:
    """Sparse chunks stay as they are: Dask can cut and join only some of their formats."""
    chunks = tuple(
        lengths if sum(lengths) == size else (1,) for lengths, size in zip(grid, array.shape, strict=True)
    )
    if chunks == array.chunks or checks.has_sparse_chunks(array):
        return array
    return array.rechunk(chunks, method="tasks")  # The other method, peer to peer, is for plain arrays.


def _finder(array: Any) -> Callable[[Place], Any]:
    """The function from a place to what stands in a task for that part of `array`."""
    if array is None:
        return lambda _: None
    if not checks.is_lazy(array):
        return lambda place: array[within(array, place)]
    if not checks.is_dask(array):
        return lambda place: task(None, operator.getitem, array, within(array, place))
    spans = dict(chunks_in(array.chunks))
    edges = [np.cumsum(lengths) for lengths in array.chunks]

    def find(place: Place) -> Any:
        place = within(array, place)
        ranges = (
            range(ends.searchsorted(span.start, "right"), ends.searchsorted(span.stop) + 1)
            for ends, span in zip(edges, place, strict=True)
        )
        indices = [index for index in itertools.product(*ranges) if index in spans]
        chunks, places = [reference((array.name, *i)) for i in indices], [spans[i] for i in indices]
        return chunks[0] if places == [place] else task(None, assembled, place, places, *chunks)

    return find


def _checked(work: Callable[..., Any], place: Place, *chunks: Any) -> Any:
    if np.shape(chunks[0]) != shape_of(place):
        raise ValueError(
            f"a chunk of the Dask array has shape {np.shape(chunks[0])}, but the array declares "
            f"{shape_of(place)}; give the true sizes as chunks= where it is made"
        )
    with limit_threads(1):
        return work(*chunks)
