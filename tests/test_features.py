"""The features of new samples, against bases formed and decomposed in plain NumPy."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import nnfactor

LINEAR = ("correlation", "orthogonal", "pinv")
SHAPES = [(9,), (5, 4), (3, 4, 5)]


def fit_with(factors, sample_mode=0):
    """A fit whose basis modes are exactly `factors`."""
    shape = [len(factor) for factor in factors]
    shape.insert(sample_mode, 3)
    fixed = dict(zip((m for m in range(len(shape)) if m != sample_mode), factors, strict=True))
    return nnfactor.factorize(
        np.ones(shape), factors[0].shape[1], fixed=fixed, sample_mode=sample_mode, max_iter=1, tol=0
    )


def basis(factors):
    columns = zip(*(factor.T for factor in factors), strict=True)
    return np.array([functools.reduce(np.kron, parts) for parts in columns]).T


def orthonormal(Z):
    Q, R = np.linalg.qr(Z)
    return Q * np.sign(R.diagonal())


def expected(Z, samples, method):
    maps = {"correlation": np.asarray, "orthogonal": orthonormal, "pinv": lambda Z: np.linalg.pinv(Z).T}
    return samples.reshape(len(samples), -1) @ maps[method](Z)


def draw(shape, rank=4, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.random((size, rank)) for size in shape], rng.random((7, *shape))


pytestmark = pytest.mark.filterwarnings("ignore:components .* are dead")


@pytest.mark.parametrize("method", LINEAR)
@pytest.mark.parametrize("shape", SHAPES)
def test_linear_features_match_the_explicit_basis_in_any_layout(shape, method):
    factors, samples = draw(shape)
    for mode in range(len(shape) + 1):
        found = fit_with(factors, mode).transform(np.moveaxis(samples, 0, mode), method)
        np.testing.assert_allclose(found, expected(basis(factors), samples, method), atol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
def test_fitted_features_are_nonnegative_least_squares(shape):
    factors, samples = draw(shape)
    reference = [scipy.optimize.nnls(basis(factors), sample.ravel())[0] for sample in samples]
    np.testing.assert_allclose(fit_with(factors).transform(samples), reference, atol=1e-6)


@pytest.mark.parametrize("method", [*LINEAR, "fit"])
@pytest.mark.parametrize("shape", SHAPES)
def test_sparse_samples_give_the_dense_features(shape, method):
    factors, samples = draw(shape)
    samples[samples < 0.6] = samples[2] = 0
    fit = fit_with(factors)
    found = fit.transform(scipy.sparse.coo_array(samples), method)
    np.testing.assert_allclose(found, fit.transform(samples, method), atol=1e-7)
    assert not found[2].any()


@pytest.mark.parametrize("spare", ["repeated", "zero", "combined"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_column_that_adds_nothing(shape, spare):
    factors, samples = draw(shape, rank=5)
    for factor in factors[1:]:
        factor[:, 1] = factor[:, 2] = factor[:, 0]
    factors[0][:, 2] = factors[0][:, :2] @ {"repeated": [1, 0], "zero": [0, 0], "combined": [2, 3]}[spare]
    Z, fit = basis(factors), fit_with(factors)
    Q, rows = orthonormal(np.delete(Z, 2, axis=1)), samples.reshape(7, -1)
    np.testing.assert_allclose(fit.transform(samples, "orthogonal"), np.insert(rows @ Q, 2, 0, 1), atol=1e-9)
    # Of the many least-squares solutions, it is the shortest for columns of unit length.
    norms = np.linalg.norm(Z, axis=0) + ~Z.any(axis=0)
    shortest = rows @ np.linalg.pinv(Z / norms, 1e-10).T / norms
    np.testing.assert_allclose(fit.transform(samples, "pinv"), shortest, atol=1e-9)
    np.testing.assert_allclose(shortest @ Z.T, rows @ Q @ Q.T, atol=1e-9)


@given(st.lists(st.integers(1, 4), min_size=1, max_size=3), st.integers(1, 8), st.integers(0, 99))
def test_orthogonal_features_keep_the_inner_products_of_the_projections(shape, rank, seed):
    factors, samples = draw(shape, rank, seed)
    Z, rows = basis(factors), samples.reshape(7, -1)
    found = fit_with(factors).transform(samples, "orthogonal")
    np.testing.assert_allclose(found @ found.T, rows @ Z @ np.linalg.pinv(Z, 1e-10) @ rows.T, atol=1e-6)
    assert found.any(axis=0).sum() == np.linalg.matrix_rank(Z)


def test_columns_of_very_different_size_all_count():
    factors, samples = draw((5, 4))
    sizes = np.array([1e-12, 1, 1e9, 1e-3])
    fit, Z = fit_with([factors[0] * sizes, factors[1]]), basis(factors)
    np.testing.assert_allclose(fit.transform(samples, "orthogonal"), expected(Z, samples, "orthogonal"), 1e-8)
    np.testing.assert_allclose(fit.transform(samples, "pinv") * sizes, expected(Z, samples, "pinv"), 1e-8)


@pytest.mark.parametrize("method", LINEAR)
def test_signed_and_single_precision_samples(method):
    factors, samples = draw((5, 4))
    signed = (samples - 0.5).astype(np.float32)
    found = fit_with(factors).transform(signed, method)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected(basis(factors), signed, method), atol=1e-5)


@pytest.mark.parametrize("method", LINEAR)
def test_missing_cells_are_refused(method):
    factors, samples = draw((5, 4))
    samples[0, 0, 0] = np.nan
    with pytest.raises(ValueError, match='method="fit" takes missing cells'):
        fit_with(factors).transform(samples, method)


@pytest.mark.parametrize("method", [*LINEAR, "fit"])
def test_the_basis_is_never_formed(method):
    rng, shape = np.random.default_rng(0), (6, 1000, 1000, 1000)
    samples = scipy.sparse.coo_array((rng.random(50), rng.integers(0, shape, (50, 4)).T), shape=shape)
    fit = nnfactor.factorize(samples, 3, max_iter=2, tol=0)
    fit.transform(samples, method)  # Compiles.
    tracemalloc.start()
    try:
        assert fit.transform(samples, method).shape == (6, 3)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("method", LINEAR)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_route_gives_the_same_features(shape, method):
    """Contiguous floats take one matrix product; with a thread limit, gaps or integers they take a pass."""
    factors, samples = draw(shape)
    samples = np.rint(100 * samples)
    for mode in 0, len(shape):
        fit, data = fit_with(factors, mode), np.ascontiguousarray(np.moveaxis(samples, 0, mode))
        for found in (
            fit.transform(data, method),
            fit.transform(data, method, n_threads=1),
            fit.transform(np.asfortranarray(data), method),
            fit.transform(data.astype(np.uint8), method),
        ):
            np.testing.assert_allclose(found, expected(basis(factors), samples, method), atol=1e-8)


@pytest.mark.parametrize("method", LINEAR)
@pytest.mark.parametrize(("cell", "message"), [(np.nan, "missing"), (np.inf, "infinite")])
@pytest.mark.parametrize(("count", "rank"), [(1, 1), (1, 4), (7, 1), (7, 4)])
def test_a_bad_cell_is_refused_where_the_basis_is_zero(count, rank, cell, message, method):
    (factor,), samples = draw((9,), rank)
    factor[3], samples[0, 3] = 0, cell
    with pytest.raises(ValueError, match=message):
        fit_with([factor]).transform(samples[:count], method)
