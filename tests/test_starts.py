"""`n_init`: the best of several starts, and the stability of its components."""

import _thread
import itertools
import signal
import threading
import time
from dataclasses import dataclass, field, replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nnfactor
from nnfactor.fit import several, stability
from nnfactor.kernels.threads import available_threads
from nnfactor.plugin import Penalty, quadratic_form

X = np.random.default_rng(0).random((30, 20))
SHORT = {"max_iter": 12, "tol": 0}


@pytest.fixture
def side_by_side(monkeypatch):
    if available_threads() < 2:
        pytest.skip("needs two threads")
    monkeypatch.setattr(several, "_LEAST_WORK", 1)
    monkeypatch.setattr(several, "available_threads", lambda: min(available_threads(), 2))


@dataclass(frozen=True, kw_only=True)
class Spy(Penalty):
    """A ridge that calls `act` wherever it is evaluated."""

    act: object = field(repr=False)

    def bind(self, mode):
        def evaluate(factor):
            self.act()
            return quadratic_form(factor, factor)

        return evaluate


def every_start(data, rank, n_init, **options):
    """The fit, and each start's own last result."""
    last = {}
    fit = nnfactor.factorize(
        data, rank, n_init=n_init, callback=lambda s: last.update({s.start: s.result()}), **options
    )
    return fit, list(last.values())


def assert_identical(a, b):
    for ours, theirs in zip(
        [a.weights, a.history, *a.factors], [b.weights, b.history, *b.factors], strict=True
    ):
        np.testing.assert_array_equal(ours, theirs)


def test_the_lowest_objective_wins_and_start_zero_is_the_single_fit():
    fit, starts = every_start(X, 5, 6, **SHORT)
    single = nnfactor.factorize(X, 5, **SHORT)
    assert len({start.objective for start in starts}) == 6
    assert_identical(fit, min(starts, key=lambda start: start.objective))
    assert_identical(single, starts[0])
    assert single.stability is None


def test_more_starts_keep_the_earlier_ones():
    for few, many in zip(every_start(X, 3, 2, **SHORT)[1], every_start(X, 3, 4, **SHORT)[1], strict=False):
        assert_identical(few, many)


@pytest.mark.parametrize("init", ["svd", [np.ones((30, 3)), X[:3].T]])
def test_only_the_first_start_follows_init(init):
    _, starts = every_start(X, 3, 3, init=init, **SHORT)
    assert_identical(starts[0], nnfactor.factorize(X, 3, init=init, **SHORT))
    assert len({round(start.history[0], 3) for start in starts}) == 3


def test_stability_is_the_mean_cosine_under_the_best_permutation():
    fit, starts = every_start(X.reshape(10, 6, 10), 4, 4, **SHORT)

    def terms(each):
        flat = np.einsum("ir,jr,kr->rijk", *each.factors).reshape(4, -1)
        return flat / np.linalg.norm(flat, axis=1, keepdims=True)

    def matched(other):
        cosines = terms(fit) @ terms(other).T
        return max((cosines[range(4), order] for order in itertools.permutations(range(4))), key=sum)

    others = [matched(start) for start in starts if start.objective != fit.objective]
    np.testing.assert_allclose(fit.stability, np.mean(others, axis=0), rtol=1e-10)


@given(st.permutations(range(4)), st.sampled_from([1e-200, 1.0, 1e200]))
def test_order_and_scale_do_not_affect_stability(order, size):
    fit = nnfactor.factorize(X, 4, **SHORT)
    other = replace(fit, factors=[fit.factors[0][:, order] * size, fit.factors[1][:, order] / size])
    np.testing.assert_allclose(stability.best_of([fit, other]).stability, 1)


def test_true_parts_are_stable_and_noise_is_not():
    unique = np.einsum("ir,jr,kr", X[:10, :3], X[10:20, :3], X[20:, :3])
    assert nnfactor.factorize(unique, 3, n_init=5).stability.min() > 0.99
    assert nnfactor.factorize(X, 8, n_init=5, **SHORT).stability.min() < 0.9


def test_dead_components_are_not_stable():
    with pytest.warns(UserWarning, match="dead"):
        assert nnfactor.factorize(np.zeros((4, 3)), 2, n_init=2).stability.tolist() == [0, 0]


@pytest.mark.parametrize("data", [X, X.reshape(10, 6, 10), scipy.sparse.csr_array(X * (X > 0.5))])
def test_the_thread_count_does_not_matter(side_by_side, data):
    one, two = (nnfactor.factorize(data, 4, n_init=6, n_threads=n, **SHORT) for n in (1, 2))
    assert_identical(one, two)
    np.testing.assert_array_equal(one.stability, two.stability)


def test_seeds():
    def loss(seed):
        return nnfactor.factorize(X, 4, n_init=3, random_state=seed, **SHORT).loss

    assert loss(1) == loss(1) == loss(np.random.default_rng(1)) != loss(2)
    assert loss(None) != loss(None)


def test_starts_run_on_several_threads_with_a_bar(side_by_side, capsys):
    seen = set()

    def act():
        seen.add(threading.current_thread().name)
        time.sleep(0.001)

    nnfactor.factorize(X, 3, n_init=4, penalty=Spy(strength=0.1, act=act), progress=True, **SHORT)
    assert len([name for name in seen if name.startswith("nnfactor")]) == 2
    assert "/48" in capsys.readouterr().err


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_ctrl_c_or_one_failure_ends_every_start(side_by_side, request, error):
    # A shell's background job ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    calls, threads = itertools.count(), threading.active_count()

    def act():
        time.sleep(0.005)
        if next(calls) == 10:
            _thread.interrupt_main() if error is KeyboardInterrupt else 1 / 0

    with pytest.raises(error):
        nnfactor.factorize(X, 8, n_init=50, penalty=Spy(strength=0.1, act=act), max_iter=100, tol=0)
    assert next(calls) < 1000
    assert threading.active_count() == threads


def test_a_callback_runs_in_order_on_the_callers_thread_and_can_stop_all(side_by_side):
    seen = []

    def callback(sweep):
        seen.append((sweep.start, sweep.n_iter, threading.get_ident()))
        return sweep.start == 1 and sweep.n_iter == 2

    fit = nnfactor.factorize(X, 3, n_init=8, max_iter=3, tol=0, callback=callback)
    assert seen == [(*each, threading.get_ident()) for each in [(0, 1), (0, 2), (0, 3), (1, 1), (1, 2)]]
    assert fit.stability.shape == (3,)


def test_running_out_of_sweeps_warns_once():
    with pytest.warns(nnfactor.ConvergenceWarning) as caught:
        nnfactor.factorize(X, 3, n_init=4, max_iter=2)
    assert len(caught) == 1


@pytest.mark.parametrize("n_init", [0, 2.5, "3", True, None, 10**12])
def test_a_bad_count_is_refused(n_init):
    with pytest.raises((TypeError, ValueError), match="n_init"):
        nnfactor.factorize(X, 3, n_init=n_init)
