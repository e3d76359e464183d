"""How an array is cut into blocks."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

Place = tuple[slice, ...]
Grid = Sequence[tuple[int, ...]]
"""The lengths of the chunks along each mode."""

# What one block may take in the working precision. The other buffers of a pass are sized from it.
BLOCK_BYTES = 2**26
# A block that is long in one mode and thinner than this moves more bytes of factor than of data.
_THICKNESS = 256


def everything(shape: Sequence[int]) -> Place:
    return tuple(slice(0, size) for size in shape)


def shape_of(place: Place) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in place)


def within(array: Any, place: Place) -> Place:
    """`place` in an array that may have length 1 along some modes, and then repeats along them."""
    return tuple(span if size > 1 else slice(0, 1) for span, size in zip(place, array.shape, strict=True))


def cuts(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def tile(shape: Sequence[int], block: Sequence[int]) -> list[Place]:
    """The places of the blocks that cover `shape`, in C order."""
    return list(itertools.product(*map(cuts, shape, block)))


def chunks_in(grid: Grid) -> Iterator[tuple[tuple[int, ...], Place]]:
    """The index and the place of each chunk that is not empty, in C order."""
    edges = [[0, *itertools.accumulate(lengths)] for lengths in grid]
    for index in itertools.product(*([i for i, length in enumerate(lengths) if length] for lengths in grid)):
        yield index, tuple(slice(edge[i], edge[i + 1]) for edge, i in zip(edges, index, strict=True))


def block_shape(
    shape: Sequence[int], cells: int, order: Iterable[int], grain: Sequence[int] | None = None
) -> list[int]:
    """A block of about `cells` cells and whole grains, cutting the modes in `order` only as far as needed."""
    block = list(shape)
    for mode in order:
        fitting = _whole(cells * block[mode] // math.prod(block), grain[mode] if grain else 1)
        block[mode] = min(block[mode], fitting)
    return block


def stored_block(
    shape: Sequence[int], itemsize: int, order: Sequence[int], grain: Sequence[int] | None
) -> list[int]:
    """The block in which to read a file that holds the modes in `order`, in chunks of shape `grain`."""
    cells = BLOCK_BYTES // itemsize
    longest, bounded = cells // min(_THICKNESS, shape[order[0]], math.isqrt(cells)), list(shape)
    for mode in order[1:]:
        bounded[mode] = min(shape[mode], _whole(longest, grain[mode] if grain else 1))
    return block_shape(bounded, cells, order, grain)


def slab(shape: Sequence[int], itemsize: int, mode: int, grain: Sequence[int] | None) -> list[int]:
    """A block of whole slices along `mode`, and of whole grains if one fits."""
    block = block_shape(shape, BLOCK_BYTES // itemsize, [mode])
    if grain and grain[mode] <= block[mode] < shape[mode]:
        block[mode] = _whole(block[mode], grain[mode])
    return block


def alike_in(places: Sequence[Place], modes: Iterable[int]) -> list[list[int]]:
    """The blocks, by number, in groups that have the same spans in `modes`."""
    modes, groups = list(modes), dict[tuple[int, ...], list[int]]()
    for number, place in enumerate(places):
        groups.setdefault(tuple(place[mode].start for mode in modes), []).append(number)
    return list(groups.values())


def _whole(length: int, grain: int) -> int:
    return max(length - length % grain, grain)
