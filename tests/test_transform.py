"""The features of new samples, against SciPy's optimisers and plain linear algebra."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from scipy.optimize import minimize, nnls

import reference
from nnfactor import factorize
from reference import DIVERGENCES, low_rank, unfold

TRAINING, NEW = np.split(low_rank((36, 6, 5), 4, noise=0.2), [30])
COMMON = ["frobenius", "kl", "is"]


def fitted(data=TRAINING, rank=4, **options):
    return factorize(data, rank, max_iter=60, tol=0, **options)


def basis_of(fit):
    return reference.basis([factor.astype(np.float64) for factor in fit.factors], fit.sample_mode)


@pytest.mark.parametrize("name", COMMON)
def test_a_missing_cell_of_a_new_sample_is_predicted(name):
    fit = factorize([[1.0, 2], [2, 4]], 1, divergence=name)
    assert_allclose(fit.reconstruct(fit.transform([[3, np.nan]])), [[3, 6]], rtol=1e-3)
    assert_allclose(fit.impute([[3, np.nan]]), [[3, 6]], rtol=1e-3)


@pytest.mark.parametrize("sample_mode", [0, 1, -1])
@pytest.mark.parametrize("name", COMMON)
def test_the_training_data_give_the_training_coefficients(name, sample_mode):
    fit = factorize(TRAINING, 3, divergence=name, sample_mode=sample_mode, tol=1e-9, max_iter=5000)
    wanted = fit.factors[sample_mode] * fit.weights
    assert_allclose(fit.transform(TRAINING), wanted, atol=1e-3 * wanted.max())


@pytest.mark.parametrize("missing", [0, 0.3])
def test_least_squares_coefficients_equal_nnls(missing):
    fit, new = fitted(), NEW**3
    new[np.random.default_rng(0).random(new.shape) < missing] = np.nan
    wanted = np.array([nnls(basis_of(fit)[x == x], x[x == x])[0] for x in unfold(new, 0)])
    assert (wanted == 0).any()
    assert_allclose(fit.transform(new), wanted, atol=1e-3 * wanted.max())


@pytest.mark.parametrize(("dtype", "slack"), [(np.float64, 1e-6), (np.float32, 1e-4)])
def test_coefficients_on_many_similar_faces_equal_nnls(dtype, slack, data_dir):
    faces = np.load(data_dir / "orl.npz")["images"][:, ::4, ::4].reshape(400, -1).astype(dtype)
    fit = fitted(faces[::2], 40)
    basis, new = basis_of(fit), faces[1::20]
    residuals = np.linalg.norm(fit.transform(new) @ basis.T - new, axis=1)
    assert_allclose(residuals, [nnls(basis, x)[1] for x in new], rtol=slack)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_coefficients_are_as_good_as_a_general_optimisers(name):
    fit, weights = fitted(divergence=DIVERGENCES[name]), np.random.default_rng(0).random(NEW.shape)
    basis, found = basis_of(fit), fit.transform(NEW, cell_weights=weights)

    def loss(coefficients, x, w):
        return reference.loss(fit.divergence, x, basis @ coefficients, w)

    for coefficients, x, w in zip(found, unfold(NEW, 0), unfold(weights, 0), strict=True):
        best = minimize(loss, np.full(4, x.sum() / 4), (x, w), bounds=[(1e-9, None)] * 4, tol=1e-13)
        assert loss(coefficients, x, w) <= best.fun * (1 + 1e-5)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize("name", COMMON)
def test_a_sample_does_not_depend_on_its_batch(name, dtype, rtol):
    """Rounding may differ, and a float32 loss locates its minimum only to the square root of that."""
    fit, batch = fitted(TRAINING.astype(dtype), divergence=name), np.concatenate([NEW, NEW]).astype(dtype)
    batch[1] *= 1e6
    batch[2] *= 1e-6
    batch[3], batch[4], batch[5, :2], batch[6, 0, 0] = 0, np.nan, np.nan, 0
    together = fit.transform(batch)
    assert together.dtype == dtype and np.isfinite(together).all()
    for sample, wanted in zip(batch, together, strict=True):
        assert_allclose(fit.transform(sample[None])[0], wanted, atol=rtol * wanted.max())
    assert_allclose(fit.transform(batch[::-1])[::-1], together, rtol=rtol, atol=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", COMMON)
def test_coefficients_carry_the_samples_scale(name, dtype):
    fit = fitted(TRAINING.astype(dtype), divergence=name)
    wanted = fit.transform(NEW.astype(dtype))
    for unit in (2.0**-80, 2.0**-20, 2.0**20, 2.0**80):
        assert_allclose(fit.transform((unit * NEW).astype(dtype)) / unit, wanted, atol=0.01 * wanted.max())


@pytest.mark.parametrize("sample_mode", [0, -1])
@pytest.mark.parametrize("name", COMMON)
def test_sparse_samples(name, sample_mode):
    training, new = (np.moveaxis(x * (x > 0.4), 0, sample_mode) for x in (TRAINING, NEW))
    fit, stored = fitted(training, divergence=name, sample_mode=sample_mode), scipy.sparse.coo_array(new)
    for found, wanted in (
        (fit.transform(stored), fit.transform(new)),
        (fit.transform(stored, mask="stored"), fit.transform(new, mask=new > 0)),
    ):
        assert_allclose(found, wanted, atol=1e-3 * wanted.max())


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_a_word_that_training_never_saw_is_left_out(name):
    training, new = TRAINING.reshape(30, -1).copy(), NEW.reshape(6, -1).copy()
    training[:, 7] = 0
    fit, with_word = fitted(training, divergence=name), new.copy()
    new[:, 7] = 0
    wanted = fit.transform(new)
    for data in with_word, scipy.sparse.csr_array(with_word):
        assert_allclose(fit.transform(data), wanted, atol=1e-2 * wanted.max())


def test_no_penalty_acts_on_new_samples():
    fit = fitted(penalty={0: "l1", 1: "smooth"})
    assert_allclose(fit.transform(NEW), [nnls(basis_of(fit), x)[0] for x in unfold(NEW, 0)], atol=1e-5)


@pytest.mark.parametrize("sample_mode", [0, 1, 2])
def test_linear_features(sample_mode):
    fit = fitted(np.moveaxis(TRAINING, 0, sample_mode), sample_mode=sample_mode)
    basis, x, dense = basis_of(fit), unfold(NEW, 0), np.moveaxis(NEW, 0, sample_mode)
    for new in dense, scipy.sparse.coo_array(dense):
        assert_allclose(fit.transform(new, "correlation"), x @ basis)
        assert_allclose(fit.transform(new, "pinv"), x @ np.linalg.pinv(basis).T, rtol=1e-6)
        found, wanted = fit.transform(new, "orthogonal"), x @ np.linalg.qr(basis)[0]
        assert_allclose(found @ found.T, wanted @ wanted.T)


def test_linear_features_of_a_basis_with_a_repeated_column():
    basis, x = reference.random_factors((30,), 3)[0][:, [0, 1, 2, 0]], unfold(NEW, 0)
    fit = fitted(unfold(TRAINING, 0), fixed={1: basis})
    assert_allclose(fit.transform(x, "pinv"), x @ np.linalg.pinv(basis).T, rtol=1e-6)
    found = fit.transform(x, "orthogonal")
    assert_allclose(found @ found.T, x @ basis @ np.linalg.pinv(basis) @ x.T)


@pytest.mark.parametrize("name", ["kl", "beta=0.5"])
def test_a_feature_that_was_empty_in_training_is_left_out(name):
    training, holed = TRAINING.copy(), NEW.copy()
    training[:, 0], holed[:, 0] = 0, np.nan
    fit = factorize(training, 3, divergence=DIVERGENCES[name])
    expected = fit.reconstruct(fit.transform(holed))
    assert_allclose(fit.reconstruct(fit.transform(NEW)), expected, rtol=0.01, atol=1e-6)
