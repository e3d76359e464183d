"""What the sections share: their options, their tables and their clock."""

import fnmatch
import importlib.metadata
import json
import math
import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numba
import threadpoolctl
from llvmlite import binding

from benchmarks.inputs import real_folder

_LIBRARIES = (
    *("nnfactor", "numpy", "scipy", "numba"),
    *("scikit-learn", "torch", "torchnmf", "tensorly", "pyttb", "pyplanc"),
)

# After a call, a library's idle threads spin for about this long, and hold up the next library's.
SPIN_SECONDS = 0.15


@dataclass(frozen=True)
class Options:
    folder: Path
    threads: int
    quick: bool = False
    cases: Sequence[str] = ()
    starts: int = 3
    reuse_peers: bool = False
    shortlist: bool = False

    def wants(self, case: str) -> bool:
        return not self.cases or any(fnmatch.fnmatchcase(case, pattern) for pattern in self.cases)


@dataclass
class Table:
    title: str
    header: Sequence[str]
    notes: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        """Add a row, and show it at once."""
        self.rows.append([str(cell) for cell in cells])
        print(" | ".join(self.rows[-1]), flush=True)

    def markdown(self) -> str:
        lines = [
            "| " + " | ".join(row) + " |" for row in (self.header, ["---"] * len(self.header), *self.rows)
        ]
        return "\n\n".join([f"## {self.title}", "\n".join(lines), *self.notes])


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return "never"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def median_seconds(call: Callable[[], Any], budget: float = 0.3, least: int = 3) -> float:
    """The median time of `call`, over `least` calls, or as many as fit in `budget` seconds."""
    times: list[float] = []
    while len(times) < least or sum(times) < budget:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def in_new_process(function: Callable[..., Any], *arguments: Any, **environment: str) -> Any:
    """What a module's `function` returns in a new Python. Its arguments and its result are plain JSON."""
    call = f"{function.__name__}(*json.loads(sys.argv[1]))"
    script = (
        f"import json, sys; from {function.__module__} import {function.__name__}; print(json.dumps({call}))"
    )
    return json.loads(run_python("-c", script, json.dumps(arguments), **environment).splitlines()[-1])


def run_python(*arguments: str, **environment: str) -> str:
    root, variables = Path(__file__).parent.parent, os.environ | environment
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=root, env=variables, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def conditions(options: Options) -> str:
    """What a reader must know of any table from this run."""
    data = "Real data sets." if real_folder() else "**Generated data**, as NNFACTOR_DATA is not set."
    quick = " **Quick form**: small inputs and few sweeps, so these figures only show that it runs."
    threads = f"{options.threads} threads on {binding.get_host_cpu_name()}, {time.strftime('%Y-%m-%d')}."
    return f"{data} {threads}{quick * options.quick}"


def machine() -> Table:
    table = Table("Machine", ["Part", "Found"])
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    table.rows += [
        ["Processor", models[0].partition(": ")[2] if models else platform.processor()],
        ["Architecture", f"{platform.machine()}, {binding.get_host_cpu_name()}"],
        ["Threads", str(numba.config.NUMBA_NUM_THREADS)],
        ["Memory", f"{os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') / 2**30:.0f} GiB"],
        ["System", f"{platform.system()}, Python {platform.python_version()}"],
    ]
    pools = {f"{pool['internal_api']} {pool['version'] or ''}" for pool in threadpoolctl.threadpool_info()}
    table.rows.append(["Thread pools", ", ".join(sorted(pools))])
    for library in _LIBRARIES:
        try:
            table.rows.append([library, importlib.metadata.version(library)])
        except importlib.metadata.PackageNotFoundError:
            table.rows.append([library, "not installed"])
    return table
