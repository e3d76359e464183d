"""Cells that are far lighter than their neighbours count as missing. Other weights keep their optimum."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nnfactor import factorize, select_rank
from reference import model_of
from test_shrinkage import COMMON, COUNTS, HOLED, MEANS, RATINGS, SEEN, error, seen_cells, stored

pytestmark = pytest.mark.filterwarnings("ignore:.*the shrinkage switched them off")


def few_cells(shape, count):
    return np.random.default_rng(0).random(shape).argsort(axis=1) < count


@pytest.mark.parametrize("light", [1e-9, 3e-4, 1e-3, 1e-2])
@pytest.mark.parametrize("holding", ["values", "junk", "zeros"])
@pytest.mark.parametrize("name", COMMON)
def test_light_cells_are_predicted_well(name, holding, light):
    truth = MEANS * np.random.default_rng(0).gamma(3, 1 / 3, MEANS.shape) if name == "is" else COUNTS
    data = np.where(SEEN, truth, {"values": truth, "junk": truth[::-1, ::-1], "zeros": 0}[holding])
    model = model_of(factorize(data, 3, divergence=name, cell_weights=np.where(SEEN, 1, light)))
    assert model.max() < truth.max()
    assert error(model, truth, ~SEEN) < 0.95 * error(truth[SEEN].mean(), truth, ~SEEN)


@pytest.mark.parametrize("light", [1e-9, 1e-3])
@pytest.mark.parametrize("turned", [False, True])
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_wholly_light_slices_do_not_hold_the_others_down(name, turned, light):
    weights = np.where(SEEN & (np.arange(40) >= 20), 1, light)
    data, weights = (COUNTS.T, weights.T) if turned else (COUNTS, weights)
    assert model_of(factorize(data, 3, divergence=name, cell_weights=weights)).max() < COUNTS.max()


@pytest.mark.parametrize("kind", ["dense", "stored", "dask"])
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_tiny_weights_act_like_a_mask(name, kind):
    data, weights, mask = COUNTS, np.where(SEEN, 1, 1e-9), None
    if kind == "stored":
        data, mask = stored(COUNTS, SEEN | seen_cells(SEEN.shape, 0.7, seed=2)), "stored"
    if kind == "dask":
        data = pytest.importorskip("dask.array").from_array(data, (35, 25))
    options = {"divergence": name, "mask": mask, "cell_weights": weights}
    short = {"divergence": name, "shrinkage": 3, "max_iter": 10, "tol": 0}
    assert_allclose(factorize(data, 3, **options | short).history, factorize(HOLED, 3, **short).history, 1e-4)
    if kind != "dask":
        model = model_of(factorize(data, 3, **options))
        assert error(model, COUNTS, ~SEEN) < error(COUNTS[SEEN].mean(), COUNTS, ~SEEN)


@pytest.mark.parametrize("light", [0, 1e-9, 1e-3])
@pytest.mark.parametrize("count", [5, 12])
def test_a_few_rows_with_few_heavy_cells(count, light):
    seen = np.ones(RATINGS.shape, bool)
    seen[:40] = few_cells(seen[:40].shape, count)
    weights = np.where(seen, np.random.default_rng(1).uniform(0.5, 1, seen.shape), light)
    fit = factorize(RATINGS, 10, cell_weights=weights, tol=1e-4)
    model = model_of(fit)[:40]
    by_columns = error(RATINGS.mean(axis=0), RATINGS[:40], ~seen[:40])
    assert error(model, RATINGS[:40], ~seen[:40]) < 1.05 * by_columns
    if light < 1e-3:
        assert_array_equal(fit.thin[0], np.arange(40))
        assert_allclose(fit.reconstruct(fit.transform(RATINGS[:40], cell_weights=weights[:40])), model, 0.05)


UNEVEN = {
    "uniform": lambda u: u,
    "two decades": lambda u: 100**u,
    "light rows": lambda u: np.where(u[:, :1] < 0.8, 1e-9, 1),
    "rows times columns": lambda u: 1e6 ** u[:, :1] * 1e3 ** u[:1],
    "pinned cells": lambda u: np.where(u < 0.005, 1e9, 1),
}


@pytest.mark.parametrize("kind", UNEVEN)
def test_ordinary_uneven_weights_get_the_plain_fit(kind):
    weights = UNEVEN[kind](np.random.default_rng(3).random(COUNTS.shape))
    fit = factorize(COUNTS, 3, cell_weights=weights, max_iter=2, tol=0)
    assert not (fit.shrinkage or fit.thin)


@pytest.mark.parametrize("spread", [lambda u: 1e4**u, lambda u: u**-2])
def test_widely_spread_inverse_variances_get_the_plain_fit(spread):
    weights = spread(np.random.default_rng(3).random(MEANS.shape))
    data = np.maximum(np.random.default_rng(0).normal(MEANS, weights**-0.5), 0)
    assert factorize(data, 3, cell_weights=weights, max_iter=2, tol=0).shrinkage == 0


def test_relative_errors_get_the_plain_fit():
    rng = np.random.default_rng(1)
    data = rng.gamma(0.3, 1, (60, 3)) @ rng.gamma(0.3, 1, (3, 40)) * rng.gamma(100, 0.01, (60, 40))
    fit = factorize(data, 3, cell_weights=data**-2, max_iter=50, tol=0)
    assert not (fit.shrinkage or fit.thin)


def test_species_of_very_different_amounts_with_their_uncertainties():
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(0, 1, (100, 5)) @ rng.lognormal(0, 1.5, (5, 20)) * 10 ** rng.uniform(-2, 2, 20)
    limits = 0.03 * np.median(amounts, axis=0)
    data = np.maximum(rng.normal(amounts, 0.1 * amounts + limits), 0)
    options = {"cell_weights": (0.1 * data + limits) ** -2.0}
    fit, plain = (factorize(data, 5, shrinkage=each, tol=1e-3, **options) for each in ("auto", 0))
    assert_array_equal(fit.factors[0], plain.factors[0])
    assert_array_equal(fit.transform(data, **options), plain.transform(data, **options))


def test_pinned_cells_in_most_slices_are_kept():
    weights = np.where(seen_cells((200, 100), 0.005), 1e9, 1)
    options = {"cell_weights": weights, "max_iter": 20, "tol": 0}
    fit, plain = (factorize(RATINGS[:200, :100], 8, shrinkage=each, **options) for each in ("auto", 0))
    assert not fit.thin and fit.loss == plain.loss
    assert_array_equal(*(each.transform(RATINGS[:200, :100], cell_weights=weights) for each in (fit, plain)))


@pytest.mark.parametrize("count", [3, 9, 12, 30])
def test_new_samples(count):
    fit, new = factorize(RATINGS[:300], 10, tol=1e-3), RATINGS[300:]
    seen = few_cells(new.shape, count)
    found = fit.transform(new, cell_weights=np.where(seen, 1, 1e-9))
    assert_allclose(found, fit.transform(new, mask=seen), rtol=1e-3)
    for light in 1e-4, 1e-3, 2e-3, 1e-2:
        model = fit.reconstruct(fit.transform(new, cell_weights=np.where(seen, 1, light)))
        assert error(model, new, ~seen) < error(RATINGS.mean(axis=0), new, ~seen)


def test_new_samples_after_a_fit_with_shrinkage():
    fit, weights = factorize(HOLED, 3), np.where(SEEN, 1, 1e-9)
    assert_allclose(fit.transform(COUNTS, cell_weights=weights), fit.transform(HOLED), rtol=1e-3)


@pytest.mark.parametrize("light", [1e-9, 1e-3])
def test_select_rank(light):
    scan = select_rank(COUNTS, [1, 5], cell_weights=np.where(SEEN, 1, light), n_init=1)
    assert scan.table["held_out_loss"][1] < 1.2 * scan.table["held_out_loss"][0]
