"""Default calls on random crops of the data sets: shapes, ranks and dtypes that no other section has."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from benchmarks import inputs
from benchmarks.inputs import Task
from benchmarks.loss import neutral_loss
from benchmarks.report import Options, Table
from benchmarks.runners import fit
from benchmarks.sweep_fits import warm_seconds
from benchmarks.trajectory import MARGIN

# The betas that suit each set.
_SETS = {"orl": (2, 1), "pines": (2, 1), "spectrogram": (1, 0), "newsgroups": (2, 1), "pbmc": (2, 1)}
_CROPS, _SEED = 20, 2027
_NOTE = (
    "Both libraries get the rank and the divergence alone. Sides are log-uniform from 10 to 1000 (sparse: "
    "200 to 4000), ranks from 2 to 50, and half are float32. Ratios are scikit-learn's over ours: the median "
    "and the least. A crop is lost if our fit ends over 0.1% above its loss, and then counts as 0."
)


def crops(options: Options) -> Iterator[Table]:
    header = ["Case", "Time to its loss", "Slower", "Lost", "Whole call", "Loss"]
    table = Table("Random crops, beside scikit-learn", header, [_NOTE])
    for name in filter(options.wants, _SETS):
        rng = np.random.default_rng(_SEED)
        tasks = (_crop(name, rng, options.quick) for _ in range(1 if options.quick else _CROPS))
        to_loss, whole, losses = np.array([_ratios(task, options.threads) for task in tasks]).T
        slower, lost = ((to_loss > 0) & (to_loss < 1)).sum(), (to_loss == 0).sum()
        table.add(name, _summary(to_loss), slower, lost, _summary(whole), _summary(losses))
    yield table


def _crop(name: str, rng: np.random.Generator, quick: bool) -> Task:
    def between(low: int, high: int) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    whole = inputs.task(name, 0, int(rng.choice(_SETS[name])), rng.choice(["float32", "float64"]), quick)
    data = whole.data if whole.sparse else whole.data.reshape(-1, whole.data.shape[-1])
    sides = (200, 4000) if whole.sparse else (10, 1000)
    rows, columns = (np.sort(rng.permutation(size)[: between(*sides)]) for size in data.shape)
    data = data[rows][:, columns]
    return Task(data, min(between(2, 50), min(data.shape) // 2), whole.beta)


def _ratios(task: Task, threads: int) -> tuple[float, float, float]:
    from sklearn.decomposition import NMF

    peer = NMF(task.rank, solver="cd" if task.beta == 2 else "mu", beta_loss=task.beta, random_state=0)
    loss = neutral_loss(task.data, [peer.fit_transform(task.data), peer.components_.T], task.beta)
    seconds = warm_seconds(lambda: peer.fit_transform(task.data))
    call = functools.partial(fit, task, threads, progress=False)
    ours = call()
    arrivals = np.flatnonzero(ours.history <= (1 + MARGIN) * loss)
    to_loss = warm_seconds(lambda: call(max_iter=arrivals[0] + 1, tol=0)) if len(arrivals) else math.inf
    return seconds / to_loss, seconds / warm_seconds(call), loss / ours.loss


def _summary(ratios: np.ndarray) -> str:
    return f"{np.median(ratios):.3g} ({ratios.min():.3g})"
