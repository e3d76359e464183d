"""How well fits predict cells that they did not see: `python -m benchmarks.holes [part of a name]`."""

import argparse
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

import nnfactor
from benchmarks.inputs import load, real_folder
from benchmarks.loss import expand, neutral_loss
from nnfactor_plugins import Beta, Frobenius

RIDGES = 3.0 ** np.arange(-5, 4)
# The fits without shrinkage rarely converge, and only get wilder.
SWEEPS = 300


class Case(NamedTuple):
    name: str
    data: np.ndarray
    rank: int
    beta: float
    shares: list[Any]
    """The chance that a cell is observed, in each trial."""


def ratings(rng: np.random.Generator) -> np.ndarray:
    """Marks from 1 to 5 by 500 people for 300 items: a bias for each, four tastes, and noise."""
    biases = 0.4 * rng.normal(size=(500, 1)) + 0.4 * rng.normal(size=300)
    tastes = 0.35 * rng.normal(size=(500, 4)) @ rng.normal(size=(4, 300))
    return np.clip(np.rint(rng.normal(3.5 + biases + tastes, 0.6)), 1, 5)


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    habits = np.minimum(0.04 * rng.lognormal(0, 1.1, (500, 1)) * rng.lognormal(0, 0.8, 300), 1)
    yield Case("Poisson counts", rng.poisson(4 * rng.random((60, 3)) @ rng.random((3, 40))), 3, 1, [0.2])
    yield Case("Ratings", ratings(rng), 10, 2, [0.2, 0.05])
    yield Case("Ratings, long-tailed", ratings(rng), 10, 2, [habits])
    yield Case("Noise", rng.integers(1, 6, (300, 200)), 10, 2, [0.05])
    if (folder := real_folder()) is None:
        return
    faces, kinetic = load("orl3", False)[:, ::4, ::4], np.load(folder / "kinetic.npz")
    yield Case("Faces", faces.reshape(400, -1), 20, 2, [0.5, 0.2, 0.02])
    yield Case("Face tensor", faces, 20, 2, [0.05])
    yield Case("Indian Pines", load("pines", False)[::2, ::2, ::2], 10, 2, [0.02])
    yield Case("Spectrogram", load("spectrogram", False)[:-1:2, 20:-20:3], 10, 0, [0.2, 0.05])
    yield Case("Leukaemia", np.load(folder / "all_aml.npz")["X"].T, 3, 2, [0.5, 0.2])
    yield Case("Kinetic", np.where(kinetic["missing"], np.nan, kinetic["tensor"]), 4, 2, [0.002])
    cells = load("pbmc", False)[::6]
    yield Case(
        "Single-cell counts", cells[:, np.argsort(-cells.sum(axis=0))[:600]].toarray(), 8, 1, [0.2, 0.05]
    )


def row(case: Case, share: Any) -> list[str]:
    known = ~np.isnan(case.data)
    seen = known & (np.random.default_rng(1).random(known.shape) < share)
    values, hidden = case.data[seen] / case.data[seen].mean(), known & ~seen
    truth = case.data[hidden, None] / case.data[seen].mean()
    data = scipy.sparse.coo_array((values, np.nonzero(seen)), seen.shape)
    fit: Callable[..., nnfactor.Factorization] = functools.partial(
        nnfactor.factorize, data, rank=case.rank, divergence=Beta(case.beta), mask="stored", progress=False
    )

    def score(found: nnfactor.Factorization) -> float:
        model = expand([found.factors[0] * found.weights, *found.factors[1:]])[hidden, None]
        ours, flat = (neutral_loss(truth, [m, np.ones((1, 1))], case.beta) for m in (model, model**0))
        return ours / flat

    default = fit()
    ridges = [fit(penalty=Frobenius(strength=each), scale="raw", max_iter=SWEEPS) for each in RIDGES]
    scores = (
        score(fit(rank=1, shrinkage=0)),
        score(fit(shrinkage=0, max_iter=SWEEPS)),
        min(map(score, ridges)),
    )
    return [
        f"{case.name}, {' x '.join(map(str, seen.shape))}",
        *(str(case.rank), f"{case.beta:g}", f"{1 - seen.mean():.1%}".replace(".0", "")),
        *(f"{each:.2g}" if each > 10 else f"{each:.3g}" for each in (*scores, score(default))),
        *(f"{default.shrinkage:g}", str(default.n_iter)),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="", help="run only the cases whose names hold this")
    wanted = parser.parse_args().name
    warnings.simplefilter("ignore")
    print(
        "| Data | Rank | Beta | Missing | Rank 1 | `shrinkage=0` | Best ridge | Default | Strength | Sweeps |"
    )
    print("|---|" + "--:|" * 9)
    for case in (case for case in cases() if wanted in case.name):
        for share in case.shares:
            print("|", " | ".join(row(case, share)), "|", flush=True)


if __name__ == "__main__":
    main()
