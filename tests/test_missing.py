"""Missing cells and cell weights."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import reference
from nnfactor import factorize
from nnfactor.data.intake import Input
from nnfactor.data.sparse import Sparse
from reference import DIVERGENCES, PENALTIES, low_rank, model_of, relative_error

HOLED = np.array([[1, 2], [2, np.nan], [3, 6]])
DATA = low_rank((12, 6, 5), 3, noise=0.1)
SEEN = np.random.default_rng(1).random(DATA.shape) < 0.75
COMMON = ["frobenius", "kl", "is"]


def brief(data, **options):
    return factorize(data, 3, max_iter=10, tol=0, **options)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_a_hole_is_predicted(name):
    for solver in ("auto", "mu"):
        fit = factorize(HOLED, 1, divergence=DIVERGENCES[name], solver=solver)
        assert fit.reconstruct()[1, 1] == pytest.approx(4, rel=1e-3)
        assert fit.n_missing == 1


@pytest.mark.parametrize("name", COMMON)
def test_a_hole_in_a_masked_or_sparse_array(name):
    for data in np.ma.masked_equal([[1.0, 2], [2, -9], [3, 6]], -9), scipy.sparse.csr_array(HOLED):
        assert factorize(data, 1, divergence=name).reconstruct()[1, 1] == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("hidden", [0, -1e300, 1e300, np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("name", COMMON)
def test_what_lies_under_a_mask_never_matters(name, hidden):
    options = {"divergence": name, "penalty": "zellner", "init": "svd"}
    wanted, data = brief(np.where(SEEN, DATA, np.nan), **options), np.where(SEEN, DATA, hidden)
    for fit in (
        brief(data, mask=SEEN, **options),
        brief(data, mask=SEEN.astype(int), **options),
        brief(data, cell_weights=SEEN.astype(float), **options),
        brief(np.ma.array(data, mask=~SEEN), **options),
    ):
        assert_allclose(model_of(fit), model_of(wanted), rtol=1e-8)
        assert fit.n_missing == (~SEEN).sum() and fit.loss == pytest.approx(wanted.loss)


@pytest.mark.parametrize("name", COMMON)
def test_a_light_cell_hardly_counts(name):
    data, weights = np.nan_to_num(HOLED, nan=100), np.where(np.isnan(HOLED), 1e-9, 1)
    fit = factorize(data, 1, divergence=name, cell_weights=weights)
    assert fit.reconstruct()[1, 1] == pytest.approx(4, rel=1e-3)


@pytest.mark.parametrize("name", COMMON)
def test_a_weight_of_two_is_a_repeated_sample(name):
    start, weights = reference.random_factors(DATA.shape, 3), np.ones((12, 1, 1))
    weights[0], twice = 2, [*range(12), 0]
    options = {"divergence": name, "solver": "mu"}
    fit = brief(DATA, cell_weights=weights, init=start, **options)
    repeated = brief(DATA[twice], init=[start[0][twice], *start[1:]], **options)
    assert_allclose(model_of(fit), model_of(repeated)[:12], rtol=1e-9)
    assert fit.loss == pytest.approx(repeated.loss)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [2.0**-100, 2.0**100])
def test_the_weights_unit_only_scales_the_loss(unit, dtype):
    weights = np.random.default_rng(0).random(DATA.shape)
    fit, wanted = (brief(DATA.astype(dtype), cell_weights=w, penalty="l1") for w in (unit * weights, weights))
    assert_allclose(model_of(fit), model_of(wanted), rtol=1e-5)
    assert fit.loss / unit == pytest.approx(wanted.loss)


@pytest.mark.parametrize("name", COMMON)
def test_uneven_weights_reach_a_stationary_point(name):
    weights = 10 ** np.random.default_rng(0).uniform(-1, 0, DATA.shape) * SEEN
    factors = reference.factors_of(factorize(DATA, 2, divergence=name, cell_weights=weights, tol=1e-10))
    for mode, factor in enumerate(factors):
        num, den, _, _ = reference.divergence_term(DIVERGENCES[name], DATA, factors, mode, weights)
        assert np.abs(factor * (den - num)).max() < 1e-4 * (factor * den).max()


@pytest.mark.parametrize("share", [0.3, 0.7])
@pytest.mark.parametrize("name", COMMON)
def test_a_low_rank_tensor_is_completed(name, share):
    data = low_rank((15, 12, 10), 3)
    hidden = np.random.default_rng(0).random(data.shape) < share
    fit = factorize(data, 3, divergence=name, mask=~hidden)
    assert fit.converged and relative_error(model_of(fit)[hidden], data[hidden]) < 0.01


@pytest.mark.parametrize("penalty", [None, *PENALTIES])
@pytest.mark.parametrize("name", COMMON)
def test_a_wholly_missing_row_is_reported(name, penalty):
    data, labels = DATA.copy(), np.arange(12) % 2
    data[4], data[:, 2] = np.nan, np.nan
    with pytest.warns(UserWarning, match="every cell missing"):
        fit = factorize(data, 3, divergence=name, penalty=penalty, labels=labels, max_iter=200, tol=0)
    assert {mode: list(slices) for mode, slices in fit.unobserved.items()} == {0: [4], 1: [2]}
    assert model_of(fit).max() < 10 * DATA.max()
    assert fit.loss == pytest.approx(reference.loss(fit.divergence, data, model_of(fit)))


def test_the_loss_is_true_while_an_empty_row_is_still_shrinking():
    data = [[1, 2, 3], [0, 0, np.nan], [2, 4, 7]]
    fit = factorize(data, 1, max_iter=1, tol=0)
    assert fit.loss == pytest.approx(reference.loss(fit.divergence, data, model_of(fit)))


def test_impute_fills_only_the_holes():
    data = np.where(SEEN, DATA, np.nan)
    fit = factorize(data, 3)
    wanted = np.where(SEEN, DATA, model_of(fit))
    for filled in fit.impute(data), fit.impute(DATA, mask=SEEN), fit.impute(np.ma.array(DATA, mask=~SEEN)):
        assert_array_equal(filled[SEEN], DATA[SEEN])
        assert_allclose(filled, wanted)
    assert_allclose(fit.impute(data[::-1]), wanted[::-1], rtol=0.02)
    assert_allclose(fit.impute(data[3:5]), wanted[3:5], rtol=0.02)


def test_impute_tells_samples_with_equal_totals_apart():
    """Shares and rankings all have the same total, which so says nothing of which sample is which."""
    nan = np.nan
    data = np.array([[1, 2, 3, nan], [3, nan, 2, 1], [1, 1, nan, 4], [nan, 3, 2, 1], [4, 1, 1, nan]])
    fit = factorize(data, 1, tol=1e-10)
    assert_allclose(fit.impute(data[::-1]), fit.impute(data)[::-1], rtol=1e-3)


def test_kinetic(data_dir):
    archive = np.load(data_dir / "kinetic.npz")
    data, seen = archive["tensor"], ~archive["missing"]
    hidden = seen & (np.random.default_rng(0).random(data.shape) < 0.1)
    assert data.min() < 0
    fit = factorize(data, 4, mask=seen & ~hidden)
    assert fit.converged
    assert fit.loss == pytest.approx(((data - model_of(fit))[seen & ~hidden] ** 2).sum() / 2, rel=1e-9)
    assert relative_error(model_of(fit)[hidden], data[hidden]) <= 0.035


@pytest.mark.parametrize("size", [1e-50, 1e50])
def test_weights_beyond_the_range_of_float32_data(size):
    data, weights = DATA.astype(np.float32), np.random.default_rng(0).uniform(1, 2, DATA.shape)
    plain, scaled = (factorize(data, 2, cell_weights=weights * each) for each in (1, size))
    assert scaled.loss / size == pytest.approx(plain.loss, rel=1e-3)


@pytest.mark.parametrize("shape", [(220, 160), (40, 30, 30)])
@pytest.mark.parametrize("marked", ["nan", "mask", "masked array", "weights"])
@pytest.mark.parametrize("divergence", ["frobenius", "is"])
def test_mostly_missing_arrays_give_the_same_fit_from_a_list_of_their_cells(
    shape, marked, divergence, monkeypatch
):
    rng = np.random.default_rng(0)
    counts, seen = rng.poisson(9 * low_rank(shape, 2)).astype(np.uint8), rng.random(shape) < 0.05
    data, settings = {
        "nan": (np.asfortranarray(np.where(seen, counts, np.nan)), {}),
        "mask": (counts, {"mask": seen}),
        "masked array": (np.ma.array(counts, mask=~seen), {}),
        "weights": (counts, {"cell_weights": seen * rng.uniform(1, 3, shape)}),
    }[marked]
    assert isinstance(Input(data, **settings).storage(None, 2), Sparse)
    listed = factorize(data, 2, divergence=divergence, max_iter=15, tol=0, **settings)
    monkeypatch.setattr("nnfactor.data.intake._FEW_OBSERVED", 0)
    whole = factorize(data, 2, divergence=divergence, max_iter=15, tol=0, **settings)
    assert (listed.shrinkage, listed.n_missing) == (whole.shrinkage, (~seen).sum())
    assert_allclose(listed.reconstruct(), whole.reconstruct(), rtol=1e-6)
