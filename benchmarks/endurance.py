"""Ten thousand sweeps, watched for slowing down, drift and growing memory."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import nnfactor
from benchmarks import inputs
from benchmarks.inputs import Task
from benchmarks.loss import neutral_loss
from benchmarks.peers import weighted
from benchmarks.report import Options, Table, duration
from benchmarks.runners import fit

_NOTE = (
    "Generated counts, mostly zero, so that many entries of the factors head for zero, where denormal "
    "numbers would slow a sweep. Times are medians over each tenth of the run. Drift is the reported loss "
    "against the neutral one, and the rise is that of the loss between sweeps. Memory is the resident "
    "size's growth after the first tenth. A run is shorter where no step lowers the objective any more."
)


def endurance(options: Options) -> Iterator[Table]:
    sweeps, counts = 300 if options.quick else 10_000, inputs.counts((300, 200), 30_000)
    header = [
        "Case",
        "Sweeps",
        "First tenth",
        "Slowest tenth",
        "Ratio",
        "Drift",
        "Largest rise",
        "Denormals",
        "Memory",
    ]
    table, dense = Table(f"{sweeps} sweeps", header, [_NOTE]), counts.toarray()
    cases: dict[str, tuple[Any, float, dict[str, Any]]] = {
        "frobenius": (dense, 2, {}),
        "frobenius-mu": (dense, 2, {"solver": "mu"}),
        "kl": (dense, 1, {}),
        "kl-mu": (dense, 1, {"solver": "mu"}),
        "kl-sparse": (counts, 1, {}),
        "kl-l1": (dense, 1, {"penalty": "l1"}),
        "is-tensor": (dense.reshape(300, 20, 10) + 0.01, 0, {}),
    }
    for name, (data, beta, settings) in cases.items():
        for dtype in ("float32", "float64"):
            if options.wants(case := f"{name}-{dtype[-2:]}"):
                table.add(
                    case, *_watch(Task(data.astype(dtype), 24, beta), sweeps, options.threads, settings)
                )
    yield table


def _watch(task: Task, sweeps: int, threads: int, settings: dict[str, Any]) -> list[Any]:
    import psutil

    process, log = psutil.Process(), np.full((sweeps, 3), np.nan)

    def note(sweep: nnfactor.Sweep) -> None:
        resident = process.memory_info().rss if sweep.n_iter % 10 == 0 else np.nan
        log[sweep.n_iter - 1] = time.perf_counter(), sweep.loss, resident

    result = fit(task, threads, max_iter=sweeps, tol=0, callback=note, progress=False, **settings)
    stamps, losses, resident = log[: result.n_iter].T
    tenths = [float(np.median(part)) for part in np.array_split(np.diff(stamps), 10)]
    resident = resident[9::10][result.n_iter // 100 :]
    drift = result.loss / neutral_loss(task.data, weighted(*result), task.beta) - 1
    # Under a penalty the loss may rise while the objective falls.
    rise = "" if result.penalties else f"{max((np.diff(losses) / losses[1:]).max(), 0):.1e}"
    denormals = sum(((f > 0) & (f < np.finfo(f.dtype).tiny)).sum() for f in result.factors)
    times = duration(tenths[0]), duration(max(tenths)), f"{max(tenths) / tenths[0]:.2f}x"
    return [
        result.n_iter,
        *times,
        f"{drift:.1e}",
        rise,
        denormals,
        f"{(resident[-1] - resident[0]) / 1e6:+.1f} MB",
    ]
