"""Time `nnfactor.io.read` beside the library that it calls: `python -m benchmarks.reading`."""

import argparse
import gzip
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse
import zarr
from PIL import Image

from nnfactor.io import read

TARGET = 1.2


def cases(folder: Path) -> Iterator[tuple[str, Path, str, Callable[[Path], Any]]]:
    """Write each file in turn; yield its description and path, and the library's name and call."""
    rng = np.random.default_rng(0)
    dense = rng.random((2000, 1000))
    counts = scipy.sparse.random_array((10_000, 4000), density=0.025, rng=rng)
    counts.data = rng.integers(1, 50, counts.nnz)

    np.save(path := folder / "a.npy", dense)
    yield ".npy, 2000 x 1000", path, "numpy.load", lambda p: np.load(p, mmap_mode="r")
    np.savez(path := folder / "a.npz", X=dense)
    yield ".npz, 2000 x 1000", path, "numpy.load", lambda p: np.load(p)["X"]
    scipy.sparse.save_npz(path := folder / "sparse.npz", counts.tocsr())
    yield ".npz, 1M nonzeros", path, "scipy.sparse.load_npz", scipy.sparse.load_npz
    scipy.io.savemat(path := folder / "a.mat", {"X": dense})
    yield ".mat, 2000 x 1000", path, "scipy.io.loadmat", lambda p: scipy.io.loadmat(p)["X"]
    with h5py.File(path := folder / "a.h5", "w") as file:
        file["X"] = dense
    yield "HDF5, 2000 x 1000", path, "h5py", lambda p: h5py.File(p)["X"]
    zarr.save_array(path := folder / "a.zarr", dense)
    yield "Zarr, 2000 x 1000", path, "zarr.open", lambda p: zarr.open(p, mode="r")

    tall = dense.reshape(-1, 100)
    holes = np.where(rng.random(tall.shape) < 0.05, np.nan, tall)
    for name, table in (
        ("20000 x 100", tall),
        ("20000 x 100, 5% empty", holes),
        ("200 x 10000", dense.reshape(200, -1)),
    ):
        frame = pd.DataFrame(table.round(6)).add_prefix("c").add_prefix("r", axis=0)
        frame.to_csv(path := folder / "a.csv")
        yield f"CSV, {name}", path, "pandas.read_csv", lambda p: pd.read_csv(p, index_col=0).to_numpy()

    scipy.io.mmwrite(path := folder / "a.mtx", counts)
    yield ".mtx, 1M nonzeros", path, "scipy.io.mmread", lambda p: scipy.io.mmread(p, spmatrix=False)
    (tenx := folder / "tenx").mkdir()
    for name, content in {
        "matrix.mtx": path.read_text(),
        "features.tsv": "".join(f"ID{i}\tG{i}\tGene Expression\n" for i in range(counts.shape[0])),
        "barcodes.tsv": "".join(f"CELL{i}\n" for i in range(counts.shape[1])),
    }.items():
        (tenx / f"{name}.gz").write_bytes(gzip.compress(content.encode(), 1))
    yield "10x, 1M nonzeros", tenx, "mmread, read_csv", _plain_10x
    pd.DataFrame(rng.integers(1, 500, (500_000, 4))).to_csv(
        path := folder / "a.tns", sep=" ", header=False, index=False
    )
    yield ".tns, 500k nonzeros", path, "numpy.loadtxt", np.loadtxt

    for kind in ("pgm", "png"):
        for i in range(400):
            (person := folder / kind / f"s{i // 10}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (112, 92), np.uint8)).save(person / f"{i}.{kind}")
        yield f"400 {kind.upper()} images, 112 x 92", folder / kind, "Pillow", _plain_images


def _plain_10x(folder: Path) -> Any:
    for name in ("features", "barcodes"):
        pd.read_csv(folder / f"{name}.tsv.gz", sep="\t", header=None)
    return scipy.io.mmread(folder / "matrix.mtx.gz", spmatrix=False).T


def _plain_images(folder: Path) -> np.ndarray:
    return np.stack([np.asarray(Image.open(path)) for path in sorted(folder.glob("*/*"))])


def seconds(reader: Callable[[Path], Any], path: Path) -> float:
    """The time until the values are in memory, so that lazy formats are read too."""
    start = time.perf_counter()
    values = reader(path)
    if isinstance(values, np.memmap | h5py.Dataset | zarr.Array):
        np.array(values)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7, help="the best of this many runs counts")
    repeats = parser.parse_args().repeats
    print(f"| Input | Library | Library, ms | `read`, ms | Ratio (target {TARGET}) |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, path, library, plain in cases(Path(folder)):
            runs = [(seconds(plain, path), seconds(lambda p: read(p).values, path)) for _ in range(repeats)]
            theirs, ours = np.min(runs, axis=0)
            verdict = f"{ours / theirs:.2f}{'' if ours <= TARGET * theirs else ' (miss)'}"
            print(f"| {name} | {library} | {theirs * 1e3:.1f} | {ours * 1e3:.1f} | {verdict} |", flush=True)


if __name__ == "__main__":
    main()
