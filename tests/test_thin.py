"""A few slices with very few cells get the shrinkage by themselves, and the fit stays the plain one."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import nnfactor
import reference
from nnfactor import factorize, select_rank
from reference import low_rank, model_of, relative_error


def with_thin_slice(data, mode, count=4):
    holed = data.copy()
    first = np.moveaxis(holed, mode, 0)[0]
    first[np.random.default_rng(0).permutation(first.size).reshape(first.shape) >= count] = np.nan
    return holed


FULL = low_rank((80, 60), 4, noise=0.2)
HOLED = with_thin_slice(FULL, 0)
SHORT = {"max_iter": 30, "tol": 0}


@pytest.mark.parametrize(("shape", "mode"), [((80, 60), 0), ((80, 60), 1), ((20, 15, 10), 1)])
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_only_the_thin_row_changes(name, shape, mode):
    data = with_thin_slice(low_rank(shape, 4, noise=0.2), mode)
    options = {"divergence": name, "sample_mode": mode, "tol": 1e-4}
    fit, plain = factorize(data, 4, **options), factorize(data, 4, shrinkage=0, **options)
    assert fit.shrinkage == 0 and {m: rows.tolist() for m, rows in fit.thin.items()} == {mode: [0]}
    assert_array_equal(fit.history, plain.history)
    ours, theirs = (np.moveaxis(model_of(each), mode, 0) for each in (fit, plain))
    assert_allclose(ours[1:], theirs[1:], rtol=1e-9)
    assert [np.sum(f[1:] == 0) for f in fit.factors] == [np.sum(f[1:] == 0) for f in plain.factors]
    assert_allclose([factor.sum(axis=0) for factor in fit.factors], 1)
    loss = reference.problem_of(fit, data).objective(reference.factors_of(fit))
    assert plain.loss < fit.loss == fit.objective == pytest.approx(loss)
    assert_allclose(fit.transform(data.take([0], mode))[0], fit.factors[mode][0] * fit.weights, rtol=0.05)


@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_exact_data_converge(name):
    full = low_rank((100, 60), 4, noise=0)
    fit = factorize(with_thin_slice(full, 0, 8), 4, divergence=name)
    assert fit.converged and fit.thin and relative_error(model_of(fit)[0], full[0]) < 0.01


@pytest.mark.parametrize("mode", [0, 1])
@pytest.mark.parametrize("kind", ["stored", "nan", "mapped", "dask", "float32", "tiny", "huge"])
def test_any_storage_and_units(kind, mode, tmp_path):
    data = holed = with_thin_slice(FULL, mode)
    seen, unit = ~np.isnan(holed), {"tiny": 1e-200, "huge": 1e200}.get(kind, 1)
    if kind == "stored":
        data = scipy.sparse.coo_array((FULL[seen], np.nonzero(seen)), FULL.shape)
    elif kind == "nan":
        data = scipy.sparse.csr_array(holed)
    elif kind == "mapped":
        np.save(tmp_path / "data.npy", holed)
        data = np.load(tmp_path / "data.npy", mmap_mode="r")
    elif kind == "dask":
        data = pytest.importorskip("dask.array").from_array(holed, (50, 35))
    else:
        data = holed.astype(np.float32) if kind == "float32" else holed * unit
    fit = factorize(data, 4, mask="stored" if kind == "stored" else None, **SHORT)
    wanted = model_of(factorize(holed, 4, **SHORT))
    assert fit.thin
    assert_allclose(model_of(fit) / unit, wanted, rtol=0.02 if kind == "float32" else 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"shrinkage": 0},
        {"solver": "mu"},
        {"scale": "raw"},
        {"penalty": {0: "l1"}},
        {"fixed": {0: FULL[:, :1]}},
    ],
)
def test_what_is_left_alone(options):
    fit, plain = (factorize(HOLED, 4, **SHORT | extra | options) for extra in ({}, {"shrinkage": 0}))
    assert not fit.thin
    assert_array_equal(fit.factors[0], plain.factors[0])


def test_other_modes_keep_their_penalties_and_fixed_columns():
    fixed = {1: FULL[:2].T}
    fit = factorize(HOLED, 4, fixed=fixed, penalty={1: "l1"}, **SHORT)
    assert fit.thin
    assert_array_equal(fit.factors[1][:, :2], fixed[1])
    problem = reference.problem_of(fit, HOLED, fixed=fixed)
    assert fit.objective == pytest.approx(problem.objective(reference.factors_of(fit)))


def test_a_row_without_cells_is_the_mean_of_the_shrunk_ones():
    with pytest.warns(UserWarning, match="every cell missing"):
        rows = factorize(np.vstack([HOLED, np.full(60, np.nan)]), 4, **SHORT).factors[0]
    assert_allclose(rows[-1], rows.mean(axis=0))


def test_it_is_shown_and_saved(tmp_path):
    fit = factorize(HOLED, 4, **SHORT)
    fit.save(tmp_path / "fit.npz")
    assert "mode 0 has 1 slices with few cells" in repr(fit) == repr(nnfactor.load(tmp_path / "fit.npz"))


def test_a_scan_does_not_solve_them_on_its_held_out_cells():
    data = FULL.copy()
    data[:10, 6:] = np.nan
    seen = ~np.isnan(data)
    cells = scipy.sparse.coo_array((data[seen], np.nonzero(seen)), data.shape)
    dense, sparse = (
        select_rank(each, [4], mask=mask, n_init=1, tol=1e-9)
        for each, mask in ((data, None), (cells, "stored"))
    )
    assert dense.best.thin
    assert_allclose(dense.table["held_out_loss"], sparse.table["held_out_loss"], rtol=1e-4)
