"""Threads, memory, the time to a first fit, and growth with the size. None of these needs a peer."""

import functools
import statistics
import tempfile
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import inputs
from benchmarks.cases import CASES
from benchmarks.inputs import Task
from benchmarks.passes import sweep_seconds
from benchmarks.report import Options, Table, duration, median_seconds, run_python, verdict
from benchmarks.runners import fit

# A shape whose first mode is then made ten times as long, a beta, and the nonzeros if it is sparse.
_GROWING: dict[str, tuple[tuple[int, ...], float, int | None]] = {
    "frobenius-matrix": ((2000, 1000), 2, None),
    "is-matrix": ((2000, 1000), 0, None),
    "frobenius-tensor": ((400, 80, 60), 2, None),
    "kl-tensor": ((400, 80, 60), 1, None),
    "frobenius-sparse": ((10_000, 10_000), 2, 400_000),
    "kl-sparse": ((10_000, 10_000), 1, 400_000),
    "kl-sparse-tensor": ((5000, 1000, 100), 1, 200_000),
}
_SMALL_FIT = """import numpy, nnfactor
nnfactor.factorize(numpy.random.default_rng(0).random({}), 5, max_iter=50, tol=0, {})"""
_FIRST_FITS = {
    "frobenius-matrix": _SMALL_FIT.format((100, 60), ""),
    "is-toeplitz-tensor": _SMALL_FIT.format((40, 30, 20), "divergence='is', penalty='toeplitz'"),
}


def threads(options: Options) -> Iterator[Table]:
    counts = sorted({2**power for power in range(options.threads.bit_length())} | {options.threads})
    header = ["Case", "1 thread", *(f"{count} threads" for count in counts[1:]), ""]
    note = "A sweep of the default solver, and its speed against one thread's. The target is 1.8x on two."
    table = Table("Thread scaling", header, [note])
    for case in (case for case in CASES if options.wants(case.name)):
        task = case.task(options.quick)
        rounds = [
            [sweep_seconds(task, count, 8, solver="auto") for count in counts]
            for _ in range(1 if options.quick else 3)
        ]
        one, *more = (statistics.median(times) for times in zip(*rounds, strict=True))
        cells = (f"{duration(seconds)}, {one / seconds:.2f}x" for seconds in more)
        table.add(case.name, duration(one), *cells, verdict(one >= 1.8 * more[0]) if more else "")
    yield table


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most that `call` holds at once. NumPy's and Numba's allocations are both traced."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def memory(options: Options) -> Iterator[Table]:
    note = (
        "The traced peak of a default call of 12 sweeps. The target for dense data is under 25% of the "
        "input. For sparse data it is a small multiple of the job's size: 8 bytes x (order x nonzeros + "
        "the factors' entries)."
    )
    table = Table("Memory beyond the input", ["Case", "Input or job", "Peak", "Share", ""], [note])
    for case in (case for case in CASES if options.wants(case.name)):
        task = case.task(options.quick)
        data, peak = task.data, peak_bytes(_short_fit(task, options))
        size = 8 * (data.ndim * data.nnz + task.rank * sum(data.shape)) if task.sparse else data.nbytes
        met = "" if task.sparse else verdict(peak < size / 4)
        table.add(case.name, _megabytes(size), _megabytes(peak), f"{peak / size:.0%}", met)
    yield table


def start(options: Options) -> Iterator[Table]:
    header = ["Case", "Empty cache", "Target", "", "After", "Target", ""]
    table = Table("New process to the end of a small fit", header)
    for name, script in list(_FIRST_FITS.items())[: 1 if options.quick else None]:
        if options.wants(name):
            with tempfile.TemporaryDirectory() as cache:
                call = functools.partial(run_python, "-c", script, NUMBA_CACHE_DIR=cache)
                cold, warm = median_seconds(call, 0, 1), median_seconds(call, 0, 1 if options.quick else 3)
            table.add(
                name, duration(cold), "15 s", verdict(cold <= 15), duration(warm), "2 s", verdict(warm <= 2)
            )
    yield table


def growth(options: Options) -> Iterator[Table]:
    header = ["Case", "Shape", "Time", "At ten times", "Growth", "Peak", "At ten times", "Growth"]
    note = (
        "A default call of 12 sweeps at rank 16 on generated data, and on ten times the samples and nonzeros."
    )
    table = Table("Growth at ten times the size", header, [note])
    for name, ((length, *others), beta, nonzeros) in _GROWING.items():
        if not options.wants(name):
            continue
        shrink, times, peaks = 20 if options.quick else 1, [], []
        for factor in (1, 10):
            shape = (length * factor // shrink, *others)
            data = inputs.counts(shape, nonzeros * factor // shrink) if nonzeros else inputs.noisy(shape)
            call = _short_fit(Task(data, 16, beta), options)
            peaks.append(peak_bytes(call))
            times.append(median_seconds(call, 0))
        table.add(
            *(name, " x ".join(map(str, (length // shrink, *others)))),
            *(*map(duration, times), f"{times[1] / times[0]:.1f}x"),
            *(*map(_megabytes, peaks), f"{peaks[1] / peaks[0]:.1f}x"),
        )
    yield table


def _short_fit(task: Task, options: Options) -> Callable[[], Any]:
    return functools.partial(fit, task, options.threads, max_iter=12, tol=0, progress=False)


def _megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"
