"""Combines a matrix with its model left.T @ right cell by cell. The model is formed a tile at a time."""

import numpy as np

from nnfactor.kernels.jit import helper
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.products import multiply
from nnfactor.kernels.simd import aligned_empty
from nnfactor.kernels.threads import workers_for

_HEIGHT, _WIDTH, _PITCH = 4, 512, 528


def filled(values: np.ndarray, observed: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`values` where they are `observed`, and the model elsewhere."""
    out, workers = np.empty_like(values), workers_for(values.size * (len(left) + 8))
    _fill(workers, values, observed, left, right, aligned_empty((workers, _HEIGHT, _PITCH), left.dtype), out)
    return out


@Kernel
def _fill(
    worker: int,
    workers: int,
    values: np.ndarray,
    observed: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    tiles: np.ndarray,
    out: np.ndarray,
) -> None:
    for tile in share(worker, workers, _tile_count(values)):
        top, start, height, width = _place(values, tile)
        multiply(tiles[worker, :height, :width], left[:, top:].T, right[:, start:])
        for i in range(height):
            cells, seen, model = values[top + i, start:], observed[top + i, start:], tiles[worker, i]
            result = out[top + i, start:]
            for j in range(width):
                x, y = cells[j], model[j]
                result[j] = x if seen[j] else y


def shared_out(ends: np.ndarray, values: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each group of components, `values` times its share of the model, or of the rank where that is zero.

    The model's components come first, up to ends[0]. Group g has those from ends[g] to ends[g + 1].
    """
    out = np.empty((len(ends) - 1, *values.shape), values.dtype)
    workers = workers_for(values.size * (len(left) + 16 * len(ends)))
    _share_out(
        workers, values, left, right, ends, aligned_empty((workers, 2, _HEIGHT, _PITCH), left.dtype), out
    )
    return out


@Kernel
def _share_out(
    worker: int,
    workers: int,
    values: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    ends: np.ndarray,
    tiles: np.ndarray,
    out: np.ndarray,
) -> None:
    for tile in share(worker, workers, _tile_count(values)):
        (top, start, height, width), first = _place(values, tile), 0
        for group in range(-1, len(out)):
            last, models = ends[group + 1], tiles[worker, min(group + 1, 1)]
            multiply(models[:height, :width], left[first:last, top:].T, right[first:, start:])
            even, first = left.dtype.type((last - first) / ends[0]), last
            for i in range(height if group >= 0 else 0):
                cells, result = values[top + i, start:], out[group, top + i, start:]
                totals, parts = tiles[worker, 0, i], models[i]
                for j in range(width):
                    portion = parts[j] / totals[j]
                    result[j] = cells[j] * (portion if totals[j] > 0 else even)


@helper
def _tile_count(values: np.ndarray) -> int:
    return -(-values.shape[0] // _HEIGHT) * -(-values.shape[1] // _WIDTH)


@helper
def _place(values: np.ndarray, tile: int) -> tuple[int, int, int, int]:
    """A tile's first row and column, and its height and width."""
    row, column = divmod(tile, -(-values.shape[1] // _WIDTH))
    top, start = row * _HEIGHT, column * _WIDTH
    return top, start, min(_HEIGHT, values.shape[0] - top), min(_WIDTH, values.shape[1] - start)
