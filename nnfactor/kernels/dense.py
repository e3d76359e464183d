"""The dense pass. For each tile of a matrix: form the model, apply the divergence, and multiply the terms
into the sums, all while the tile is in cache. The model is never formed whole.
"""

import functools
from typing import NamedTuple

import numpy as np

from nnfactor.kernels.arithmetic import add_up, cast
from nnfactor.kernels.cells import memory_at, visit
from nnfactor.kernels.parallel import Kernel, claim, frozen
from nnfactor.kernels.products import add_dots, add_product, multiply
from nnfactor.kernels.simd import PADDING, TILE_VECTORS, VECTOR_BYTES, aligned_empty
from nnfactor.kernels.threads import workers_for

TILE_HEIGHT = 16
TILE_BYTES = 1024 - 1024 % (TILE_VECTORS * VECTOR_BYTES)
# The most cells that one task adds up in the working precision. Many tasks are added in float64.
LONGEST_SUM = 8192
ENOUGH_TASKS = 16


class Stored(NamedTuple):
    """Cells that are the terms as they stand, but for a scale. A pass multiplies them where they lie."""

    matrix: np.ndarray
    """Read-only, C-ordered and of the factors' dtype."""
    scale: float


def dense_pass(
    source: np.ndarray,
    shape: tuple[int, ...],
    left: np.ndarray,
    right: np.ndarray,
    along_rows: bool,
    outputs: int,
    modelled: bool,
    stored: Stored | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Sum the terms of a P x Q matrix whose model is left.T @ right, for left (K, P) and right (K, Q).

    Returns `outputs` arrays, terms @ right.T as (K, P) if `along_rows` and else left @ terms as (K, Q), and
    losses whose columns sum to each row's. Unless `modelled`, only the factor in that product is read.
    """
    (height, width), rank, dtype = shape, len(left), left.dtype
    rows, columns = _tasks(height, width, along_rows, dtype.itemsize)
    parts = len(columns if along_rows else rows) - 1
    sums = np.empty((parts, outputs, rank, height if along_rows else width), dtype)
    losses = np.empty((len(columns) - 1, height))
    workers = workers_for(height * width * (rank * (outputs + modelled) + 8))
    scratch = aligned_empty(
        (workers, rank + 2 * TILE_HEIGHT, (TILE_BYTES + PADDING) // dtype.itemsize), dtype
    )
    cells = source, *(stored or Stored(_nothing(dtype), 1.0))
    tasks = rows, columns, np.zeros((len(rows) - 1) * (len(columns) - 1), np.int64)
    _dense_pass(workers, *cells, left, right, *tasks, along_rows, modelled, sums, losses, scratch)
    return cast(add_up(sums, dtype if parts <= ENOUGH_TASKS else np.float64), dtype), losses


@functools.cache
def _nothing(dtype: np.dtype) -> np.ndarray:
    return frozen(np.empty((0, 0), dtype))


@functools.lru_cache(maxsize=256)
def _tasks(height: int, width: int, along_rows: bool, itemsize: int) -> tuple[np.ndarray, np.ndarray]:
    """The edges of a grid of tasks. The summed axis is cut only when it is long or the other is short."""
    tile_width, lanes = TILE_BYTES // itemsize, VECTOR_BYTES // itemsize
    kept, summed = (height, width) if along_rows else (width, height)
    blocks = max(1, kept // 64 if along_rows else -(-kept // tile_width))
    wanted = 1 if 2 * blocks > ENOUGH_TASKS else min(-(-ENOUGH_TASKS // blocks), summed // 512)
    parts = max(-(-summed // LONGEST_SUM), wanted, 1)
    if blocks * parts > 1:
        blocks, parts = (_round_up(blocks), parts) if blocks >= parts else (blocks, _round_up(parts))
    row_count, column_count = (blocks, parts) if along_rows else (parts, blocks)
    return _edges(height, row_count, 4), _edges(width, column_count, lanes)


def _round_up(count: int) -> int:
    """To a power of two or a multiple of 16, which share out evenly among the usual numbers of threads."""
    return 1 << (count - 1).bit_length() if count < 16 else -(-count // 16) * 16


def _edges(length: int, count: int, multiple: int) -> np.ndarray:
    return np.minimum(np.arange(count + 1) * -(-length // multiple) // count * multiple, length)


@Kernel
def _dense_pass(
    worker: int,
    workers: int,
    source: np.ndarray,
    stored: np.ndarray,
    scale: float,
    left: np.ndarray,
    right: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    visits: np.ndarray,
    along_rows: bool,
    modelled: bool,
    sums: np.ndarray,
    losses: np.ndarray,
    scratch: np.ndarray,
) -> None:
    rank, outputs, tile_width = len(left), sums.shape[1], TILE_BYTES // scratch.itemsize
    tiles = scratch[worker, rank:]
    for turn in range(len(visits)):
        task = claim(visits, worker, workers, turn)
        if task < 0:
            continue
        i, j = divmod(task, len(columns) - 1)
        out = sums[j] if along_rows else sums[i]
        first, last = (rows[i], rows[i + 1]) if along_rows else (columns[j], columns[j + 1])
        losses[j, rows[i] : rows[i + 1]] = 0
        for term in range(outputs):
            for k in range(rank):
                out[term, k, first:last] = 0
        for start in range(columns[j], columns[j + 1], tile_width):
            width = min(tile_width, columns[j + 1] - start)
            # An aligned copy, which every tile of this strip reuses.
            strip = scratch[worker, :rank, :width]
            if modelled or along_rows:
                for k in range(rank):
                    original = right[k, start:]
                    for column in range(width):
                        scratch[worker, k, column] = original[column]
            for top in range(rows[i], rows[i + 1], TILE_HEIGHT):
                height = min(TILE_HEIGHT, rows[i + 1] - top)
                block, model = left[:, top : top + height], tiles[:height, :width]
                if modelled:
                    multiply(model, block.T, strip)
                if not len(stored):
                    visit(source, top, start, model, tiles[TILE_HEIGHT:], losses[j, top:])
                upcoming = memory_at(source, top + TILE_HEIGHT, start, width)
                for term in range(outputs):
                    tile = tiles[term * TILE_HEIGHT : term * TILE_HEIGHT + height, :width]
                    if len(stored):
                        tile = stored[top : top + height, start : start + width]
                    if along_rows:
                        add_dots(out[term, :, top : top + height], strip, tile, upcoming)
                    else:
                        add_product(out[term, :, start : start + width], block, tile, upcoming)
        for k in range(rank if len(stored) else 0):
            line, unit = out[0, k, first:last], out.dtype.type(scale)
            for place in range(len(line)):
                line[place] *= unit
