import io
import shlex
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from PIL import Image

import nnfactor
from nnfactor.cli import _commands, _demo, main
from nnfactor.datasets import swimmer, swimmer_parts
from nnfactor_plugins import L1, Beta, Toeplitz

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    RNG.random((12, 2)) @ RNG.random((2, 5)) + 0.01 * RNG.random((12, 5)),
    pd.Index([f"s{i}" for i in range(12)], name="sample"),
    ["a", "=b", "$c^$", "d,e", "é"],
)
CLASSES = list("aabbccabcabc")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with t.csv, checks its status, and returns its output or its error."""
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("t.csv")

    def run(line, status=0):
        found, (out, err) = main(shlex.split(line)), capsys.readouterr()
        assert found == status, err
        assert not status or (err.count("\n") == 1 and err.startswith("nnfactor: error: "))
        return err if status else out

    return run


@pytest.fixture
def calls(monkeypatch):
    """The data and options of each call that the command makes to `factorize`."""
    made = []

    def spy(data, rank, **options):
        made.append(options | {"data": data})
        return nnfactor.factorize(data, rank, **options)

    monkeypatch.setattr(_commands, "factorize", spy)
    return made


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_fit_writes_the_librarys_result(run):
    out = run(
        "fit t.csv --rank 2 --divergence beta:beta=1 --penalty toeplitz:rho=0.3 --n-init 2 --seed 3 -o out"
    )
    expected = nnfactor.factorize(
        TABLE, 2, divergence=Beta(1), penalty=Toeplitz(rho=0.3), n_init=2, random_state=3
    )
    assert names("out") == [
        "components.csv",
        "factors.png",
        "fit.npz",
        "mode0.csv",
        "mode1.csv",
        "summary.txt",
    ]
    assert repr(expected) in out and out.startswith(Path("out/summary.txt").read_text("utf-8"))
    np.testing.assert_allclose(nnfactor.load("out/fit.npz").reconstruct(), expected.reconstruct(), rtol=1e-6)
    features = pd.read_csv("out/mode1.csv", index_col=0)
    assert features.index.tolist() == ["a", "'=b", "$c^$", "d,e", "é"]
    np.testing.assert_allclose(features, expected.factors[1], atol=1e-7)
    components = pd.read_csv("out/components.csv")
    np.testing.assert_allclose(
        components[["weight", "stability"]].T, [expected.weights, expected.stability], 1e-6
    )
    assert nnfactor.io.read("out/mode0.csv").axes[0].labels.tolist() == TABLE.index.tolist()


def test_results_are_kept_and_that_is_checked_first(run, calls):
    np.save("cube.npy", RNG.random((3, 3, 3)))
    run("fit cube.npy -k 1 -o out --no-pictures")
    Path("out/notes.txt").write_text("mine")
    before = Path("out/fit.npz").read_bytes()
    assert "--overwrite" in run("fit t.csv -k 2 -o out", 1)
    assert "--overwrite" in run("rank t.csv -o out", 1)
    assert "replace the input" in run("fit out/mode0.csv -k 1 -o out --overwrite", 1)
    assert "no folder" in run("fit t.csv -k 1 -o t.csv/out --overwrite", 1)
    assert len(calls) == 1
    run("fit t.csv -k 0 -o out --overwrite", 1)
    assert Path("out/fit.npz").read_bytes() == before
    run("fit t.csv -k 2 -o out --overwrite --no-pictures")
    assert names("out") == ["components.csv", "fit.npz", "mode0.csv", "mode1.csv", "notes.txt", "summary.txt"]


def test_flags_reach_the_library(run, calls):
    Path("e.csv").write_text("Title\n" + TABLE.T.to_csv(sep=";", decimal=","), "utf-16")
    run(
        "fit e.csv -k 2 -o out --sep ';' --decimal , --skip-rows 1 --encoding utf-16 --header --row-names "
        "--sample-mode -1 --penalty l1:mode=0,strength=.5 --penalty toeplitz:mode=0,nu=None --threads 1 "
        "--init random --solver mu --max-iter 3 --tol 0 --checkpoint out/state --no-progress --no-pictures"
    )
    np.testing.assert_allclose(calls[0].pop("data").values, TABLE.T)
    assert calls[0] == {
        "sample_mode": 1, "penalty": {0: [L1(strength=0.5), Toeplitz()]}, "labels": None, "mask": None,
        "n_threads": 1, "init": "random", "solver": "mu", "max_iter": 3, "tol": 0,
        "checkpoint": Path("out/state"), "progress": False,
    }  # fmt: skip


def test_large_formats_stay_lazy(run, calls):
    np.save("a.npy", TABLE)
    zarr.save_array("a.zarr", TABLE.to_numpy())
    with h5py.File("a.h5", "w") as file:
        file["X"], file["other"] = TABLE, [1]
    for source, kind in (("a.npy", np.memmap), ("a.zarr", zarr.Array), ("a.h5 --key X", h5py.Dataset)):
        run(f"fit {source} -k 1 -o out --overwrite --no-pictures")
        assert isinstance(calls[-1]["data"].values, kind)
        assert nnfactor.load("out/fit.npz").loss == pytest.approx(nnfactor.factorize(TABLE, 1).loss)


def test_masks(run):
    scipy.sparse.save_npz("s.npz", scipy.sparse.csr_array([[1, 2], [2, 0], [3, 6]]))
    np.save("m.npy", [[True, True], [True, False], [True, True]])
    np.savez("m.npz", seen=np.load("m.npy"), other=np.ones((3, 2)))
    assert "with --mask-key" in run("fit s.npz -k 1 --mask m.npz -o out", 1)
    for mask in ("stored", "m.npy", "m.npz --mask-key seen"):
        run(f"fit s.npz -k 1 --mask {mask} -o out --overwrite --no-pictures")
        assert nnfactor.load("out/fit.npz").reconstruct()[1, 1] == pytest.approx(4, 1e-2)


def test_a_missing_parameter_shows_how_to_write_it(run):
    np.save("a.npy", np.ones((3, 2)))
    assert "as in beta:beta=0.5" in run("fit a.npy -k 1 --divergence alpha -o out", 1)


BY_NAME = pd.DataFrame({"class": CLASSES, "age": range(12)}, TABLE.index).iloc[::-1]


@pytest.mark.parametrize(
    ("flags", "content"),
    [
        ("l.txt", "\ufeff" + "\r\n".join(CLASSES) + "\r\n\r\n"),
        ("l.csv --labels-key class", "class\n" + "\n".join(CLASSES)),
        ("l.csv", BY_NAME["class"].to_csv()),
        ("l.tsv --labels-key class", BY_NAME.to_csv(sep="\t")),
        ("l.npz --labels-key y", ""),
    ],
)
def test_labels_from_a_file(run, calls, flags, content):
    Path(flags.split()[0]).write_text(content, "utf-8")
    np.savez("l.npz", y=CLASSES, x=[1])
    run(f"fit t.csv -k 2 --penalty fisher --labels {flags} -o out --no-pictures")
    assert calls[0]["labels"] == CLASSES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("class\n" + "\n".join(CLASSES), "--labels-key 'class'"),
        ("\n".join(CLASSES[1:]), "11 labels"),
        *(("\n".join([CLASSES[0], gap, *CLASSES[2:]]), "sample 1,") for gap in ("", '""', "<NA>", "NaT")),
        ("\n".join(["class", CLASSES[0], "", *CLASSES[2:]]), "has no class"),
        (BY_NAME.to_csv(), "several columns"),
        (BY_NAME["class"].to_csv(sep=";", header=False), "--sep"),
        (BY_NAME["class"].drop("s3").to_csv(), "such as 's3'"),
        (BY_NAME["class"].to_csv() + "s3,z\n", "differing rows"),
        (BY_NAME["class"].replace("c", "").to_csv(), "has no class"),
        ("", "empty"),
    ],
)
def test_doubtful_labels_are_refused(run, content, message):
    Path("l.csv").write_text(content)
    assert message in run("fit t.csv -k 2 --labels l.csv -o out", 1)


def test_an_image_folder_gives_classes_and_a_gallery(run, calls):
    for i in range(6):
        Path(f"faces/p{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(RNG.integers(0, 256, (5, 4), np.uint8)).save(f"faces/p{i % 2}/{i}.png")
    run("fit faces -k 2 --penalty fisher --flatten -o flat")
    assert calls[0]["labels"].tolist() == ["p0"] * 3 + ["p1"] * 3 and "basis.png" in names("flat")
    assert nnfactor.load("flat/fit.npz").shape == (6, 20)
    assert "--flatten" in run("transform flat faces", 1)
    assert run("transform flat faces --flatten").splitlines()[1].startswith("p0/0.png,")
    run("fit faces -k 2 --penalty smooth:mode=y -o cube")
    assert list(calls[1]["penalty"]) == [1] and "basis.png" in names("cube")


def test_transform_aligns_by_name(run):
    run("fit t.csv -k 2 -o out --no-pictures")
    TABLE.iloc[:3, ::-1].to_csv("new.csv")
    printed = pd.read_csv(io.StringIO(run("transform out new.csv")), index_col="sample")
    np.testing.assert_allclose(printed, nnfactor.load("out/fit.npz").transform(TABLE.iloc[:3]), atol=1e-5)
    run("transform out/fit.npz new.csv -o sub/new.csv")
    pd.testing.assert_frame_equal(pd.read_csv("sub/new.csv", index_col=0), printed)
    assert "--overwrite" in run("transform out new.csv -o sub/new.csv", 1)
    for source in ("new.csv", "out/fit.npz"):
        assert "replace the input" in run(f"transform out new.csv -o {source} --overwrite", 1)
    TABLE.drop(columns="a").to_csv("new.csv")
    assert "lack ['a']" in run("transform out new.csv", 1)


@pytest.mark.parametrize("dtype", [bool, int])
def test_a_mask_table_is_read_like_the_data_and_checked_by_name(run, dtype):
    mask, line = (
        0.9 * TABLE.max(axis=None) > TABLE,
        "fit t.csv -k 2 --sep ';' --decimal , --mask m.csv --no-pictures -o",
    )
    TABLE.to_csv("t.csv", sep=";", decimal=",")
    mask.astype(dtype).to_csv("m.csv", sep=";")
    run(f"{line} out")
    assert nnfactor.load("out/fit.npz").loss == pytest.approx(nnfactor.factorize(TABLE[mask], 2).loss, 1e-3)
    mask.astype(dtype)[::-1].to_csv("m.csv", sep=";")
    assert "--mask has the data's labels in another order" in run(f"{line} other", 1)


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path))
    run("fit ~/t.csv -k 2 --output=~/out --checkpoint=~/state --no-pictures")
    assert names(".") == ["out", "state", "t.csv"] and "mode0.csv" in names("out")
    assert "--overwrite" in run("fit t.csv -k 2 --output=~/out", 1)


def test_rank(run):
    scan = nnfactor.select_rank(TABLE, [1, 2, 4], n_init=2)
    assert repr(scan) in run("rank t.csv --ranks 1-2,4 --n-init 2 -o out")
    np.testing.assert_allclose(pd.read_csv("out/ranks.csv"), pd.DataFrame(scan.table), 1e-4)
    assert nnfactor.load("out/fit.npz").rank == scan.rank == 2 and "ranks.png" in names("out")


def test_plugins(run):
    lines = {line.split()[0]: line for line in run("plugins").splitlines()}
    assert {name for kind in nnfactor.available().values() for name in kind} < set(lines)
    assert "rho=0.5" in lines["toeplitz"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("fit t.csv -o out", 2, "--rank"),
        ("fit t.csv -k 2.5 -o out", 2, "2.5"),
        ("rank t.csv --ranks 5-2", 2, "2-8"),
        ("rank t.csv --ranks 1-999999999", 2, "1000 ranks"),
        ("fit absent.csv -k 2 -o out", 1, "no such file"),
        ("fit t.csv -k 2 -o out --divergence kll", 1, "Did you mean 'kl'"),
        ("fit t.csv -k 2 -o out --penalty toeplitz:rho=0,3", 1, "rho=0.3"),
        ("fit t.csv -k 2 -o out --penalty toeplitz:roh=1", 1, "takes rho"),
        ("fit t.csv -k 2 -o out --penalty toeplitz:rho=big", 1, "must be a number"),
        ("fit t.csv -k 2 -o out --penalty l1 --penalty smooth:mode=0", 1, "every --penalty"),
        ("fit t.csv -k 2 -o out --penalty fisher", 1, "labels"),
        ("fit t.csv -k 2 -o out --sample-mode gene", 1, "--sample-mode"),
        ("fit t.csv -k 2 -o out --sep ';'", 1, "--sep"),
        ("transform t.csv t.csv", 1, "no nnfactor fit"),
        ("transform absent t.csv", 1, "error: absent: No such file"),
    ],
)
def test_errors_are_one_line(run, line, status, message):
    assert message in run(line, status)
    assert names(".") == ["t.csv"]


def test_names_cannot_steer_the_terminal(run):
    TABLE.add_prefix("\x1b[2J").to_csv("t.csv")
    out = run("fit t.csv -k 2 -o out --no-pictures")
    assert "\x1b" not in out and r"\x1b[2J" in out


def test_the_demo_finds_every_part():
    fit = _demo.fit_swimmer(swimmer(), 17)
    found = (fit.factors[1] > 0.05 * fit.factors[1].max(axis=0)).T.astype(np.uint8)
    assert sorted(map(bytes, found)) == sorted(part.tobytes() for part in swimmer_parts())


def test_the_demo_draws_beside_an_earlier_picture(run):
    Path("swimmer.png").write_text("mine")
    assert "Recovered 17 of the 17" in run("demo")
    assert Path("swimmer.png").read_text() == "mine" and Path("swimmer-2.png").read_bytes()[1:4] == b"PNG"
    assert "--overwrite" in run("demo -o swimmer.png", 1)


BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys("pandas matplotlib PIL sklearn dask xarray h5py zarr".split()))
runpy.run_module("nnfactor", run_name="__main__")
"""


def test_a_bare_install(tmp_path):
    def bare(*arguments):
        return subprocess.run(
            [sys.executable, "-c", BARE, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    demo = bare("demo")
    assert demo.returncode == 0 and "Recovered 17 of" in demo.stdout and "..##.." in demo.stdout
    assert names(tmp_path) == [] and demo.stderr == ""
    np.save(tmp_path / "a.npy", TABLE)
    fit = bare("fit", "a.npy", "-k", "2", "-o", "out", "--max-iter", "1")
    assert fit.returncode == 0 and "mode1.csv" in names(tmp_path / "out") and "'plot' extra" in fit.stdout
    assert (
        fit.stderr.startswith("nnfactor: warning: the fit has not converged") and fit.stderr.count("\n") == 1
    )
    TABLE.to_csv(tmp_path / "t.csv")
    table = bare("fit", "t.csv", "-k", "2", "-o", "other")
    assert table.returncode == 1 and "'io' extra" in table.stderr
