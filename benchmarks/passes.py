"""What one pass and one sweep cost: against the matrix product, against the peers, and with extras."""

import functools
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import nnfactor
from benchmarks import inputs
from benchmarks.cases import CASES
from benchmarks.inputs import Task
from benchmarks.peers import peers_for
from benchmarks.report import Options, Table, duration, median_seconds, verdict
from benchmarks.runners import fit, warm_up
from benchmarks.third_party import OwnIS, OwnKL
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.kernels.threads import limit_threads

# Each divergence's beta, and the products that a pass needs: the model, the numerator and the denominator.
_PRODUCTS = {"is": (0, 3), "kl": (1, 2), "frobenius": (2, 1)}
_SHAPES = [("spectrogram", 16), ("spectrogram", 48), ("orl", 25), ("orl3", 25), ("pines", 16), ("order4", 16)]
_KL_AND_IS = [case for case in CASES if case.beta in (0, 1) and case.data in ("spectrogram", "orl")]
_PENALTIES = ("fisher", "frobenius", "l1", "smooth", "toeplitz", "zellner")


def sweep_seconds(task: Task, threads: int, sweeps: int = 12, **settings: Any) -> float:
    """The mean time of a sweep, without the first four and the last, which differ from the rest."""
    stamps: list[float] = []
    settings = {"divergence": nnfactor.divergence("beta", beta=task.beta), "solver": "mu", **settings}
    nnfactor.factorize(
        task.data,
        task.rank,
        init="random",
        max_iter=sweeps + 5,
        tol=0,
        n_threads=threads,
        progress=False,
        callback=lambda _: stamps.append(time.perf_counter()),
        **settings,
    )
    return float(np.diff(stamps[3:-1]).mean())


def rate(options: Options) -> Iterator[Table]:
    note = (
        "The mean of a pass for the first mode and one for the last, without the loss. Only useful "
        "multiply-adds count: cells x rank, times 3 products under IS, 2 under KL and 1 under Frobenius. "
        "The matrix-product rate is NumPy's best on large square matrices, in the same dtype with as many "
        "threads. The target is 70%."
    )
    header = ["Case", "Shape", "A pass", "Multiply-adds a ns", "Matrix product", "Share", ""]
    table = Table("Share of the matrix-product rate", header, [note])
    for name, rank in _SHAPES:
        for divergence, (beta, products) in _PRODUCTS.items():
            for dtype in ("float32", "float64"):
                if options.wants(case := f"{divergence}-{name}-rank{rank}-{dtype[-2:]}"):
                    best = _product_rate(dtype, 300 if options.quick else 2000)
                    task = inputs.task(name, rank, beta, dtype, options.quick)
                    seconds = _pass_seconds(task, divergence, options)
                    ours = task.data.size * rank * products / seconds
                    rates = f"{ours / 1e9:.1f}", f"{best / 1e9:.1f}", f"{ours / best:.0%}"
                    shape = " x ".join(map(str, task.data.shape))
                    table.add(case, shape, duration(seconds), *rates, verdict(ours >= 0.7 * best))
    yield table


@functools.cache
def _product_rate(dtype: str, size: int) -> float:
    a, b, out = np.random.default_rng(0).random((3, size, size)).astype(dtype)
    seconds = min(median_seconds(lambda: np.matmul(a, b, out=out), 0, 1) for _ in range(6))
    time.sleep(0.3)  # Until BLAS's threads stop spinning.
    return size**3 / seconds


def _pass_seconds(task: Task, name: str, options: Options) -> float:
    divergence, given = nnfactor.divergence(name), Input(task.data)
    with limit_threads(options.threads):
        data = Data(given.storage(divergence, task.rank), divergence, given.dtype)
        rng, take = np.random.default_rng(0), data.products if divergence.quadratic else data.terms
        # Two models in turn, so that no pass finds its product left over from an earlier one.
        models = [
            [Factor(rng.random((task.rank, n)).astype(given.dtype)) for n in given.shape] for _ in range(2)
        ]

        def four_passes() -> None:
            for factors in models:
                take(factors, 0)
                take(factors, len(factors) - 1)

        four_passes()
        return median_seconds(four_passes, 0.02 if options.quick else 0.2) / 4


def multiplicative(options: Options) -> Iterator[Table]:
    header = ["Case", "Rank", "nnfactor", "Fastest peer", "Its sweep", "Ratio", ""]
    note = "Ours includes the loss of every sweep, and the peers' does not. The target is 3x."
    table = Table('A sweep of solver="mu"', header, [note])
    for case in (case for case in _KL_AND_IS if options.wants(case.name)):
        task, theirs = case.task(options.quick), {}
        ours = statistics.median(sweep_seconds(task, options.threads) for _ in range(3))
        # pyttb's iteration holds ten inner ones, and is no sweep.
        for peer in (peer for peer in peers_for(task) if peer.module != "pyttb"):
            warm_up(peer, case, options.threads)
            stamps = [seconds for seconds, _ in peer.run(task, task.start(0), 9, options.threads).sweeps]
            theirs[peer.name] = float(np.median(np.diff(stamps)))
        name = min(theirs, key=theirs.__getitem__)
        ratio = theirs[name] / ours
        table.add(
            case.name,
            case.rank,
            duration(ours),
            name,
            duration(theirs[name]),
            f"{ratio:.1f}x",
            verdict(ratio >= 3),
        )
    yield table

    sweeps = 50 if options.quick else 1000
    table = Table(
        f'644 x 200, rank 36, {sweeps} sweeps of "mu"', ["Case", "Sweeps taken", "Time", "Target", ""]
    )
    for name, (beta, _) in _PRODUCTS.items():
        if options.wants(case_name := f"unit-{name}"):
            task = Task(inputs.noisy((644, 200), rank=60), 36, beta)
            call = functools.partial(
                fit, task, options.threads, solver="mu", max_iter=sweeps, tol=0, progress=False
            )
            taken, seconds = call().n_iter, median_seconds(call)
            table.add(
                case_name, taken, duration(seconds), duration(sweeps / 2000), verdict(seconds <= taken / 2000)
            )
    yield table


def overheads(options: Options) -> Iterator[Table]:
    note = 'Sweeps of solver="mu". The two are timed in turn, and the ratio is the median of the rounds.'
    table = Table(
        "Extras against the plain sweep", ["Case", "Plain", "With it", "Ratio", "Target", ""], [note]
    )
    for case in _KL_AND_IS:
        plain = case.task(options.quick)
        hidden = np.random.default_rng(0).random(plain.data.shape) < 0.1
        labels = np.arange(len(plain.data)) // 10
        extras: dict[str, tuple[Task, dict[str, Any], float]] = {
            **{name: (plain, {"penalty": name, "labels": labels}, 1.3) for name in _PENALTIES},
            "missing": (Task(np.where(hidden, np.nan, plain.data), case.rank, case.beta), {}, 1.3),
            "third-party": (plain, {"divergence": OwnKL() if case.beta else OwnIS()}, 1.1),
        }
        for extra, (task, settings, target) in extras.items():
            if options.wants(name := f"{case.name}-{extra}"):
                rounds = [
                    (sweep_seconds(plain, options.threads), sweep_seconds(task, options.threads, **settings))
                    for _ in range(1 if options.quick else 3)
                ]
                ratio = statistics.median(after / before for before, after in rounds)
                times = map(duration, np.median(rounds, axis=0))
                table.add(name, *times, f"{ratio:.2f}x", f"{target}x", verdict(ratio <= target))
    yield table
