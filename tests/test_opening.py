"""The opening of a large fit under Itakura-Saito: its turns on quarters of the cells."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import reference
from nnfactor import factorize
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.solve import opening
from nnfactor.solve.objective import Objective
from nnfactor.solve.recorded import RecordedSweeper
from reference import DIVERGENCES, model, model_of, random_factors

IS = {"divergence": "is", "init": "random", "tol": 0}


def power_spectra(shape=(520, 2100), rank=8):
    rng = np.random.default_rng(0)
    variances = rng.gamma(0.3, size=(shape[0], rank)) @ rng.gamma(0.3, size=(rank, shape[1]))
    return variances * rng.exponential(size=shape)


X = power_spectra()
SEEN = np.random.default_rng(1).random(X.shape) > 0.1


def without_opening(data, rank, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(opening.Opening, "applies", staticmethod(lambda _: False))
        return factorize(data, rank, **options)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("shape", [(4, 5), (61, 64), (65, 131), (17, 1090)])
def test_a_quarters_sums_are_four_times_those_of_every_fourth_slice(shape, masked, order, dtype):
    rng = np.random.default_rng(0)
    values, mask = np.array(rng.uniform(1, 9, shape), dtype, order=order), rng.random(shape) >= 0.2 * masked
    given, divergence = Input(values, mask if masked else None), DIVERGENCES["is"]
    data, factors = Data(given.storage(divergence, 3), divergence, given.dtype), random_factors(shape, 3)
    own = [Factor(np.ascontiguousarray(factor.T, data.dtype)) for factor in factors]
    cells, rounding = values / data.scale.unit, 1e3 * np.finfo(data.dtype).eps
    for first in range(4):
        for mode in (0, 1):
            weights = 4.0 * mask * np.expand_dims(np.arange(shape[1 - mode]) % 4 == first, mode)
            found = opening._Quarter(Objective(data, 3, [0, 0]), first).sums(own, mode, with_loss=True)
            wanted = reference.divergence_term(divergence, cells, factors, mode, weights)
            assert_allclose([found.numerator.T, found.denominator.T], wanted[:2], rounding)
            assert_allclose(found.loss, reference.loss(divergence, cells, model(factors), weights), rounding)


@pytest.mark.parametrize(
    "options", [{}, {"penalty": "frobenius"}, {"mask": SEEN}], ids=["plain", "penalty", "holes"]
)
def test_it_gains_more_than_as_many_passes_over_all_the_cells(options):
    # Four sweeps of eight turns each read as many cells as eight plain ones, and four passes check them.
    opened = factorize(X, 8, max_iter=6, **IS, **options)
    assert opened.objective < 0.98 * without_opening(X, 8, max_iter=14, **IS, **options).objective
    assert (np.diff(opened.history) < 0).all()
    assert opened.loss == pytest.approx(
        reference.loss(opened.divergence, X, model_of(opened), options.get("mask"))
    )


def test_it_leaves_a_converged_start_alone():
    done = factorize(X, 8, divergence="is")
    again, plain = (run(X, 8, divergence="is", init=done) for run in (factorize, without_opening))
    assert again.loss <= done.loss
    assert_array_equal(again.history, plain.history)


def test_layout_threads_and_recording_change_nothing(monkeypatch):
    first = factorize(X, 8, max_iter=6, n_threads=1, **IS)
    assert_allclose(factorize(np.asfortranarray(X), 8, max_iter=6, **IS).history, first.history, 1e-7)
    for recorded in (False, True):
        monkeypatch.setattr(RecordedSweeper, "applies", staticmethod(lambda _, wanted=recorded: wanted))
        assert_array_equal(factorize(X, 8, max_iter=6, **IS).factors[0], first.factors[0])


@pytest.mark.parametrize("holes", [False, True])
def test_every_storage_gives_the_same_fit(holes):
    options, values = (
        {"max_iter": 5, "penalty": "l1" if holes else None, **IS},
        np.where(SEEN | (not holes), X, np.nan),
    )
    wanted = factorize(values, 8, **options).history
    chunked = da.from_array(values, ((1, 2, 301, 216), (3, 1030, 1, 1066)))
    assert_allclose(factorize(chunked, 8, **options).history, wanted, 1e-7)
    listed = scipy.sparse.csr_array(np.nan_to_num(values))
    assert_allclose(factorize(listed, 8, mask="stored" if holes else None, **options).history, wanted, 1e-7)


@pytest.mark.parametrize("after", [1, 4])
def test_a_checkpoint_resumes_within_it(tmp_path, after):
    options = {"max_iter": 6, "checkpoint": tmp_path / "fit.checkpoint", **IS}
    assert factorize(X, 8, callback=lambda sweep: sweep.n_iter == after, **options).n_iter == after
    assert_array_equal(factorize(X, 8, **options).history, factorize(X, 8, max_iter=6, **IS).history)


def test_fixed_columns_stay():
    held = np.random.default_rng(1).random((len(X), 2))
    assert_array_equal(factorize(X, 8, fixed={0: held}, max_iter=5, **IS).factors[0][:, :2], held)


@pytest.mark.parametrize(
    "options",
    [{"solver": "mu"}, {"divergence": "kl"}, {"divergence": "reverse-is"}, {"penalty": "l1", "scale": "raw"}],
    ids=str,
)
def test_other_fits_have_none(options):
    options = IS | options | {"max_iter": 2}
    assert_array_equal(factorize(X, 8, **options).history, without_opening(X, 8, **options).history)
