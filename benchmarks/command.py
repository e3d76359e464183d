"""Time `nnfactor fit` beside a script that reads and factorizes: `python -m benchmarks.command`."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from PIL import Image

TARGET_S = 1.0
# A fixed, small number of sweeps keeps the fit's own noise out of the difference.
SWEEPS = 10
SCRIPT = (
    "import sys, nnfactor; "
    f"nnfactor.factorize(nnfactor.io.read(sys.argv[1]), int(sys.argv[2]), max_iter={SWEEPS}, tol=0)"
)


def cases(folder: Path) -> Iterator[tuple[str, Path, int]]:
    """Write each input in turn; yield its description, its path and the rank."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(20, 9999, (38, 5000))).add_prefix("gene").add_prefix("sample", axis=0)
    table.to_csv(path := folder / "genes.csv")
    yield "CSV, 38 x 5000", path, 3
    np.save(path := folder / "scans.npy", rng.random((64, 12, 10, 60)))
    yield ".npy, 64 x 12 x 10 x 60", path, 4
    for i in range(400):
        (person := folder / "faces" / f"s{i // 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (112, 92), np.uint8)).save(person / f"{i}.pgm")
    yield "400 images, 112 x 92", folder / "faces", 25
    counts = scipy.sparse.random_array((20_000, 50_000), density=0.001, format="csr", rng=rng)
    scipy.sparse.save_npz(path := folder / "counts.npz", counts)
    yield "sparse .npz, 20000 x 50000", path, 20


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many runs counts")
    repeats = parser.parse_args().repeats
    print(f"| Input | Rank | Script, s | Command, s | Added (target {TARGET_S:g} s) |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        for case, path, rank in cases(Path(name)):
            script = "-c", SCRIPT, path, rank
            flags = "--rank", rank, "--max-iter", SWEEPS, "--tol", 0, "-o", Path(name) / "out", "--overwrite"
            runs = [
                (seconds(*script), seconds("-m", "nnfactor", "fit", path, *flags)) for _ in range(repeats)
            ]
            library, command = np.min(runs, axis=0)
            added = f"{command - library:.2f}{'' if command - library < TARGET_S else ' (miss)'}"
            print(f"| {case} | {rank} | {library:.2f} | {command:.2f} | {added} |", flush=True)


if __name__ == "__main__":
    main()
