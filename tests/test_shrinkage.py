"""Where most cells are missing, the default fit predicts them well, and elsewhere it is the plain fit."""

import copy

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import nnfactor
import reference
from benchmarks.holes import ratings
from nnfactor import factorize, select_rank
from nnfactor.solve.shrinkage import Prior
from reference import DIVERGENCES, low_rank, model_of, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*the shrinkage switched them off")

COMMON = ["frobenius", "kl", "is"]


def seen_cells(shape, share, seed=1):
    return np.random.default_rng(seed).random(shape) < share


def stored(data, seen):
    return scipy.sparse.coo_array((data[seen], np.nonzero(seen)), data.shape)


def error(model, data, cells):
    return np.sqrt(np.mean((model - data)[cells] ** 2))


MEANS = 4 * low_rank((60, 40), 3)
COUNTS = np.random.default_rng(0).poisson(MEANS).astype(float)
SEEN = seen_cells(COUNTS.shape, 0.2)
HOLED = np.where(SEEN, COUNTS, np.nan)
RATINGS = ratings(np.random.default_rng(0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_counts_with_most_cells_missing(name, seed):
    seen = seen_cells(COUNTS.shape, 0.2, seed)
    model = model_of(factorize(COUNTS, 3, divergence=name, mask=seen))
    assert model.max() < 1.5 * COUNTS.max()
    assert error(model, COUNTS, ~seen) < error(COUNTS[seen].mean(), COUNTS, ~seen)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_every_divergence_beats_the_mean(name):
    data = MEANS * np.random.default_rng(0).gamma(25, 1 / 25, MEANS.shape)
    model = model_of(factorize(data, 3, divergence=DIVERGENCES[name], mask=SEEN))
    assert error(model, MEANS, ~SEEN) < 0.6 * error(data[SEEN].mean(), MEANS, ~SEEN)


@pytest.mark.parametrize("long_tailed", [False, True])
def test_ratings(long_tailed):
    habits = np.random.default_rng(0).lognormal(0, 1.1, (len(RATINGS), 1)) if long_tailed else 1
    seen = seen_cells(RATINGS.shape, 0.05 * habits)
    seen[:, 0] = True
    model, rank_one = (
        model_of(factorize(stored(RATINGS, seen), rank, mask="stored", shrinkage=shrinkage))
        for rank, shrinkage in ((10, "auto"), (1, 0))
    )
    assert model.min() > 0 and model.max() < 8
    assert error(model, RATINGS, ~seen) < (0.95 if long_tailed else 1.01) * error(rank_one, RATINGS, ~seen)


def test_noise_is_predicted_by_its_mean():
    data, seen = np.random.default_rng(0).integers(1, 6, (200, 150)), seen_cells((200, 150), 0.08)
    model = model_of(factorize(data, 10, mask=seen))
    assert error(model, data, ~seen) < 1.05 * data.std()


@pytest.mark.parametrize(("shape", "share"), [((100, 80), 0.2), ((60, 40), 0.3), ((15, 12, 10), 0.2)])
@pytest.mark.parametrize("name", COMMON)
def test_exact_data_are_still_completed(name, shape, share):
    data, seen = low_rank(shape, 3), seen_cells(shape, share)
    fit = factorize(data, 3, divergence=name, mask=seen)
    assert relative_error(model_of(fit)[~seen], data[~seen]) < 0.01


def test_exact_data_of_very_uneven_sizes_under_is():
    rng, seen = np.random.default_rng(0), seen_cells((60, 40), 0.25)
    data = rng.lognormal(0, 1.5, (60, 2)) @ rng.lognormal(0, 1.5, (2, 40))
    assert relative_error(model_of(factorize(data, 2, divergence="is", mask=seen)), data) < 0.01


def test_a_few_rows_with_fewer_cells_than_the_rank():
    seen = seen_cells(RATINGS.shape, 0.9)
    seen[:40] = np.random.default_rng(0).random((40, RATINGS.shape[1])).argsort(axis=1) < 5
    model = model_of(factorize(RATINGS, 10, mask=seen))[:40]
    assert error(model, RATINGS[:40], ~seen[:40]) < error(RATINGS.mean(axis=0), RATINGS[:40], ~seen[:40])


def test_faces(data_dir):
    faces = np.load(data_dir / "orl.npz")["images"][::2, ::4, ::4]
    seen = seen_cells(faces.shape, 0.05)
    model, rank_one = (model_of(factorize(faces, rank, mask=seen)) for rank in (20, 1))
    assert error(model, faces, ~seen) < 0.95 * error(rank_one, faces, ~seen)


@pytest.mark.parametrize("share", [0.1, 0.2])
def test_faces_at_a_high_rank_with_few_cells_missing(data_dir, share):
    faces = np.load(data_dir / "orl.npz")["images"][:100, ::4, ::4].reshape(100, -1).astype(np.float32)
    seen = ~seen_cells(faces.shape, share, seed=0)
    model, plain = (model_of(factorize(faces, 40, mask=seen, shrinkage=each)) for each in ("auto", 0))
    assert model.max() < 2 * 255 < plain.max()
    assert error(model, faces, ~seen) < 0.75 * error(faces.mean(axis=0), faces, ~seen)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_the_search_leaves_well_determined_data_alone(noise):
    data, seen = low_rank((100, 80), 3, noise=noise), seen_cells((100, 80), 0.3)
    assert factorize(data, 3, mask=seen).shrinkage == 0


@pytest.mark.parametrize("share", [0.9, 0.98])
def test_small_data_with_some_holes_need_no_search(share, monkeypatch):
    monkeypatch.delattr("nnfactor.fit.tuning._search")
    fit = factorize(low_rank((20, 10), 3, noise=0.1), 3, mask=seen_cells((20, 10), share))
    assert not (fit.shrinkage or fit.thin)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("shape", [(60, 40), (15, 12, 10)])
def test_dense_and_stored_cells_get_the_same_strength(shape, seed):
    data, seen = np.random.default_rng(seed).poisson(4 * low_rank(shape, 3)), seen_cells(shape, 0.2, seed)
    dense = factorize(data, 3, mask=seen, max_iter=1, tol=0)
    assert dense.shrinkage == factorize(stored(data, seen), 3, mask="stored", max_iter=1, tol=0).shrinkage > 0


@pytest.mark.parametrize("share", [0.7, 0.9])
@pytest.mark.parametrize("name", COMMON)
def test_well_observed_data_get_the_plain_fit(name, share):
    options = {"divergence": name, "mask": seen_cells(COUNTS.shape, share), "max_iter": 20, "tol": 0}
    fit, plain = factorize(COUNTS, 3, **options), factorize(COUNTS, 3, shrinkage=0, **options)
    assert fit.shrinkage == 0 and fit.objective == fit.loss and "shrinkage" not in repr(fit)
    assert_array_equal(fit.history, plain.history)


@pytest.mark.parametrize("options", [{"shrinkage": 0}, {"solver": "mu"}, {"scale": "raw"}])
def test_the_plain_fit_can_be_asked_for(options):
    fit = factorize(HOLED, 3, max_iter=300, tol=0, **options)
    assert fit.shrinkage == 0 and fit.objective == fit.loss < 0.8 * factorize(HOLED, 3).loss
    basis, seen = fit.factors[1], SEEN[0]
    least = scipy.optimize.nnls(basis[seen], COUNTS[0, seen])[1]
    assert np.linalg.norm((basis @ fit.transform(HOLED[:1])[0] - COUNTS[0])[seen]) == pytest.approx(least)


@pytest.mark.parametrize("name", COMMON)
def test_the_objective_is_the_documented_one_and_falls(name):
    fits = []
    options = {
        "shrinkage": 3,
        "max_iter": 30,
        "tol": 0,
        "callback": lambda sweep: fits.append(sweep.result()),
    }
    factorize(HOLED + 1, 3, divergence=name, **options)
    problem = reference.problem_of(fits[-1], HOLED + 1, None, None)
    values = [problem.objective(reference.factors_of(fit)) for fit in fits]
    assert_allclose(fits[-1].history, values, rtol=1e-6)
    assert (np.diff(values) < 0).all()


@pytest.mark.parametrize("power", [1e-9, 0.3, 2])
def test_the_priors_terms_are_its_gradient(power):
    terms, (point, way) = Prior(power).terms, np.random.default_rng(0).random((2, 7, 3))
    slope = (terms(point + 1e-7 * way).value - terms(point - 1e-7 * way).value) / 2e-7
    assert np.sum((terms(point).denominator - terms(point).numerator) * way) == pytest.approx(slope)


def test_units_and_the_way_of_marking_holes_never_matter():
    wanted = factorize(HOLED, 3, divergence="kl")
    for unit, data, options in (
        (2.0**-80, HOLED, {}),
        (2.0**80, COUNTS, {"mask": SEEN}),
        (1, COUNTS, {"cell_weights": 2.0**-30 * SEEN}),
    ):
        fit = factorize(unit * data, 3, divergence="kl", **options)
        assert fit.shrinkage == wanted.shrinkage
        assert_allclose(model_of(fit) / unit, model_of(wanted), rtol=1e-5)


def test_a_component_that_it_switches_off_is_no_fault_of_the_start():
    with pytest.warns(UserWarning, match=r"\[2\] are dead: the shrinkage switched them off"):
        fit = factorize(HOLED, 3, divergence="kl", shrinkage=8)
    others = factorize(HOLED, 3, divergence="kl", shrinkage=fit.shrinkage, init="random", n_init=8)
    assert "another start" not in repr(fit) and fit.objective < 1.001 * others.objective


@pytest.mark.parametrize("data", [HOLED, COUNTS])
def test_the_prior_follows_factors_edited_in_place(data):
    fit, new = factorize(data, 3), np.where(np.arange(40) < 4, COUNTS[:5], np.nan)
    edited = copy.deepcopy(fit)
    before = fit.transform(new)
    for each in fit, edited:
        each.factors[0][:, 0] *= 5
    assert_array_equal(fit.transform(new), edited.transform(new))
    assert not np.allclose(fit.transform(new), before, rtol=0.01)


def test_samples_that_need_no_prior_do_not_pay_for_it(monkeypatch):
    fit = factorize(COUNTS, 3)
    monkeypatch.setattr("nnfactor.result.transform.unit_prior", lambda *_: pytest.fail("it was built"))
    fit.transform(COUNTS[:1])
    fit.transform(np.where(SEEN, np.nan, COUNTS))


def test_a_strength_may_be_given_for_complete_data():
    fit, plain = factorize(RATINGS, 3, shrinkage=2), factorize(RATINGS, 3)
    assert fit.converged and plain.loss < fit.loss < 1.1 * plain.loss


def test_it_is_shown_saved_and_can_be_repeated(tmp_path):
    fit = factorize(HOLED, 3)
    assert f"shrinkage={fit.shrinkage:g}" in repr(fit) and fit.objective > fit.loss
    fit.save(tmp_path / "fit.npz")
    assert repr(nnfactor.load(tmp_path / "fit.npz")) == repr(fit)
    assert_array_equal(factorize(HOLED, 3, shrinkage=fit.shrinkage).history, fit.history)


def test_a_checkpoint_keeps_the_strength(tmp_path, monkeypatch):
    options = {"max_iter": 20, "tol": 0, "checkpoint": tmp_path / "state"}
    wanted = factorize(HOLED, 3, max_iter=20, tol=0)
    factorize(HOLED, 3, callback=lambda sweep: sweep.n_iter == 7, **options)
    monkeypatch.delattr("nnfactor.fit.tuning._search")
    resumed = factorize(HOLED, 3, **options)
    assert resumed.shrinkage == wanted.shrinkage > 0
    assert_array_equal(resumed.history, wanted.history)
    with pytest.raises(ValueError, match="another shrinkage"):
        factorize(HOLED, 3, shrinkage=0, **options)


def test_select_rank_with_most_cells_missing():
    data = low_rank((100, 80), 3, noise=0.01)
    scan = select_rank(data, range(1, 6), mask=seen_cells(data.shape, 0.25), n_init=1)
    assert scan.rank == 3 and relative_error(model_of(scan.best), data) < 0.02
    assert scan.table["held_out_loss"].argmax() == 0


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_transform_gives_the_training_samples_their_own_coefficients(name):
    fit = factorize(HOLED, 3, divergence=name, shrinkage=3, tol=1e-6)
    own = fit.factors[0] * fit.weights
    for data, mask in (HOLED, None), (stored(COUNTS, SEEN), "stored"):
        assert_allclose(fit.transform(data, mask=mask), own, atol=0.01 * own.max())


@pytest.mark.parametrize("count", [1, 5, 10, 20])
@pytest.mark.parametrize("name", COMMON)
def test_new_samples_with_few_cells(name, count):
    fit, new = factorize(RATINGS[:300], 10, divergence=name, tol=1e-3), RATINGS[300:]
    seen = np.random.default_rng(0).random(new.shape).argsort(axis=1) < count
    filled = fit.impute(new, mask=seen)
    by_columns = error(RATINGS.mean(axis=0), new, ~seen)
    assert filled.max() < 8 and error(filled, new, ~seen) < (1.05 if count == 1 else 1) * by_columns
    assert_allclose(fit.impute(new[:1], mask=seen[:1]), filled[:1])


def test_the_prior_on_new_samples_survives_units_weights_and_saving(tmp_path):
    wanted = factorize(HOLED, 3).transform(HOLED[:9])
    factorize(2.0**60 * HOLED, 3, cell_weights=np.full((1, 1), 2.0**-20)).save(tmp_path / "fit.npz")
    fit = nnfactor.load(tmp_path / "fit.npz")
    for weights in None, 1e6 ** np.linspace(-1, 1, 9)[:, None]:
        assert_allclose(fit.transform(2.0**60 * HOLED[:9], cell_weights=weights) / 2**60, wanted, rtol=1e-3)


@pytest.mark.parametrize("shrinkage", ["auto", 8])
@pytest.mark.parametrize("name", COMMON)
def test_complete_new_samples_of_any_size_are_not_biased(name, shrinkage):
    data = np.where(np.arange(40) < np.r_[3, [40] * 59][:, None], COUNTS + 1, np.nan)
    fit = factorize(data, 3, divergence=name, shrinkage=shrinkage, tol=1e-3)
    wanted = np.array([[1e-3], [1], [1e3]]) * (fit.factors[0] * fit.weights)[1]
    new = fit.reconstruct(wanted)
    assert_allclose(fit.reconstruct(fit.transform(new)), new, rtol=1e-4)
    new[:, 0] = np.nan
    assert_allclose(fit.reconstruct(fit.transform(new)), fit.reconstruct(wanted), rtol=1e-4)
    assert fit.reconstruct(fit.transform(np.zeros((1, 40)))).mean() <= (fit.zero_floor or 0) * 1.1


def test_the_estimator():
    from nnfactor.estimators import NTF

    estimator = NTF(3, divergence="kl")
    model = estimator.inverse_transform(estimator.fit_transform(HOLED))
    assert error(model, COUNTS, ~SEEN) < error(COUNTS[SEEN].mean(), COUNTS, ~SEEN)
    assert NTF(3, shrinkage=0, max_iter=5, tol=0).fit(HOLED).factorization_.shrinkage == 0


@pytest.mark.parametrize("value", [-1, np.nan, np.inf, True, None, "none", [1]])
def test_a_bad_strength_is_refused(value):
    with pytest.raises(ValueError, match="shrinkage must be"):
        factorize(HOLED, 3, shrinkage=value)


def test_the_raw_objective_takes_none():
    with pytest.raises(ValueError, match='leave out scale="raw"'):
        factorize(HOLED, 3, shrinkage=1, scale="raw")
