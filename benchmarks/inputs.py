"""The data of the benchmarks: real where NNFACTOR_DATA names their folder, and generated otherwise."""

import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io.wavfile
import scipy.sparse

from benchmarks.loss import expand

# The shape of each data set, and its nonzeros if it is sparse.
_SETS: dict[str, tuple[tuple[int, ...], int | None]] = {
    "spectrogram": ((1025, 2648), None),
    "orl": ((400, 10304), None),
    "orl3": ((400, 112, 92), None),
    "pines": ((145, 145, 200), None),
    "order4": ((400, 14, 8, 92), None),
    "newsgroups": ((18774, 55911), 2_429_942),
    "log-newsgroups": ((18774, 55911), 2_429_942),
    "pbmc": ((3774, 16791), 2_702_861),
    "flights3": ((4043, 104, 12), 171_096),
}
_WINDOW, _HOP = 2048, 512


@dataclass(frozen=True, eq=False)
class Task:
    """What every library is asked to fit."""

    data: Any
    rank: int
    beta: float

    @property
    def sparse(self) -> bool:
        return scipy.sparse.issparse(self.data)

    def start(self, seed: int) -> list[np.ndarray]:
        """Uniform random factors whose model has the data's mean."""
        rng, shape = np.random.default_rng(seed), self.data.shape
        mean = float(self.data.sum(dtype=np.float64)) / math.prod(shape)
        size = 2 * (mean / self.rank) ** (1 / len(shape))
        return [(size * (1 - rng.random((length, self.rank)))).astype(self.data.dtype) for length in shape]


def real_folder() -> Path | None:
    folder = os.environ.get("NNFACTOR_DATA")
    return Path(folder) if folder else None


def task(name: str, rank: int, beta: float, dtype: str = "float64", quick: bool = False) -> Task:
    """Under beta <= 0, zeros are raised to half the least positive cell, for every library alike."""
    data = load(name, quick).astype(dtype)
    if beta <= 0:
        data[data == 0] = max(data[data > 0].min() / 2, 1e-12 * data.mean())
    return Task(data, rank, beta)


@functools.lru_cache(maxsize=2)
def load(name: str, quick: bool) -> Any:
    """A data set in float64. With `quick`, a few percent of it."""
    (shape, nonzeros), folder = _SETS[name], real_folder()
    step = (10 if nonzeros else 6) if len(shape) == 2 else 3
    data: Any
    if folder is None:
        if quick:
            shape, nonzeros = (
                tuple(size // step for size in shape),
                nonzeros and nonzeros // step ** len(shape),
            )
        data = counts(shape, nonzeros) if nonzeros else noisy(shape)
    else:
        data = _read(name, folder).astype(np.float64)
        data = data[(slice(None, None, step),) * data.ndim] if quick else data
    if nonzeros is None:
        return np.ascontiguousarray(data)
    if data.ndim > 2:
        return scipy.sparse.coo_array(data)
    return data.log1p() if name.startswith("log-") else data


def noisy(shape: tuple[int, ...], dtype: Any = np.float64, rank: int = 30) -> np.ndarray:
    """A positive array of low rank, times gamma noise."""
    rng = np.random.default_rng(0)
    data = expand([rng.gamma(0.7, size=(size, rank)).astype(dtype) + 0.01 for size in shape])
    data *= rng.standard_gamma(10, shape, dtype)
    return data


def counts(shape: tuple[int, ...], draws: int, topics: int = 20) -> Any:
    """Sparse counts of `draws` events, each from one of some topics that favour a few slices of each mode."""
    rng = np.random.default_rng(0)
    coordinates = tuple(
        np.concatenate(
            [rng.choice(size, draws // topics, p=rng.dirichlet([0.2] * size)) for _ in range(topics)]
        )
        for size in shape
    )
    data = scipy.sparse.coo_array((np.ones(len(coordinates[0])), coordinates), shape)
    data.sum_duplicates()
    return data.tocsr() if len(shape) == 2 else data


def _read(name: str, folder: Path) -> Any:
    if name == "spectrogram":
        # The peers have absolute floors near 1e-7. In these units they cost nothing; with samples
        # from -1 to 1 they would multiply the peers' loss.
        sound = scipy.io.wavfile.read(folder / "vibe_ace.wav")[1] / 32
        padded = np.pad(sound, (_WINDOW // 2, _WINDOW // 2 + -len(sound) % _HOP))
        frames = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW)[::_HOP]
        return np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1])).T ** 2
    if name in ("orl", "orl3", "order4"):
        return np.load(folder / "orl.npz")["images"].reshape(_SETS[name][0])
    if name == "pines":
        return np.load(folder / "indian_pines.npz")["cube"]
    if name == "flights3":
        *coordinates, values = np.loadtxt(folder / "flights3.tns.gz", np.int64).T
        return scipy.sparse.coo_array((values, [index - 1 for index in coordinates])).toarray()
    return scipy.sparse.csr_array(scipy.sparse.load_npz(folder / f"{name.removeprefix('log-')}_counts.npz"))
