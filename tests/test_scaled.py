"""The quasi-Newton step that low-contrast data get under any divergence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

from nnfactor import factorize
from nnfactor.kernels.hals import scaled_step
from nnfactor.kernels.update import Bounds


@given(st.integers(2, 9), st.sampled_from([1, 5, 70, 1100]), st.booleans(), st.integers(0, 999))
def test_the_step_minimises_its_quadratic_model(rank, size, constant, seed):
    rng = np.random.default_rng(seed)
    basis, factor = rng.random((rank, 30)), rng.random((rank, size)) + 0.01
    gram, denominator = basis @ basis.T, rng.random((rank, 1 if constant else size)) + 1
    numerator = denominator * rng.uniform(0.3, 1.5, (rank, size))
    bounds = Bounds(np.ones(rank), np.zeros(size), np.full(size, np.inf), 0)
    found = scaled_step(factor, numerator, denominator, gram, 2.0, 0.02, 3000, bounds)
    damped = gram + 0.02 * np.diag(gram.diagonal())
    for i in {0, size // 2, size - 1}:
        u, up, down = factor[:, i], numerator[:, i], denominator[:, 0 if constant else i]
        scale = np.sqrt(down / 2 / (damped @ u))
        root, lowest = np.linalg.cholesky(damped * scale * scale[:, None]), u * np.minimum(0.5, up / down)
        rise = nnls(root.T, root.T @ (u - lowest) + np.linalg.solve(root, up - down))[0]
        np.testing.assert_allclose(found[:, i], lowest + rise, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:.*are dead")
@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("divergence", ["kl", "is"])
def test_structure_on_a_high_baseline_is_found(divergence, init):
    rng = np.random.default_rng(1)
    signal = rng.random((200, 4)) @ rng.random((4, 100))
    fit = factorize(100 + signal, 5, divergence=divergence, init=init, max_iter=2000, tol=0)
    assert np.std(fit.reconstruct() - 100 - signal) < 0.02 * signal.std()


def test_faces_need_few_sweeps(data_dir):
    faces = np.load(data_dir / "orl.npz")["images"][::4, ::4, ::4].astype(float)
    plain = factorize(faces, 10, divergence="kl", solver="mu", max_iter=300, tol=0)
    assert factorize(faces, 10, divergence="kl", max_iter=12, tol=0).loss < plain.loss


@pytest.mark.filterwarnings("ignore:.*are dead")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("divergence", ["frobenius", "kl"])
def test_a_high_baseline_with_holes_or_an_empty_slice(divergence, dtype):
    rng = np.random.default_rng(0)
    signal = rng.random((100, 3)) @ rng.random((3, 60))
    data = 1000 + signal + 0.05 * rng.standard_normal(signal.shape)
    for missing in (0.1, 0.6):
        holed = np.where(rng.random(data.shape) < missing, np.nan, data).astype(dtype)
        holed[0] = 0
        fit = factorize(holed, 4, divergence=divergence, shrinkage=0)
        assert np.std((fit.reconstruct() - 1000 - signal)[1:]) < 0.1 * signal.std()
