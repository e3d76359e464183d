"""A fit works in any host program, and leaves it as it was."""

import io
import os
import pickle
import random
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from nnfactor import factorize
from nnfactor.kernels.arithmetic import _times
from nnfactor.kernels.parallel import Kernel
from reference import low_rank, random_factors

# Large enough for the kernels to start threads.
PRELUDE = """
import numpy as np
from nnfactor import factorize
data = np.random.default_rng(0).random((400, 500))
def fit(seed=0):
    options = {"divergence": "kl", "init": "random", "solver": "mu", "max_iter": 5, "tol": 0}
    return factorize(data, 8, random_state=seed, **options).loss
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def loss_of(seed=0):
    data = np.random.default_rng(0).random((400, 500))
    options = {"divergence": "kl", "init": "random", "solver": "mu", "max_iter": 5, "tol": 0}
    return factorize(data, 8, random_state=seed, **options).loss


def launch(script, cwd=None, **environment):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"} | environment
    return subprocess.Popen(
        command, cwd=cwd, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def printed_numbers(process):
    try:
        out, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return [float(word) for word in out.split()]


def thread_settings():
    return numba.get_num_threads(), {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}


def test_several_python_threads():
    wanted = [loss_of(seed) for seed in range(8)]
    with threadpool_limits(2, "blas"):
        before = thread_settings()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(loss_of, range(8))) == wanted
        assert thread_settings() == before


@pytest.mark.parametrize("name", ["_pack", "_compiled"])
def test_threads_that_first_call_a_kernel_together_share_its_dispatchers(name):
    kernel, unlocked = Kernel(_times._body), getattr(Kernel, name).func
    assert unlocked(kernel) is unlocked(kernel)


def test_joblib():
    joblib = pytest.importorskip("joblib")
    data, options = low_rank((400, 500), 8, noise=0.1), {"divergence": "kl", "max_iter": 5, "tol": 0}
    wanted = [factorize(data, rank, **options).loss for rank in (3, 8)]
    fits = joblib.Parallel(2)(joblib.delayed(factorize)(data, rank, **options) for rank in (3, 8))
    assert [fit.loss for fit in fits] == wanted


@posix_only
def test_fork_after_a_parallel_fit():
    script = """
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        print(fit(0))
        with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
            print(*pool.map(fit, [1, 2]))
        print(fit(3))
    """
    assert printed_numbers(launch(script)) == [loss_of(seed) for seed in range(4)]


def test_threads_on_the_workqueue_layer():
    script = """
        import numba
        from concurrent.futures import ThreadPoolExecutor
        print(*ThreadPoolExecutor(4).map(fit, range(8)))
        assert numba.threading_layer() == "workqueue"
    """
    found = printed_numbers(launch(script, NUMBA_THREADING_LAYER="workqueue"))
    assert found == [loss_of(seed) for seed in range(8)]


def test_processes_share_a_cold_cache(tmp_path):
    def written():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}

    racing = [launch("print(fit())", NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2)]
    assert [printed_numbers(process) for process in racing] == [[loss_of()]] * 2
    cached = written()
    assert printed_numbers(launch("print(fit())", NUMBA_CACHE_DIR=str(tmp_path))) == [loss_of()]
    assert cached and written() == cached, "a warm start compiles nothing"


def test_nowhere_to_write_a_cache(tmp_path):
    """Numba may look only in a folder that cannot be made, which holds for root too."""
    (tmp_path / "file").touch()
    environment = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_NUM_THREADS": "1",
    }
    assert printed_numbers(launch("print(fit())", **environment)) == [loss_of()]


def test_an_edited_plugin_is_compiled_again(tmp_path):
    plugin = """
        from nnfactor.plugin import Divergence
        def size():
            return {}
        class Scaled(Divergence):
            value = staticmethod(lambda x, y: size() * (x - y) ** 2)
            terms = staticmethod(lambda x, y: (2.0 * size() * x, 2.0 * size() * y))
    """
    script = """
        from scaled import Scaled
        print(factorize(data, 2, divergence=Scaled(), init="random", solver="mu", max_iter=2, tol=0).loss)
    """
    losses = []
    for size in (1.0, 4.0):
        (tmp_path / "scaled.py").write_text(textwrap.dedent(plugin).format(size))
        losses += printed_numbers(launch(script, tmp_path, PYTHONDONTWRITEBYTECODE="1"))
    assert losses[1] == pytest.approx(4 * losses[0])


@posix_only
def test_ctrl_c_stops_a_fit_and_the_next_one_works():
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def announce(sweep):
            if sweep.n_iter == 3:
                print("running", flush=True)
        try:
            factorize(data, 8, divergence="kl", solver="mu", max_iter=10**9, tol=0, callback=announce)
        except KeyboardInterrupt:
            print(fit())
    """
    process = launch(script)
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert printed_numbers(process) == [loss_of()]


@pytest.mark.parametrize("solver", ["auto", "mu"])
def test_the_callers_arrays_are_untouched(solver):
    data, start = low_rank((8, 6), 2, noise=0.1), random_factors((8, 6), 3)
    data[0, 0], data[1, 1], data[2, 2], start[0][0, 0] = 0, np.nan, -1e-18, 0
    arrays = {"mask": data != data[3, 3], "cell_weights": np.ones((8, 6)), "labels": np.arange(8) % 2}
    arrays |= {"init": (np.ones(3), start), "fixed": {1: start[1][:, :1].copy()}, "data": data}
    before = pickle.dumps(arrays)
    fit = factorize(rank=3, divergence="is", penalty="fisher", solver=solver, max_iter=3, tol=0, **arrays)
    fit.transform(data), fit.impute(data), fit.split(data, [[0], [1, 2]])
    for factor in fit.factors:
        factor[:] = -1
    assert pickle.dumps(arrays) == before


def test_a_callers_unsorted_sparse_matrix_is_untouched():
    arrays = np.array([1.0, 2, 0, 3, 4]), np.array([2, 0, 1, 1, 1]), np.array([0, 3, 5])
    matrix = scipy.sparse.csr_array(tuple(array.copy() for array in arrays), (2, 3))
    factorize(matrix, 1, max_iter=2, tol=0).transform(matrix)
    for found, wanted in zip((matrix.data, matrix.indices, matrix.indptr), arrays, strict=True):
        assert_array_equal(found, wanted)


@pytest.mark.parametrize("init", ["auto", "random", "svd"])
def test_global_state_is_untouched(init):
    def state():
        generators = np.random.get_state(), random.getstate()  # noqa: NPY002
        return pickle.dumps(generators), thread_settings(), np.geterr(), np.float32(1e-38) / 64

    def fail(sweep):
        raise KeyError("the caller's own")

    data = low_rank((400, 500), 8, noise=0.1)
    loss_of()
    with threadpool_limits(2, "blas"):
        before = state()
        factorize(data, 8, init=init, random_state=None, n_threads=1, max_iter=2, tol=0)
        with pytest.raises(KeyError, match="the caller's own"):
            factorize(data, 8, init=init, n_threads=2, callback=fail)
        assert state() == before


def test_a_host_that_raises_on_floating_point_errors():
    data = low_rank((20, 10), 3, noise=0.1) * (low_rank((20, 10), 3, seed=1) > 0.5)
    for divergence in ("frobenius", "kl", "is"):
        wanted = factorize(data, 3, divergence=divergence, penalty="l1", max_iter=50, tol=0)
        with np.errstate(all="raise"):
            fit = factorize(data, 3, divergence=divergence, penalty="l1", max_iter=50, tol=0)
            assert_array_equal(fit.transform(data), wanted.transform(data))


def test_the_callback_sees_each_sweep_and_can_stop_the_fit(recwarn):
    seen = []

    def watch(sweep):
        seen.append((sweep.n_iter, sweep.loss, sweep.objective))
        return sweep.n_iter == 4

    data = 100 * low_rank((20, 10), 3, noise=0.1)
    fit = factorize(data, 3, penalty="l1", callback=watch)
    numbers, losses, objectives = zip(*seen, strict=True)
    assert numbers == (1, 2, 3, 4) and fit.n_iter == 4
    assert_array_equal(objectives, fit.history)
    assert losses[-1] == pytest.approx(fit.loss)
    assert not fit.converged and "callback" in fit.stop_reason
    assert not recwarn


def test_looking_at_the_result_does_not_change_the_fit():
    data = low_rank((20, 10), 3, noise=0.1)
    watched = factorize(data, 3, max_iter=20, tol=0, callback=lambda sweep: sweep.result().factors[0].fill(0))
    assert_array_equal(watched.factors[0], factorize(data, 3, max_iter=20, tol=0).factors[0])


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("progress", "stream", "patience", "shown"),
    [
        (True, io.StringIO, 1e9, True),
        (False, Terminal, 0, False),
        (None, Terminal, 0, True),
        (None, Terminal, 1e9, False),
        (None, io.StringIO, 0, False),
    ],
)
def test_the_bar_appears_when_asked_or_on_a_terminal_after_a_while(
    progress, stream, patience, shown, monkeypatch
):
    monkeypatch.setattr("nnfactor.fit.progress._PATIENCE_S", patience)
    monkeypatch.setattr(sys, "stderr", stream())
    factorize(low_rank((20, 10), 3, noise=0.1), 3, max_iter=7, tol=0, progress=progress)
    assert "/7" in sys.stderr.getvalue() if shown else sys.stderr.getvalue() == ""
