"""The rows of the feature sweep for a result's methods, `select_rank` and the estimator."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import nnfactor
from benchmarks import inputs
from benchmarks.report import Options
from benchmarks.sweep_fits import Row, sizes, warm_seconds

Pair = tuple[str, Callable[[], Any], str, Callable[[], Any]]
"""A feature's name and call, then the peer's."""

_SOLVERS = {"frobenius": (2, "cd"), "kl": (1, "mu"), "is": (0, "mu")}
_HARD_BATCHES = {
    "rank300": ((60, 500), 300, inputs.noisy),
    "wide": ((8, 100_000), 20, inputs.noisy),
    "float32": ((900, 500), 12, functools.partial(inputs.noisy, dtype=np.float32)),
    "sparse": ((4000, 3000), 20, functools.partial(inputs.counts, draws=240_000)),
}


def features(options: Options) -> Iterator[Row]:
    for size, shape, rank in sizes(options):
        data = inputs.noisy(shape)
        with tempfile.TemporaryDirectory() as folder:
            groups = _methods(data, rank, Path(folder)), _estimators(data, rank, options.threads)
            for name, ours, peer, theirs in (pair for group in groups for pair in group):
                yield Row(f"{name}-{size}", shape, peer, functools.partial(_both, ours, theirs))
    for kind, (shape, rank, draw) in () if options.quick else _HARD_BATCHES.items():
        for name in ("frobenius", "kl") if kind == "sparse" else _SOLVERS:
            measure = functools.partial(_hard_batch, draw, shape, rank, name, options.threads)
            yield Row(f"transform-batch-{name}-{kind}", shape, "scikit-learn", measure)


def _both(ours: Callable[[], Any], theirs: Callable[[], Any]) -> tuple[float, float]:
    return warm_seconds(ours), warm_seconds(theirs)


def _hard_batch(draw: Any, shape: tuple[int, int], rank: int, name: str, threads: int) -> tuple[float, float]:
    data = draw((max(shape[0], 2 * rank), shape[1]))
    fit = nnfactor.factorize(
        data, rank, divergence=name, max_iter=30, tol=0, n_threads=threads, progress=False
    )
    peer, batch = _peer_with_basis(fit, name), data if data.shape == shape else data[: shape[0]]
    return _both(lambda: fit.transform(batch, n_threads=threads), lambda: peer.transform(batch))


def _peer(rank: int, name: str) -> Any:
    from sklearn.decomposition import NMF

    beta, solver = _SOLVERS[name]
    return NMF(rank, beta_loss=beta, solver=solver, random_state=0)


def _peer_with_basis(fit: nnfactor.Factorization, name: str) -> Any:
    peer = _peer(fit.rank, name)
    peer.components_ = fit.factors[1].T * np.sqrt(fit.weights)[:, None]
    peer.n_components_, peer.n_features_in_ = peer.components_.shape
    return peer


def _methods(data: np.ndarray, rank: int, folder: Path) -> Iterator[Pair]:
    import pandas as pd

    holes = np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)
    fit = nnfactor.factorize(holes, rank, max_iter=30, tol=0)
    w, z, half = fit.factors[0] * fit.weights, fit.factors[1], rank // 2
    linear = {
        "correlation": lambda: data @ z,
        "orthogonal": lambda: data @ np.linalg.qr(z)[0],
        "pinv": lambda: data @ np.linalg.pinv(z).T,
    }
    for method, plain in linear.items():
        yield f"transform-{method}", functools.partial(fit.transform, data, method), "NumPy", plain

    def split() -> list[np.ndarray]:
        share = data / (w @ z.T)
        return [share * (w[:, part] @ z[:, part].T) for part in (slice(half), slice(half, None))]

    def save() -> None:
        np.savez(folder / "plain.npz", fit.weights, fit.history, *fit.factors)

    def load() -> dict[str, np.ndarray]:
        with np.load(folder / "plain.npz") as arrays:
            return dict(arrays)

    save()
    fit.save(folder / "fit.npz")
    yield "reconstruct", fit.reconstruct, "NumPy", lambda: w @ z.T
    yield "impute", lambda: fit.impute(holes), "NumPy", lambda: np.where(np.isnan(holes), w @ z.T, holes)
    yield "split", lambda: fit.split(data, [range(half), range(half, rank)]), "NumPy", split
    yield "frame", lambda: fit.frame(0), "pandas", lambda: pd.DataFrame(w)
    yield "top", lambda: fit.top(0, 5), "pandas", lambda: pd.DataFrame(np.argsort(-w, axis=0)[:5])
    yield "save", lambda: fit.save(folder / "fit.npz"), "NumPy", save
    yield "load", lambda: nnfactor.load(folder / "fit.npz"), "NumPy", load


def _estimators(data: np.ndarray, rank: int, threads: int) -> Iterator[Pair]:
    from sklearn.decomposition import NMF

    from nnfactor.estimators import NTF

    def beside(name: str, ours: Any, theirs: Any, samples: np.ndarray) -> Pair:
        return name, lambda: ours(samples), "scikit-learn", lambda: theirs(samples)

    for name in ("frobenius", "kl"):
        ours = functools.partial(
            nnfactor.factorize, rank=rank, divergence=name, n_threads=threads, progress=False
        )
        estimator = functools.partial(NTF, rank, divergence=name, n_threads=threads, progress=False)
        peer = functools.partial(_peer, rank, name)
        yield beside(f"default-call-{name}", ours, peer().fit_transform, data)
        yield beside(f"estimator-fit-{name}", estimator().fit_transform, peer().fit_transform, data)
        # Both transform against the same basis, learned from a few samples.
        few = data[:200]
        fit, fitted = ours(few), estimator().fit(few)
        theirs = _peer_with_basis(fit, name)
        for batch, samples in (("batch", data), ("one", data[-1:])):
            yield beside(f"transform-{batch}-{name}", fit.transform, theirs.transform, samples)
            yield beside(f"estimator-transform-{batch}-{name}", fitted.transform, theirs.transform, samples)

    ranks = (2, 3, 4)
    yield beside(
        "select-rank",
        lambda samples: nnfactor.select_rank(
            samples, ranks, n_init=2, n_splits=1, n_threads=threads, progress=False
        ),
        lambda samples: [
            NMF(k, init="random", random_state=0).fit(samples) for k in (*ranks, *ranks, ranks[-1])
        ],
        data,
    )
