"""The features of new samples, against SciPy's optimisers and plain linear algebra."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize, nnls
from scipy.signal import stft

import reference
from nnfactor import factorize
from nnfactor.kernels import batch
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


@pytest.mark.parametrize("kind", ["sparse weights", "lazy weights", "stored cells"])
def test_an_empty_feature_is_left_out_of_every_kind_of_input(kind):
    training, new = TRAINING.reshape(30, -1).copy(), NEW.reshape(6, -1)
    training[:, 7], ones = 0, np.ones_like(new)
    fit = fitted(training, divergence=DIVERGENCES["beta=0.5"])
    if kind == "lazy weights":
        found = fit.transform(new, cell_weights=pytest.importorskip("dask.array").from_array(ones, 4))
    elif kind == "sparse weights":
        found = fit.transform(scipy.sparse.csr_array(new), cell_weights=scipy.sparse.csr_array(ones))
    else:
        found = fit.transform(scipy.sparse.csr_array(new), mask="stored")
    wanted = fit.transform(new, mask=np.arange(30)[None] != 7)
    assert_allclose(found, wanted, atol=1e-3 * wanted.max())


def with_basis(factors, divergence="frobenius"):
    """A fit whose basis is exactly `factors`, and which puts no prior on samples with few cells."""
    fit = fitted(np.ones((2, *map(len, factors))), 1, shrinkage=0)
    rank, divergence = factors[0].shape[1], DIVERGENCES[divergence]
    return replace(fit, weights=np.ones(rank), factors=[np.ones((2, rank)), *factors], divergence=divergence)


def polished_loss(divergence, basis, x, weights, start):
    """The least loss that L-BFGS-B finds from `start`."""
    scales = x.mean() / basis.mean(axis=0)

    def loss(shares):
        return reference.loss(divergence, x, basis @ (shares * scales) + 1e-300, weights)

    with np.errstate(all="ignore"):
        return minimize(loss, start / scales, bounds=[(0, None)] * len(start), tol=1e-14).fun


def assert_minimal(fit, samples, found, weights=None, rtol=1e-7):
    basis, rows = basis_of(fit), unfold(samples, 0).astype(np.float64)
    all_weights = np.ones_like(rows) if weights is None else unfold(weights, 0)
    for coefficients, x, w in zip(found.astype(np.float64), rows, all_weights, strict=True):
        loss = reference.loss(fit.divergence, x, basis @ coefficients + 1e-300, w)
        poor = reference.loss(fit.divergence, x, 2 * x + 1e-300, w)
        assert loss <= polished_loss(fit.divergence, basis, x, w, coefficients) * (1 + rtol) + 1e-12 * poor


SHAPES = st.lists(st.integers(1, 7), min_size=1, max_size=3)
SEEDS = st.integers(0, 10**6)


@settings(max_examples=150)
@given(
    SHAPES, st.integers(1, 20), st.sampled_from([1, 4, 0.05]), st.sampled_from([0, 0.4]), st.booleans(), SEEDS
)
def test_least_squares_equals_nnls_on_any_basis(shape, rank, contrast, missing, sparse, seed):
    """Bases with more columns than cells, with peaks, or with columns that are nearly or exactly alike."""
    rng = np.random.default_rng(seed)
    factors = [rng.random((size, rank)) ** contrast for size in shape]
    for factor in factors if seed % 2 else ():
        factor[:, -1] = factor[:, 0]
    samples = rng.random((4, *shape)) * (rng.random((4, *shape)) < 0.7)
    samples[1:][rng.random(samples[1:].shape) < missing] = np.nan
    fit = with_basis(factors)
    found, basis = fit.transform(scipy.sparse.coo_array(samples) if sparse else samples), basis_of(fit)
    assert (found >= 0).all()
    for coefficients, x in zip(found, unfold(samples, 0), strict=True):
        if (seen := x == x).any():
            least = nnls(basis[seen], x[seen], maxiter=10**4)[1] ** 2
            residual = basis[seen] @ coefficients - x[seen]
            assert residual @ residual <= least * (1 + 1e-7) + 1e-12 * x[seen] @ x[seen]


@settings(max_examples=100)
@given(st.sampled_from(list(DIVERGENCES)), SHAPES, st.integers(1, 9), st.sampled_from([1, 3]), SEEDS)
def test_no_optimiser_improves_on_the_coefficients(name, shape, rank, contrast, seed):
    rng = np.random.default_rng(seed)
    fit = with_basis([rng.random((size, rank)) ** contrast + 1e-3 for size in shape], name)
    samples = rng.random((2, *shape)) ** contrast + 1e-3
    weights = rng.random(samples.shape) * (rng.random(samples.shape) < 0.8)
    weights.reshape(2, -1)[:, 0] = 1
    assert_minimal(fit, samples, fit.transform(samples, cell_weights=weights), weights)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["is", "beta=0.5"])
def test_frames_of_music(name, dtype, music):
    frames = (abs(stft(music[:400_000], nperseg=512)[2].T) ** 2).astype(dtype)
    fit, new = fitted(frames[::2], 12, divergence=DIVERGENCES[name]), frames[51::150]
    assert_minimal(fit, new, fit.transform(new))


@pytest.mark.parametrize(("name", "rank"), [("classic", 20), ("pbmc", 6)])
def test_sparse_counts(name, rank, data_dir):
    counts = scipy.sparse.csr_array(scipy.sparse.load_npz(data_dir / f"{name}_counts.npz"))
    counts = counts[::4, counts[::8].sum(axis=0).argsort()[-1500:]]
    fit, new = fitted(counts[::2], rank, divergence="kl"), counts[1::200]
    assert_minimal(fit, new.toarray(), fit.transform(new))


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_a_component_whose_cells_are_all_missing_stays_moderate(name):
    rng = np.random.default_rng(0)
    parts = np.kron(np.eye(3), np.ones(5)) * rng.uniform(1, 2, 15)
    fit = factorize(rng.random((40, 3)) ** 3 @ parts, 3, divergence=name)
    fit.factors[1][fit.factors[1] < 1e-3] = 1e-13
    new = rng.uniform(1, 2, (20, 15))
    new[:, :5] = np.nan
    assert fit.impute(new).max() < 20


@pytest.mark.parametrize("sparse", [False, True])
def test_a_basis_too_large_to_hold_gives_the_same_coefficients(monkeypatch, sparse):
    data = low_rank((12, 30, 25), 4, noise=0.2)
    fit, new = fitted(data, divergence="kl"), scipy.sparse.coo_array(data) if sparse else data
    wanted = fit.transform(new)
    for limit in ("_SHARED_PANEL", "_OWN_PANEL", "_WORK_IN_CALL"):
        monkeypatch.setattr(batch, limit, 1)
    assert_array_equal(fit.transform(new), wanted)


@pytest.mark.parametrize("name", COMMON)
def test_the_number_of_threads_changes_nothing(name):
    data = low_rank((200, 300), 5, noise=0.2)
    fit = fitted(data, 9, divergence=name)
    assert_array_equal(fit.transform(data, n_threads=1), fit.transform(data, n_threads=2))


@pytest.mark.parametrize("name", COMMON)
def test_an_edit_of_the_factors_takes_effect(name):
    fit = fitted(divergence=name)
    before = fit.transform(NEW)
    fit.factors[1][:, 0] *= 4
    assert_allclose(fit.transform(NEW) * [4, 1, 1, 1], before, atol=1e-6 * before.max())


def test_peaked_bases_leave_no_coefficient_far_too_small():
    """There a Newton step gains almost nothing, and multiplicative updates still gain much."""
    divergence = DIVERGENCES["reverse-kl"]
    for seed in range(100):
        rng = np.random.default_rng(seed)
        basis = rng.random((300, 5)) ** 4 * (rng.random((300, 5)) < 0.2) + 1e-11
        samples = rng.random((20, 5)) ** 4 @ basis.T * rng.exponential(size=(20, 300))
        found = with_basis([basis], "reverse-kl").transform(samples)
        polished = np.maximum(found, 1e-15)
        for _ in range(30):
            polished *= np.exp(np.log(samples / (polished @ basis.T)) @ basis / basis.sum(axis=0))
        losses = [divergence.value(samples, each @ basis.T).sum(axis=1) for each in (found, polished)]
        assert (losses[0] <= losses[1] * (1 + 1e-7)).all()


@pytest.mark.parametrize("holes", [False, True])
@pytest.mark.parametrize("name", [*COMMON, "reverse-beta=3", "alpha=-1"])
def test_samples_of_any_size_in_one_batch(name, holes):
    fit, new = fitted(divergence=DIVERGENCES[name]), NEW.copy()
    new[:, 0, 0] = np.nan if holes else new[:, 0, 0]
    sizes = np.array([1e-300, 1e-200, 1e-25, 1, 1e200, 1e300])[:, None]
    wanted = fit.transform(new)
    for data in new * sizes[..., None], scipy.sparse.coo_array(new * sizes[..., None]):
        assert_allclose(fit.transform(data) / sizes, wanted, atol=1e-4 * wanted.max())


def test_float32_samples_far_below_the_training_data():
    fit = fitted(1e30 * TRAINING)
    wanted = fit.transform(NEW)
    assert_allclose(1e30 * fit.transform(np.float32(1e-30 * NEW)), wanted, atol=1e-4 * wanted.max())


def test_samples_that_cannot_leave_the_training_scale():
    shrunk, holed = fitted(shrinkage=2), NEW.copy()
    holed[:, 0] = np.nan
    assert_allclose(shrunk.transform(1e200 * NEW) / 1e200, shrunk.transform(NEW), rtol=1e-4)
    assert_allclose(shrunk.transform(1e-200 * holed), shrunk.transform(0 * holed), rtol=1e-4)
    with pytest.raises(ValueError, match=r"about 1e\+200 times"):
        shrunk.transform(1e200 * holed)
    with pytest.raises(ValueError, match="about 1e-200 times"):
        fitted(divergence="is").transform(1e-200 * NEW * (NEW.min(axis=(1, 2), keepdims=True) < NEW))
