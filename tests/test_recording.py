"""A recorded sweep must give what the same sweep gives when Python runs it."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nnfactor
from nnfactor.data import dense
from nnfactor.kernels.arithmetic import add_up, cast, plus, times, total
from nnfactor.kernels.recording import Recording, in_numpy
from nnfactor.solve.recorded import RecordedSweeper

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_a_replay_follows_its_inputs_through_kernels_and_numpy():
    x = np.arange(6.0).reshape(2, 3)

    def compute():
        roots = np.empty_like(x)
        in_numpy([roots], lambda array: [np.sqrt(array)], times(x, x))
        return total((2.0, add_up(plus(roots, x, 3.0), np.float64)), start=1.0), cast(x, np.float32)

    recording = Recording(compute)
    found, single = recording()
    assert found == 1 + 8 * 15
    x += 1
    assert recording()[0] is found
    assert found == 1 + 8 * 21
    np.testing.assert_array_equal(single, x)


@given(
    shape=st.sampled_from([(9, 7), (1100, 3), (5, 4, 6), (3, 4, 2, 5), (2, 3, 40)]),
    divergence=st.sampled_from(["frobenius", "kl", "is", "reverse-kl"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    solver=st.sampled_from(["auto", "mu"]),
    hidden=st.sampled_from([0, 0.1]),
    fixed_columns=st.sampled_from([0, 1, 3]),
    penalty=st.sampled_from([None, None, "l1", ["zellner", "smooth"], {1: "frobenius"}]),
    scale=st.sampled_from(["auto", "raw"]),
    storage=st.sampled_from(["dense", "dense", "sparse", "stored"]),
    seed=st.integers(0, 999),
)
def test_recorded_fits_equal_plain_ones(
    shape, divergence, dtype, solver, hidden, fixed_columns, penalty, scale, storage, seed
):
    rng = np.random.default_rng(seed)
    data = np.where(rng.random(shape) < hidden, np.nan, rng.gamma(rng.choice([0.2, 3]), size=shape)).astype(
        dtype
    )
    data = np.ascontiguousarray(data).transpose(rng.permutation(len(shape)))
    fixed = {1: rng.random((data.shape[1], fixed_columns))} if fixed_columns else None
    settings = {"divergence": divergence, "solver": solver, "fixed": fixed, "penalty": penalty}
    settings |= {"scale": scale, "shrinkage": 0, "max_iter": 40, "tol": 0}
    if storage != "dense":
        data = scipy.sparse.coo_array(np.where(rng.random(data.shape) < 0.1, data, 0))
        settings["mask"] = "stored" if storage == "stored" and np.isfinite(data.data).any() else None
    recorded = nnfactor.factorize(data, 3, **settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(RecordedSweeper, "applies", staticmethod(lambda _: False))
        plain = nnfactor.factorize(data, 3, **settings)
    # A plain fit's last pass sums the loss alone, in another order.
    np.testing.assert_array_equal(recorded.history[:-1], plain.history[:-1])
    for ours, theirs in zip(recorded.factors, plain.factors, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("shape", [(4, 5, 30), (6, 5, 4, 7)])
def test_a_recorded_least_squares_sweep_takes_two_passes_at_any_order(monkeypatch, shape):
    passes, plain = [], dense.dense_pass
    monkeypatch.setattr(dense, "dense_pass", lambda *arguments: passes.append(1) or plain(*arguments))
    nnfactor.factorize(np.random.default_rng(0).random(shape), 3, init="random", max_iter=5, tol=0)
    assert len(passes) == 2


def test_a_tiny_fit_does_not_depend_on_where_its_arrays_lie():
    rng, clutter = np.random.default_rng(0), []
    for data in rng.random((10, 4, 4)):
        found = set()
        for _ in range(30):
            clutter = [*clutter[::2], *(np.empty(size) for size in rng.integers(1, 20, 20))]
            fit = nnfactor.factorize(data, 4, max_iter=20)
            found.add(fit.weights.tobytes() + fit.factors[0].tobytes())
        assert len(found) == 1
