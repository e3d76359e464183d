"""What the experiments share: their options, a process pool, and how results are kept and shown."""

import argparse
import json
import os
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from benchmarks.papers.faces import Faces

Rows = list[dict[str, Any]]
Job = partial[Rows]
Options = argparse.Namespace


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    add = options.add_argument
    add(
        "--data",
        type=Path,
        default=os.environ.get("NNFACTOR_DATA") or None,
        help="a folder with orl.npz and yale.npz, or with the sets' own files at any depth "
        "(default: $NNFACTOR_DATA, or else a cached download)",
    )
    add("--out", type=Path, default=Path(__file__).parents[1] / "results", help="where the results go")
    add("--jobs", type=int, default=-1, help="processes, of one thread each (default: one per core)")
    add("--quick", action="store_true", help="few splits, ranks and sweeps: a check that it runs")
    add("--resume", action="store_true", help="keep what earlier runs measured, and add what is missing")
    add("--report-only", action="store_true", help="redo the tables and plots from the saved measurements")
    return options


def run(
    name: str,
    options: Options,
    measure: Callable[[Options], pd.DataFrame],
    report: Callable[[pd.DataFrame], tuple[str, dict[str, Figure]]],
) -> None:
    """Write every measurement to NAME.csv, the tables to NAME.md and the plots to NAME*.png."""
    options.out.mkdir(parents=True, exist_ok=True)
    stem = options.out / (f"{name}-quick" if options.quick else name)
    if not options.report_only:
        options.journal = Path(f"{stem}.jsonl")
        options.journal.open("a" if options.resume else "w").close()
        measure(options).to_csv(f"{stem}.csv", index=False)
    text, figures = report(pd.read_csv(f"{stem}.csv"))
    Path(f"{stem}.md").write_text(text + "\n", encoding="utf-8")
    for suffix, figure in figures.items():
        figure.savefig(f"{stem}{suffix}.png", dpi=80)
    print(f"{text}\n\nThe measurements, tables and plots are in {stem}*")


def spread(jobs: Sequence[Job], options: Options, title: str) -> pd.DataFrame:
    """The rows of every job, in order. Each goes to the journal at once, so a stopped run loses little."""
    done = dict(map(json.loads, options.journal.read_text().splitlines()))
    keys = [repr([each for each in job.args if not isinstance(each, Faces | np.ndarray)]) for job in jobs]
    waiting = [
        joblib.delayed(_keyed)(key, job) for key, job in zip(keys, jobs, strict=True) if key not in done
    ]
    # A fresh process hands each large temporary array back to the system, and then pays to get it again.
    for limit in ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"):
        os.environ.setdefault(limit, str(2**30))
    with joblib.parallel_config("loky", inner_max_num_threads=1), options.journal.open("a") as journal:
        results = joblib.Parallel(options.jobs, return_as="generator_unordered", batch_size=1)(waiting)
        for key, rows in tqdm(results, title, len(waiting), unit="job"):
            done[key] = rows
            print(json.dumps([key, rows]), file=journal, flush=True)
    return pd.DataFrame([row for key in keys for row in done[key]])


def _keyed(key: str, job: Job) -> tuple[str, Rows]:
    # The grids include penalties that kill components, which the accuracy then shows.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "components .* are dead|under the raw objective")
        return key, job()


def with_error(values: pd.Series) -> str:
    """The mean and its standard error."""
    return f"{values.mean():.1f} ± {values.sem():.1f}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def panels(rows: int, columns: int, height: float = 3.4, **shared: Any) -> tuple[Figure, Any]:
    figure = Figure((3.9 * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)
