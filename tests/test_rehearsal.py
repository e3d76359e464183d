"""The sweeps on a stand-in that follow each real one, on large data under least squares."""

import numpy as np
import pytest
import scipy.sparse

import reference
from nnfactor import factorize
from nnfactor.solve import rehearsal
from reference import low_rank, model_of

pytestmark = pytest.mark.filterwarnings("ignore:.*are dead")


@pytest.fixture(autouse=True)
def counted(monkeypatch):
    """Small data rehearse too. Gives the list of the steps taken on stand-ins."""
    steps, step = [], rehearsal.StandIn.step
    monkeypatch.setattr(rehearsal, "_STEP_OVERHEAD", 0)
    monkeypatch.setattr(rehearsal.StandIn, "step", lambda *given: steps.append(1) or step(*given))
    return steps


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("shape", [(500, 400), (40, 30, 35), (12, 14, 11, 13)])
def test_the_true_loss_never_rises(shape, dtype, counted):
    data, losses = low_rank(shape, 3, noise=0.2).astype(dtype), []

    def note(sweep):
        losses.append(((data - model_of(sweep.result())) ** 2).sum() / 2)

    fit = factorize(data, 4, max_iter=25, tol=0, callback=note)
    assert counted
    assert (np.diff(losses) <= 100 * np.finfo(dtype).eps * losses[0]).all()
    np.testing.assert_allclose(fit.history, losses, rtol=1e3 * np.finfo(dtype).eps)


def test_an_exact_tensor_needs_fewer_sweeps(monkeypatch):
    data = low_rank((60, 50, 55), 5, noise=0)
    rehearsed = factorize(data, 5)
    monkeypatch.setattr(rehearsal, "_MOST", 0)
    assert reference.relative_error(model_of(rehearsed), data) < 1e-4
    assert rehearsed.n_iter < 0.8 * factorize(data, 5).n_iter


def test_storage_fixed_columns_and_checkpoints(tmp_path, counted):
    data, given = low_rank((40, 30, 35), 3, noise=0.2), np.random.default_rng(0).random((30, 1))
    options = {"fixed": {1: given}, "tol": 0}
    whole = factorize(data, 3, max_iter=8, **options)
    assert counted
    np.testing.assert_array_equal(whole.factors[1][:, :1], given)
    sparse = factorize(scipy.sparse.coo_array(data), 3, max_iter=8, **options)
    np.testing.assert_allclose(sparse.history, whole.history, rtol=1e-8)
    for sweeps in (1, 5, 8):
        resumed = factorize(data, 3, max_iter=sweeps, checkpoint=tmp_path / "fit.npz", **options)
    np.testing.assert_array_equal(resumed.factors[0], whole.factors[0])


def test_the_thread_count_does_not_matter(counted):
    data = low_rank((2100, 50, 40), 3, noise=0.2).astype(np.float32)
    one, more = (factorize(data, 17, max_iter=5, tol=0, n_threads=count) for count in (1, None))
    assert counted
    np.testing.assert_array_equal(one.factors[0], more.factors[0])
