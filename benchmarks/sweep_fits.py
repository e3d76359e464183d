"""The rows of the feature sweep that call `factorize`."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import nnfactor
from benchmarks import inputs
from benchmarks.inputs import Task
from benchmarks.loss import expand, khatri_rao, neutral_loss
from benchmarks.peers import PEERS, Factors, Peer
from benchmarks.report import SPIN_SECONDS, Options, median_seconds
from benchmarks.runners import run_ours
from benchmarks.third_party import OwnKL, OwnRidge
from benchmarks.trajectory import MARGIN, Recorder
from nnfactor_plugins import Alpha, Bregman, ReverseBeta

SWEEPS = 30
SIZES = {"tiny": ((20, 10), 3), "usual": ((900, 500), 12), "large": ((9000, 500), 12)}
_BETAS = {"frobenius": 2, "kl": 1, "is": 0, "beta0.5": 0.5, "beta1.5": 1.5}
_SHAPES = {
    "tall": (60_000, 12),
    "wide": (12, 60_000),
    "order3": (90, 80, 70),
    "order4": (30, 28, 26, 24),
    "order5": (16, 15, 14, 13, 12),
    "order6": (10, 9, 9, 9, 8, 8),
    "short-last": (400, 400, 3),
    "short-first": (2, 3, 300, 300),
    "tiny-order3": (6, 5, 4),
}
CellTerms = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


class Row(NamedTuple):
    name: str
    shape: tuple[int, ...]
    peer: str
    measure: Callable[[], tuple[float, float]]
    """Our time and the peer's."""


def sizes(options: Options) -> Iterator[tuple[str, tuple[int, ...], int]]:
    return ((name, *SIZES[name]) for name in (["tiny"] if options.quick else SIZES))


def fits(options: Options) -> Iterator[Row]:
    for size, shape, rank in sizes(options):
        for name, beta in _BETAS.items():
            for dtype in ("float64", "float32") if size == "usual" else ("float64",):
                yield _to_loss(f"{name}-{size}-{dtype[-2:]}", _noisy(shape, dtype), rank, beta, options)
        yield from _extras(size, shape, rank, options)
    shrink = functools.partial(_shrunk, options.quick)
    usual = shrink(SIZES["usual"][0])
    for name, beta in list(_BETAS.items())[:2]:
        for rank in (1, 2, 5, 50, 300):
            yield _to_loss(f"{name}-rank{rank}", _noisy(usual), rank, beta, options)
        for kind, shape in _SHAPES.items():
            yield _to_loss(f"{name}-{kind}", _noisy(shrink(shape)), 3 if "tiny" in kind else 8, beta, options)
        for kind, shape in (("matrix", usual), ("order3", shrink(_SHAPES["order3"]))):
            yield _to_loss(f"{name}-fortran-{kind}", np.asfortranarray(_noisy(shape)), 12, beta, options)
        for kind, shape, draws in (
            ("sparse", (4000, 3000), 120_000),
            ("very-sparse", (50_000, 40_000), 50_000),
        ):
            data = inputs.counts(shrink(shape), draws // 50 if options.quick else draws)
            yield _to_loss(f"{name}-{kind}", data, 10, beta, options)


def _extras(size: str, shape: tuple[int, ...], rank: int, options: Options) -> Iterator[Row]:
    """What no peer has, beside the nearest thing that one does have."""
    data, labels, rng = _noisy(shape), np.arange(shape[0]) % 5, np.random.default_rng(0)
    hidden, weights = rng.random(shape) < 0.1, rng.random(shape)
    row = functools.partial(_same_sweeps, size, data, rank, options)
    for name in ("frobenius", "kl") if size != "large" else ("frobenius",):
        beta = _BETAS[name]
        for penalty in ("fisher", "frobenius", "l1", "smooth", "toeplitz", "zellner", OwnRidge()):
            label = penalty if isinstance(penalty, str) else "third-party"
            yield row(f"{name}-penalty-{label}", _nearest(data, beta), beta, penalty=penalty, labels=labels)
        yield row(f"{name}-raw-l1", _nearest(data, beta), beta, penalty="l1", scale="raw")
        yield row(f"{name}-missing", _plain_numpy(_beta_terms(beta, ~hidden)), beta, mask=~hidden)
        yield row(f"{name}-weights", _plain_numpy(_beta_terms(beta, weights)), beta, cell_weights=weights)
    others: dict[str, tuple[Any, CellTerms]] = {
        "third-party-kl": (OwnKL(), _beta_terms(1)),
        "alpha0.5": (Alpha(0.5), lambda x, y: (np.sqrt(x / y), None)),
        "reverse-kl": ("reverse-kl", lambda x, y: (np.maximum(1 + np.log(x / y), 0.1), None)),
        "reverse-is": ("reverse-is", lambda x, y: (1 / y, 1 / x)),
        "reverse-beta3": (ReverseBeta(3), lambda x, y: (x * x, y * y)),
        "bregman": (Bregman(lambda x: x * x * x, lambda x: 3.0 * x * x, lambda x: 6.0 * x), _beta_terms(3)),
    }
    for name, (divergence, terms) in others.items() if size != "large" else ():
        yield row(name, _plain_numpy(terms), 1, divergence=divergence)


def _to_loss(name: str, data: Any, rank: int, beta: float, options: Options) -> Row:
    task, peer = Task(data, rank, beta), _nearest(data, beta)

    def measure() -> tuple[float, float]:
        seconds, factors = _peer_seconds(peer, task, options)
        target = (1 + MARGIN) * neutral_loss(data, factors, beta)
        return run_ours(task, task.start(0), target, options.threads).seconds_to(target), seconds

    return Row(f"to-loss-{name}", data.shape, peer.name, measure)


def _same_sweeps(
    size: str,
    data: np.ndarray,
    rank: int,
    options: Options,
    name: str,
    peer: Peer,
    beta: float,
    **settings: Any,
) -> Row:
    task = Task(data, rank, beta)

    def measure() -> tuple[float, float]:
        common: dict[str, Any] = {
            "divergence": nnfactor.divergence("beta", beta=beta),
            "init": task.start(0),
            "tol": 0,
        }
        common |= {"max_iter": SWEEPS, "n_threads": options.threads, "progress": False}
        ours = warm_seconds(functools.partial(nnfactor.factorize, data, rank, **common | settings))
        return ours, _peer_seconds(peer, task, options)[0]

    return Row(f"sweeps-{name}-{size}", data.shape, peer.name, measure)


def warm_seconds(call: Callable[[], Any]) -> float:
    time.sleep(SPIN_SECONDS)
    call()
    return median_seconds(call, 0.05, 1)


def _peer_seconds(peer: Peer, task: Task, options: Options) -> tuple[float, Factors]:
    times: list[float] = []
    time.sleep(SPIN_SECONDS)
    while sum(times) < 0.05:
        seconds, factors = peer.run(task, task.start(0), SWEEPS, options.threads).sweeps[-1]
        times.append(seconds)
    return statistics.median(times), factors


def _nearest(data: Any, beta: float) -> Peer:
    if data.ndim > 2 and beta != 2:
        return _plain_numpy(_beta_terms(beta))
    name = "TensorLy HALS" if data.ndim > 2 else "scikit-learn cd" if beta == 2 else "scikit-learn mu"
    return next(peer for peer in PEERS if peer.name == name)


def _beta_terms(beta: float, weights: np.ndarray | None = None) -> CellTerms:
    def terms(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        if beta == 1:
            return (x / y, None) if weights is None else (weights * x / y, weights)
        scale = y ** (beta - 2) if weights is None else weights if beta == 2 else weights * y ** (beta - 2)
        return scale * x, scale * y

    return terms


def _plain_numpy(terms: CellTerms) -> Peer:
    """The multiplicative update as one would write it in NumPy. A denominator of None is all ones."""

    def run(task: Task, start: Factors, sweeps: int, threads: int) -> Recorder:
        factors, clock = list(start), Recorder()
        for _ in range(sweeps):
            for mode, factor in enumerate(factors):
                others = khatri_rao(factors[:mode] + factors[mode + 1 :])
                above, below = (
                    others.sum(axis=0)
                    if cells is None
                    else np.moveaxis(cells, mode, 0).reshape(len(factor), -1) @ others
                    for cells in terms(task.data, expand(factors))
                )
                factors[mode] = np.maximum(factor * above / below, 1e-12)
        clock.record(factors)
        return clock

    return Peer("NumPy", "numpy", SWEEPS, lambda task: not task.sparse, run, None, every_sweep=False)


_noisy = functools.lru_cache(maxsize=2)(inputs.noisy)


def _shrunk(quick: bool, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (
        tuple(max(round(size / 30 ** (1 / len(shape))), min(size, 4)) for size in shape) if quick else shape
    )
