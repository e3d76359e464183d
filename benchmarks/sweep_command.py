"""The rows of the feature sweep for the command, each beside a short scikit-learn script in a new process."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.sparse

import nnfactor
from benchmarks import inputs
from benchmarks.report import Options, median_seconds, run_python
from benchmarks.sweep_fits import Row, sizes

# The peer's scripts are put together from these. Their arguments are the input, the rank and a folder.
_START = """
import sys, warnings, numpy as np
from sklearn.decomposition import NMF
warnings.simplefilter("ignore")
path, rank, out = sys.argv[1], int(sys.argv[2]), sys.argv[3]
"""
_READ = {
    "csv": "import pandas as pd; X = pd.read_csv(path, index_col=0)",
    "npy": "X = np.load(path)",
    "sparse": "import scipy.sparse; X = scipy.sparse.load_npz(path)",
    "images": "import glob, PIL.Image\n"
    "X = np.array([np.ravel(PIL.Image.open(name)) for name in sorted(glob.glob(path + '/*'))])",
}
_FIT = """
model = NMF(rank, random_state=0)
np.savetxt(out + "/W.csv", model.fit_transform(X), "%.9g", ",")
np.savetxt(out + "/H.csv", model.components_.T, "%.9g", ",")
"""
_DRAW = """
from matplotlib.figure import Figure
figure = Figure((8, 6), layout="constrained")
for ax, name in zip(figure.subplots(2), "WH"):
    ax.imshow(np.loadtxt(f"{out}/{name}.csv", delimiter=",").T, aspect="auto")
figure.savefig(out + "/factors.png")
"""
_TRANSFORM = """
import pickle
np.savetxt(out + "/W.csv", pickle.load(open(out + "/model.pickle", "rb")).transform(X), "%.9g", ",")
"""
_RANK = "for k in (2, 3, 4, 2, 3, 4, 4): NMF(k, init='random', random_state=0).fit(X)"
_DEMO = "for seed in range(20): NMF(rank, init='random', random_state=seed).fit(X)"


def commands(options: Options) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        for size, shape, rank in sizes(options):
            yield from _on_files(Path(name) / size, shape, rank, options)
        yield _row("plugins", (), ["plugins"], [], [name, 1, name], lambda: None)
        if not options.quick:
            pixels, path = nnfactor.datasets.swimmer().reshape(256, -1), Path(name) / "swimmer.npy"
            ours, script = ["demo", "-o", Path(name) / "demo.png", "--overwrite"], [_READ["npy"], _DEMO]
            yield _row("demo", pixels.shape, ours, script, [path, 17, name], lambda: np.save(path, pixels))


def _on_files(folder: Path, shape: tuple[int, ...], rank: int, options: Options) -> Iterator[Row]:
    paths = {
        kind: folder / name for kind, name in zip(_READ, ("a.csv", "a.npy", "a.npz", "images"), strict=True)
    }
    sparse_shape = (10 * shape[0], 10 * shape[1])
    prepare = functools.cache(lambda: _write_inputs(folder, paths, shape, sparse_shape, rank))

    def row(name: str, kind: str, ours: list[object], *script: str) -> Row:
        ours = [*ours, paths[kind], "--threads", options.threads, "--overwrite"]
        found = sparse_shape if kind == "sparse" else shape
        theirs = [paths[kind], rank, folder]
        return _row(f"{name}-{folder.name}", found, ours, [_READ[kind], *script], theirs, prepare)

    fit = ["fit", "--rank", rank, "-o", folder / "out"]
    for kind in _READ:
        yield row(f"fit-{kind}", kind, [*fit, "--no-pictures", "--flatten"], _FIT)
    yield row("fit-and-draw", "csv", fit, _FIT, _DRAW)
    yield row("rank", "csv", ["rank", "--ranks", "2-4", "--n-init", 2], _RANK)
    yield row("transform", "csv", ["transform", folder / "fit.npz", "-o", folder / "new.csv"], _TRANSFORM)


def _write_inputs(
    folder: Path, paths: dict[str, Path], shape: tuple[int, ...], sparse_shape: tuple[int, ...], rank: int
) -> None:
    import pandas as pd
    from PIL import Image
    from sklearn.decomposition import NMF

    data = inputs.noisy(shape)
    paths["images"].mkdir(parents=True)
    table = pd.DataFrame(data.round(3)).add_prefix("gene").add_prefix("cell", axis=0)
    table.to_csv(paths["csv"])
    np.save(paths["npy"], data)
    scipy.sparse.save_npz(paths["sparse"], inputs.counts(sparse_shape, data.size // 3))
    for number, pixels in enumerate((255 * data / data.max()).astype(np.uint8)):
        Image.fromarray(pixels.reshape(10, -1)).save(paths["images"] / f"{number:05}.png")
    # Both transform against the same basis, learned from a few samples.
    fit, model = nnfactor.factorize(table[:200], rank), NMF(rank, random_state=0).fit(table[:200])
    model.components_ = fit.factors[1].T * np.sqrt(fit.weights)[:, None]
    fit.save(folder / "fit.npz")
    (folder / "model.pickle").write_bytes(pickle.dumps(model))


def _row(
    name: str,
    shape: tuple[int, ...],
    ours: list[object],
    script: list[str],
    theirs: list[object],
    prepare: Callable[[], None],
) -> Row:
    def measure() -> tuple[float, float]:
        prepare()
        return _seconds("-m", "nnfactor", *ours), _seconds("-c", "\n".join([_START, *script]), *theirs)

    return Row(f"command-{name}", shape, "scikit-learn script", measure)


def _seconds(*arguments: object) -> float:
    """The better of two runs, as the first may fill a cache."""
    return min(median_seconds(lambda: run_python(*map(str, arguments)), 0, 1) for _ in range(2))
