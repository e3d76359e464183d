"""Fits beyond memory and on a cluster: `python -m benchmarks.scale [--quick] [cap] [files] [cluster]`.

It needs Linux, for the memory cap and the count of bytes on the loopback interface.
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dask.array as da
import h5py
import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster

import nnfactor
import nnfactor.io

RANK = 16
DIVERGENCES = ("frobenius", "kl")
THREADS = 2
MAP_TARGET, CLUSTER_TARGET = 1.15, 1.3
# The first sweeps also compile, fault pages in and build momentum.
WARM_SWEEPS, TIMED_SWEEPS, ROUNDS = 2, 5, 2


def write_tensor(path: Path, side: int) -> None:
    """A float64 cube: a model of rank `RANK` times uniform noise."""
    rng = np.random.default_rng(0)
    first, second, third = rng.random((3, side, RANK)) ** 3
    tensor = np.lib.format.open_memmap(path, "w+", np.float64, (side,) * 3)
    for index, loadings in enumerate(first):
        tensor[index] = (second * loadings) @ third.T * (0.5 + rng.random((side, side)))
    tensor.flush()


def open_map(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")


def per_sweep(data: Any, divergence: str, meter: Callable[[], float] = time.perf_counter) -> list[float]:
    """How far `meter` advances in each sweep of a fit, once it is warm."""
    marks: list[float] = []
    nnfactor.factorize(
        data,
        RANK,
        divergence=divergence,
        init="random",
        max_iter=WARM_SWEEPS + TIMED_SWEEPS + 1,  # The last sweep does less than the others.
        tol=0,
        n_threads=THREADS,
        progress=False,
        callback=lambda _: marks.append(meter()),
    )
    return np.diff(marks[WARM_SWEEPS - 1 : -1]).tolist()


def race(inputs: dict[str, Any], target: float) -> Iterator[str]:
    """Median sweeps of each input, taken in turns, against the first one's."""
    for divergence in DIVERGENCES:
        times: dict[str, list[float]] = {name: [] for name in inputs}
        for _, (name, data) in itertools.product(range(ROUNDS), inputs.items()):
            times[name] += per_sweep(data, divergence)
        (base, reference), *others = ((name, statistics.median(each)) for name, each in times.items())
        for name, seconds in others:
            yield (
                f"{divergence}: {name} {seconds * 1e3:.0f} ms a sweep, {base} {reference * 1e3:.0f} ms: "
                f"{seconds / reference:.2f}x (target {target}x)"
            )


def short_fit(data: Any) -> float:
    return nnfactor.factorize(data, RANK, max_iter=2, tol=0, n_threads=THREADS, progress=False).loss


def capped(limit: int, job: Callable[[], Any]) -> Any:
    """Run `job` under a limit on all of this process's private memory, the interpreter's included."""
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    start = time.perf_counter()
    try:
        return job(), time.perf_counter() - start
    except MemoryError:
        return None, 0.0


def load_whole(path: Path) -> float:
    return short_fit(np.load(path))


def fit_file(path: Path) -> float:
    return short_fit(nnfactor.io.read(path))


def cap(path: Path) -> Iterator[str]:
    """Each kind of file fitted in a process that may hold a quarter of the tensor."""
    tensor = open_map(path)
    limit, expected = tensor.nbytes // 4, short_fit(np.load(path))
    with h5py.File(path.with_suffix(".h5"), "w") as file:
        file["X"] = tensor
    zarr.create_array(path.with_suffix(".zarr"), data=tensor, chunks=(8, 160, 160))
    jobs = {
        "numpy.load": (load_whole, path),
        "memory map": (fit_file, path),
        "HDF5": (fit_file, path.with_suffix(".h5")),
        "Zarr": (fit_file, path.with_suffix(".zarr")),
    }
    # Or the children's OpenBLAS would reserve buffers for every core, which the cap counts.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    for name, job in jobs.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            loss, seconds = child.submit(capped, limit, functools.partial(*job)).result()
        outcome = (
            "MemoryError"
            if loss is None
            else f"2 sweeps in {seconds:.1f} s, loss within {abs(loss / expected - 1):.0e} of in memory"
        )
        yield f"{name} under a cap of {limit / 1e6:.0f} MB: {outcome}"


def files(path: Path) -> Iterator[str]:
    """A memory map in the page cache against the array in memory."""
    return race({"in memory": np.load(path), "memory map": open_map(path)}, MAP_TARGET)


def read_chunk(path: Path, block_info: Any = None) -> np.ndarray:
    return np.array(open_map(path)[tuple(slice(*span) for span in block_info[None]["array-location"])])


def loopback_bytes() -> float:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def cluster(path: Path) -> Iterator[str]:
    """One-thread workers against as many threads, then the traffic and the cost of scheduling alone."""
    tensor = np.load(path)

    def in_chunks(cuts: tuple[int, ...]) -> da.Array:
        chunks = da.core.normalize_chunks(tuple(len(tensor) // cut for cut in cuts), tensor.shape)
        return da.map_blocks(functools.partial(read_chunk, path), chunks=chunks, meta=tensor[:0, :0, :0])

    with (
        LocalCluster(
            n_workers=THREADS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as workers,
        Client(workers),
    ):
        yield from race(
            {f"{THREADS} threads": tensor, f"{THREADS} workers": in_chunks((8, 1, 1))}, CLUSTER_TARGET
        )
        for cuts in ((8, 1, 1), (2, 2, 2), (4, 4, 4)):
            data = in_chunks(cuts)
            moved = statistics.median(per_sweep(data, "frobenius", loopback_bytes))
            # Each of a sweep's three passes sends every block its slices, and one of those comes back.
            model = data.npartitions * RANK * sum(data.chunksize) * (3 + 1) * data.itemsize
            yield (
                f"blocks {' x '.join(map(str, cuts))}: {moved / 1e6:.1f} MB moved a sweep, "
                f"{moved / data.nbytes:.2%} of the data; slices and sums are {model / 1e6:.1f} MB"
            )
        for count in (2, 8, 32):
            seconds = statistics.median(
                per_sweep(da.from_array(tensor[:32, :32, :32], (32 // count, -1, -1)), "kl")
            )
            yield f"{count} tiny blocks: {seconds / 3 * 1e3:.0f} ms a pass"


PARTS = {"cap": cap, "files": files, "cluster": cluster}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="a small tensor, too small for the cap")
    parser.add_argument("--folder", help="where to write the tensor, 2.1 GB for each kind of file")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(PARTS)}")
    side = 224 if options.quick else 640
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        write_tensor(path := Path(folder) / "tensor.npy", side)
        print(f"{side} x {side} x {side} float64, {side**3 * 8 / 1e9:.2f} GB, rank {RANK}")
        for name in options.parts or [name for name in PARTS if not (options.quick and name == "cap")]:
            for line in PARTS[name](path):
                print(line, flush=True)


if __name__ == "__main__":
    main()
