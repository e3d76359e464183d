"""Sparse data, however they are stored, fit as the dense array does, and are never made dense."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import reference
from nnfactor import factorize
from reference import DIVERGENCES, PENALTIES, low_rank, model_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(are dead|every cell missing)")


def counts(shape):
    dense = np.random.default_rng(0).poisson(low_rank(shape, 3)).astype(float)
    dense[2], dense[..., 1] = 0, 0
    return dense


MATRIX, TENSOR = counts((12, 9)), counts((12, 5, 4, 3))


def assert_as_dense(stored, dense, dense_options=None, **options):
    options |= {"max_iter": 8, "tol": 0}
    fit, wanted = factorize(stored, 3, **options), factorize(dense, 3, **options | (dense_options or {}))
    assert_allclose(model_of(fit), model_of(wanted), rtol=1e-6, atol=1e-8)
    assert (fit.loss, fit.objective) == pytest.approx((wanted.loss, wanted.objective), rel=1e-7)
    assert fit.n_missing == wanted.n_missing


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_every_scipy_format(layout, kind):
    assert_as_dense(getattr(scipy.sparse, f"{layout}_{kind}")(MATRIX), MATRIX, divergence="kl")


@pytest.mark.parametrize("layout", ["coo", "gcxs", "dok"])
def test_pydata_sparse(layout):
    sparse = pytest.importorskip("sparse")
    assert_as_dense(sparse.COO.from_numpy(TENSOR).asformat(layout), TENSOR, divergence="kl")


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_duplicates_stored_zeros_and_unsorted_indices(index):
    for dense in MATRIX, TENSOR:
        order = np.random.default_rng(0).permutation(2 * dense.size)
        coordinates = np.tile(np.indices(dense.shape, index).reshape(dense.ndim, -1), 2)[:, order]
        values = np.concatenate([1.5 * dense.ravel(), -0.5 * dense.ravel()])[order]
        assert_as_dense(
            scipy.sparse.coo_array((values, tuple(coordinates)), dense.shape), dense, divergence="kl"
        )
    columns, starts = np.tile(np.arange(9, dtype=index)[::-1], 24), 18 * np.arange(13, dtype=index)
    halves = scipy.sparse.csr_array((np.tile(MATRIX[:, ::-1] / 2, 2).ravel(), columns, starts), MATRIX.shape)
    assert_as_dense(halves, MATRIX, divergence="kl")
    assert_as_dense(halves.T, MATRIX.T, divergence="kl")


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int32])
def test_integer_cells(dtype):
    dense = (40 * MATRIX).astype(dtype)
    assert_as_dense(scipy.sparse.csr_array(dense), dense.astype(float), divergence="kl")


@pytest.mark.parametrize("name", DIVERGENCES)
def test_every_divergence(name):
    assert_as_dense(scipy.sparse.coo_array(TENSOR), TENSOR, divergence=DIVERGENCES[name])


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_every_penalty(name, penalty):
    for dense in MATRIX, TENSOR:
        assert_as_dense(
            scipy.sparse.coo_array(dense), dense, divergence=name, penalty=penalty, labels=[0, 1] * 6
        )


@pytest.mark.parametrize("init", ["auto", "random", "svd"])
def test_every_start(init):
    for dense in MATRIX, TENSOR:
        assert_as_dense(scipy.sparse.coo_array(dense), dense, init=init)


@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_masks_and_weights(name):
    rng, stored = np.random.default_rng(1), scipy.sparse.coo_array(TENSOR)
    mask, weights = rng.random(TENSOR.shape) < 0.8, rng.random(TENSOR.shape)
    holes = np.where(mask, TENSOR, np.nan)
    assert_as_dense(scipy.sparse.coo_array(holes), holes, divergence=name)
    assert_as_dense(stored, TENSOR, divergence=name, mask=mask)
    assert_as_dense(stored, TENSOR, {"mask": mask}, divergence=name, mask=scipy.sparse.coo_array(mask))
    assert_as_dense(stored, TENSOR, divergence=name, cell_weights=weights)
    assert_as_dense(stored, TENSOR, {"mask": TENSOR > 0}, divergence=name, mask="stored")
    assert_as_dense(
        stored, TENSOR, {"mask": TENSOR > 0}, divergence=name, mask="stored", cell_weights=weights
    )


@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_cells_that_are_not_stored_can_be_missing(name):
    stored = scipy.sparse.csr_array([[1.0, 2], [2, 0], [3, 6]])
    fit = factorize(stored, 1, divergence=name, mask="stored")
    assert fit.reconstruct()[1, 1] == pytest.approx(4, rel=1e-3)
    assert_allclose(fit.impute(stored, mask="stored"), [[1, 2], [2, 4], [3, 6]], rtol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_holes_do_not_hide_a_runaway_model(name, dtype):
    """The zeros' loss is that of all cells less the holes', which cancel if the model is large in a hole."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        data = rng.poisson(2 * low_rank((30, 20), 3, seed=seed)).astype(dtype)
        data[rng.random(data.shape) < 0.8] = np.nan
        fit = factorize(scipy.sparse.csr_array(data), 5, divergence=name, max_iter=500, tol=0)
        assert fit.loss == pytest.approx(reference.loss(fit.divergence, data, model_of(fit)), 1e-2, 1e-3)


def test_a_stored_zero_is_observed():
    stored = scipy.sparse.coo_array(([1.0, 2, 0, 3], ([0, 0, 1, 2], [0, 1, 1, 0])))
    assert_as_dense(stored, [[1, 2], [np.nan, 0], [3, np.nan]], {"mask": None}, mask="stored")


def test_nothing_stored():
    fit = factorize(scipy.sparse.coo_array((4, 3, 2)), 2, divergence="kl")
    assert not fit.weights.any() and fit.loss == 0


def two_blocks(shape, dtype=np.float64):
    """Ones in two small blocks, at opposite corners of a vast array."""
    corner = np.indices((3,) * len(shape)).reshape(len(shape), -1)
    coordinates = np.hstack([corner, np.array(shape)[:, None] - 1 - corner])
    return scipy.sparse.coo_array((np.ones(coordinates.shape[1], dtype), tuple(coordinates)), shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("init", ["auto", "svd"])
@pytest.mark.parametrize("name", ["frobenius", "kl"])
@pytest.mark.parametrize("shape", [(70_000, 70_000), (10_000,) * 5], ids=["past-32-bits", "past-64-bits"])
def test_vast_shapes_cost_what_their_nonzeros_do(shape, name, init, dtype):
    stored = two_blocks(shape, dtype)
    factorize(stored, 2, divergence=name, init=init, max_iter=2, tol=0)
    tracemalloc.start()
    try:
        fit = factorize(stored, 2, divergence=name, init=init)
        coefficients, peak = fit.transform(stored), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6
    assert_allclose(fit.weights, stored.nnz / 2, rtol=1e-2)
    assert fit.loss < 1e-3 * stored.nnz
    assert_allclose(coefficients, fit.factors[0] * fit.weights, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_vast_shapes_take_every_penalty(penalty):
    stored = two_blocks((10_000,) * 5)
    fit = factorize(
        stored, 2, divergence="kl", penalty=penalty, labels=np.arange(10_000) % 2, max_iter=10, tol=0
    )
    fitted = np.prod([f[i] for f, i in zip(fit.factors, stored.coords, strict=True)], axis=0) @ fit.weights
    assert fit.loss == pytest.approx(
        -np.log(fitted).sum() - stored.nnz + fit.weights.sum(), rel=1e-6, abs=1e-6
    )


def test_a_vast_shape_is_refused_where_every_zero_counts():
    stored = two_blocks((10_000,) * 5)
    with pytest.raises(ValueError, match=r"IS.*cells"):
        factorize(stored, 2, divergence="is")
    fit = factorize(stored, 2, divergence="is", mask="stored", max_iter=50, tol=0)
    assert fit.n_missing == 10**20 - stored.nnz and fit.loss < 1e-3
    with pytest.raises(ValueError, match="GB"):
        fit.reconstruct()


def test_real_counts(data_dir):
    stored = scipy.sparse.load_npz(data_dir / "classic_counts.npz").tocoo()
    fit = factorize(stored, 4, divergence="kl", tol=1e-3)
    documents, words = reference.factors_of(fit)
    fitted = (documents[stored.row] * words[stored.col]).sum(axis=1)
    wanted = stored.data @ np.log(stored.data / fitted) - stored.sum() + fit.weights.sum()
    assert fit.converged and fit.loss == pytest.approx(wanted)


def test_indices_that_are_a_strided_view():
    dense = np.random.default_rng(0).poisson(0.7, (30, 20)).astype(float)
    edges, starts = np.ascontiguousarray(np.argwhere(dense)), scipy.sparse.csr_array(dense).indptr
    data = scipy.sparse.csr_array((dense[dense != 0], edges[:, 1], starts.astype(edges.dtype)), dense.shape)
    assert factorize(data, 3).loss == pytest.approx(factorize(dense, 3).loss)
