"""`checkpoint`: a fit that is stopped in any way goes on to the uninterrupted answer."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nnfactor
from nnfactor.fit import checkpoint as checkpoints
from nnfactor.fit import several
from nnfactor.result.archive import read_archive, write_archive
from nnfactor_plugins import Beta, Toeplitz

X = np.random.default_rng(0).integers(0, 9, (30, 20)).astype(float)
SWEEPS = {"max_iter": 25, "tol": 0}
CASES = {
    "least squares": (X, {}),
    "tensor": (X.reshape(10, 6, 10), {}),
    "float32": (X.astype(np.float32), {}),
    "kl": (X, {"divergence": "kl"}),
    "plain update": (X, {"divergence": "kl", "solver": "mu"}),
    "missing": (np.where(X == 8, np.nan, X), {}),
    "sparse": (scipy.sparse.csr_array(X), {"divergence": "kl"}),
    "penalty": (X, {"penalty": ["toeplitz", "fisher"], "labels": np.arange(30) % 3}),
    "raw": (X, {"penalty": "l1", "scale": "raw"}),
    "fixed": (X, {"fixed": {1: X[:1].T}}),
    "starts": (X, {"n_init": 3}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.checkpoint"


def ctrl_c_after(count):
    seen = []

    def callback(sweep):
        seen.append(sweep)
        if len(seen) == count:
            raise KeyboardInterrupt

    return callback


def assert_same(a, b, rtol=0.0):
    for ours, theirs in zip(
        [a.weights, a.history, *a.factors], [b.weights, b.history, *b.factors], strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=rtol * 1e-3)
    assert (a.converged, a.stop_reason) == (b.converged, b.stop_reason)
    assert a.loss == pytest.approx(b.loss, rel=rtol, abs=0)


def interrupt_and_resume(path, data, after, **options):
    """The resumed fit, and the sweeps that the second call took."""
    with pytest.raises(KeyboardInterrupt):
        nnfactor.factorize(data, 3, checkpoint=path, callback=ctrl_c_after(after), **options)
    taken = []
    return nnfactor.factorize(data, 3, checkpoint=path, callback=taken.append, **options), len(taken)


@pytest.mark.parametrize("case", CASES)
def test_a_resumed_fit_is_the_uninterrupted_one(path, case):
    (data, options), whole = CASES[case], []
    expected = nnfactor.factorize(data, 3, callback=whole.append, **options, **SWEEPS)
    fit, taken = interrupt_and_resume(path, data, len(whole) // 2, **options, **SWEEPS)
    assert_same(fit, expected)
    np.testing.assert_array_equal(fit.stability, expected.stability)
    assert taken == len(whole) - len(whole) // 2


@given(st.integers(1, 25), st.sampled_from(["frobenius", "kl"]))
def test_any_sweep_can_be_the_last(tmp_path_factory, after, divergence):
    options = {"divergence": divergence, **SWEEPS}
    fit, _ = interrupt_and_resume(tmp_path_factory.mktemp("fit") / "c", X, after, **options)
    assert_same(fit, nnfactor.factorize(X, 3, **options))


@pytest.mark.parametrize("case", ["least squares", "kl", "penalty", "starts"])
def test_max_iter_may_be_raised_but_not_set_behind_the_fit(path, case):
    data, options = CASES[case]
    nnfactor.factorize(data, 3, checkpoint=path, max_iter=5, tol=0, **options)
    fit = nnfactor.factorize(data, 3, checkpoint=path, **options, **SWEEPS)
    assert_same(fit, nnfactor.factorize(data, 3, **options, **SWEEPS), rtol=1e-9)
    with pytest.raises(ValueError, match="past max_iter=5"):
        nnfactor.factorize(data, 3, checkpoint=path, max_iter=5, tol=0, **options)


@pytest.mark.parametrize("random_state", [0, None])
def test_a_finished_fit_comes_back_without_a_sweep(path, random_state):
    first, taken = nnfactor.factorize(X, 3, checkpoint=path, random_state=random_state), []
    assert_same(
        nnfactor.factorize(X, 3, checkpoint=path, random_state=random_state, callback=taken.append), first
    )
    assert first.converged and not taken
    assert list(path.parent.iterdir()) == [path]


def test_starts_on_several_threads_share_one_file(path, monkeypatch):
    monkeypatch.setattr(several, "_LEAST_WORK", 1000)
    nnfactor.factorize(X, 3, n_init=6, checkpoint=path, max_iter=5, tol=0)
    assert len(read_archive(path, "checkpoint", 1)[0]["starts"]) == 6
    fit = nnfactor.factorize(X, 3, n_init=6, checkpoint=path, **SWEEPS)
    assert_same(fit, nnfactor.factorize(X, 3, n_init=6, n_threads=1, **SWEEPS))


KILLED = """
import sys, time
import numpy as np
import nnfactor
from nnfactor.fit import checkpoint as checkpoints

def linger(sweep):
    if (sweep.start, sweep.n_iter) == (1, 7):
        print("reached", flush=True)
        time.sleep(300)

checkpoints.INTERVAL_S, checkpoints._MOST_TIME_SHARE = 0, float("inf")
data, path = np.load(sys.argv[1]), sys.argv[2]
nnfactor.factorize(data, 3, n_init=3, max_iter=25, tol=0, checkpoint=path, callback=linger)
"""


def test_a_killed_process_is_resumed(path):
    np.save(data := path.with_name("X.npy"), X)
    with subprocess.Popen(
        [sys.executable, "-c", KILLED, data, path], stdout=subprocess.PIPE, text=True
    ) as child:
        line = child.stdout.readline()
        child.kill()
    assert line == "reached\n"
    taken = []
    fit = nnfactor.factorize(X, 3, n_init=3, checkpoint=path, callback=taken.append, **SWEEPS)
    assert (taken[0].start, taken[0].n_iter) == (1, 8)
    assert_same(fit, nnfactor.factorize(X, 3, n_init=3, **SWEEPS))


@pytest.mark.parametrize("stored", [np.asfortranarray(X), scipy.sparse.csc_array(X), X.astype(np.uint8)])
def test_the_same_numbers_stored_otherwise_resume(path, stored):
    nnfactor.factorize(X, 3, checkpoint=path, max_iter=5, tol=0)
    taken = []
    fit = nnfactor.factorize(stored, 3, checkpoint=path, callback=taken.append, **SWEEPS)
    assert taken[0].n_iter == 6
    assert_same(fit, nnfactor.factorize(X, 3, **SWEEPS), rtol=1e-7)


def changed(block):
    data = X + 2
    data[:2, :2] += block
    return data


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"data": changed([[1e-5, 0], [0, 0]])}, "other data"),
        ({"data": changed([[1, -1], [-1, 1]])}, "other data"),
        ({"data": (X + 2) * 2}, "other data"),
        ({"data": (X + 2)[:, :-1]}, "other data"),
        ({"data": (X + 2).astype(np.float32)}, "other data"),
        ({"mask": X > 0}, "mask"),
        ({"cell_weights": X + 1}, "cell_weights"),
        ({"rank": 4}, "rank"),
        ({"divergence": Beta(0.6)}, "divergence"),
        ({"divergence": "kl"}, "divergence"),
        ({"penalty": Toeplitz(rho=0.4)}, "penalty"),
        ({"penalty": {0: Toeplitz(rho=0.3)}}, "penalty"),
        ({"labels": np.arange(30) % 2}, "labels"),
        ({"fixed": {1: X[:1].T}}, "fixed"),
        ({"init": "svd"}, "init"),
        ({"solver": "mu"}, "solver"),
        ({"scale": "raw"}, "scale"),
        ({"tol": 1e-3}, "tol"),
        ({"n_init": 2}, "n_init"),
        ({"random_state": 1}, "random_state"),
    ],
)
def test_another_fit_is_refused_and_the_file_kept(path, change, named):
    call = {
        "data": X + 2,
        "rank": 3,
        "divergence": Beta(0.5),
        "penalty": Toeplitz(rho=0.3),
        "max_iter": 2,
        "tol": 0,
    }
    nnfactor.factorize(**call, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=named):
        nnfactor.factorize(**call | change, checkpoint=path)
    assert path.read_bytes() == before


def lose_a_factor(path):
    header, arrays = read_archive(path, "checkpoint", 1)
    del arrays["0/point/1"]
    write_archive(path, "checkpoint", 1, header, arrays)


def shorten_a_factor(path):
    header, arrays = read_archive(path, "checkpoint", 1)
    write_archive(path, "checkpoint", 1, header, arrays | {"0/landed/1": arrays["0/landed/1"][:, :5]})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("my notes"), "no nnfactor checkpoint"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: write_archive(path, "fit", 1, {}, {}), "not 'nnfactor checkpoint'"),
        (lambda path: write_archive(path, "checkpoint", 2, {}, {}), "upgrade"),
        (lose_a_factor, "damaged"),
        (shorten_a_factor, "damaged"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_refused_and_kept(path, spoil, message):
    nnfactor.factorize(X, 3, checkpoint=path, **SWEEPS)
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        nnfactor.factorize(X, 3, checkpoint=path, **SWEEPS)
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["no folder/fit", "."])
def test_a_path_that_cannot_be_written_is_refused_before_any_sweep(tmp_path, name):
    taken = []
    with pytest.raises(ValueError, match="checkpoint"):
        nnfactor.factorize(X, 3, checkpoint=tmp_path / name, callback=taken.append)
    with pytest.raises(TypeError, match="checkpoint"):
        nnfactor.factorize(X, 3, checkpoint=True)
    assert not taken


def test_a_disk_that_fills_up_costs_neither_the_fit_nor_the_last_save(path, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    with pytest.warns(UserWarning, match="No space"):
        fit = nnfactor.factorize(
            X,
            3,
            checkpoint=path,
            callback=lambda _: monkeypatch.setattr(checkpoints, "write_archive", full),
            **SWEEPS,
        )
    monkeypatch.undo()
    assert_same(nnfactor.factorize(X, 3, checkpoint=path, **SWEEPS), fit)


def test_a_file_without_a_shrinkage_is_of_a_plain_fit(path):
    data = np.where(X < 6, np.nan, X)
    nnfactor.factorize(data, 3, checkpoint=path, shrinkage=0, max_iter=5, tol=0)
    header, arrays = read_archive(path, checkpoints.KIND, checkpoints.VERSION)
    del header["shrinkage"], header["settings"]["shrinkage"]
    wanted = nnfactor.factorize(data, 3, shrinkage=0, **SWEEPS)
    for shrinkage in 0, "auto":
        write_archive(path, checkpoints.KIND, checkpoints.VERSION, header, arrays)
        with pytest.raises(ValueError, match="another shrinkage"):
            nnfactor.factorize(data, 3, checkpoint=path, shrinkage=4, **SWEEPS)
        fit = nnfactor.factorize(data, 3, checkpoint=path, shrinkage=shrinkage, **SWEEPS)
        assert fit.shrinkage == 0 and fit.history[-1] == pytest.approx(wanted.loss)
