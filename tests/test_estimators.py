"""NTF as scikit-learn's users meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from sklearn.base import clone
from sklearn.decomposition import NMF
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import nnfactor
from nnfactor.estimators import NTF
from nnfactor.evaluate import PerClassSplit
from nnfactor_plugins import L1, Beta, Fisher, Smooth, Toeplitz

pytestmark = pytest.mark.filterwarnings("ignore:components .* are dead", "ignore:the fit has not converged")
FEATURES = ("fit", "correlation", "orthogonal", "pinv")

_rng = np.random.default_rng(0)
LABELS = np.repeat(["c", "a", "b"], 8)
_loadings = np.repeat(np.eye(3), 8, axis=0) + 0.3 * _rng.random((24, 3))
EXACT = np.einsum("nk,ik,jk->nij", _loadings, _rng.random((6, 3)), _rng.random((5, 3)))
STACK = EXACT * _rng.uniform(0.8, 1.2, EXACT.shape)
MATRIX = STACK.reshape(24, 30)


@estimator_checks.parametrize_with_checks(
    [NTF(), NTF(2, features="orthogonal", divergence="kl", penalty="toeplitz", max_iter=30)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_scikit_learns_checks_of_names_and_output(check):
    getattr(estimator_checks, check)("NTF", NTF(2))


@pytest.mark.parametrize("features", FEATURES)
@pytest.mark.parametrize("X", [MATRIX, STACK])
def test_it_gives_what_factorize_gives(X, features):
    options = {"divergence": "kl", "penalty": "fisher", "max_iter": 20, "n_init": 2, "random_state": 3}
    model, fit = NTF(3, features=features, **options), nnfactor.factorize(X, 3, labels=LABELS, **options)
    np.testing.assert_array_equal(model.fit_transform(X, LABELS), fit.transform(X, features))
    assert (model.n_iter_, model.n_components_) == (fit.n_iter, 3)


@pytest.mark.parametrize("loss", ["frobenius", "kullback-leibler"])
def test_attributes_mean_what_they_do_in_nmf(loss):
    theirs = NMF(3, beta_loss=loss, solver="mu", tol=1e-7, max_iter=5000).fit(MATRIX)
    ours = NTF(3, divergence=loss, tol=1e-9).fit(MATRIX)
    assert ours.components_.shape == theirs.components_.shape
    assert ours.reconstruction_err_ == pytest.approx(theirs.reconstruction_err_, rel=1e-3)
    model = theirs.inverse_transform(theirs.transform(MATRIX))
    np.testing.assert_allclose(ours.transform(MATRIX) @ ours.components_, model, atol=0.01)


def test_a_stacks_components_have_the_shape_of_a_sample():
    model = NTF(3, tol=1e-9).fit(STACK)
    residual = STACK - np.tensordot(model.transform(STACK), model.components_, 1)
    assert model.components_.shape == (3, 6, 5)
    assert np.linalg.norm(residual) == pytest.approx(model.reconstruction_err_, rel=1e-5)
    with pytest.raises(ValueError, match=r"shape \(samples, 6, 5\)"):
        model.transform(STACK[:, :, :4])


@pytest.mark.parametrize("features", FEATURES[1:])
@pytest.mark.parametrize(("X", "rank"), [(MATRIX, 3), (STACK, 3), (MATRIX[:, :3], 5)])
def test_inverse_transform_projects_on_the_basis(X, rank, features):
    model = NTF(rank, features=features).fit(X)
    Z = model.components_.reshape(rank, -1)
    projected = (X.reshape(24, -1) @ np.linalg.pinv(Z) @ Z).reshape(X.shape)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), projected, atol=1e-8)
    with pytest.raises(ValueError, match=f"2 columns, but the fit has {rank}"):
        model.inverse_transform(np.ones((4, 2)))


def test_missing_cells_are_predicted():
    hidden = np.random.default_rng(1).random(EXACT.shape) < 0.1
    for X in (np.where(hidden, np.nan, EXACT), np.ma.array(np.where(hidden, 99, EXACT), mask=hidden)):
        model = NTF(3, tol=1e-8)
        np.testing.assert_allclose(model.inverse_transform(model.fit_transform(X)), EXACT, atol=1e-3)
    with pytest.raises(ValueError, match="NaN, which features='pinv' cannot take"):
        NTF(3, features="pinv").fit(np.where(hidden, np.nan, EXACT))


@pytest.mark.parametrize(
    ("X", "sparse"), [(MATRIX, scipy.sparse.csr_matrix), (STACK, scipy.sparse.coo_array)]
)
def test_sparse_input_gives_the_dense_result(X, sparse):
    X, model = np.where(X > 0.1, X, 0), NTF(3, init="random", max_iter=10, tol=0)
    np.testing.assert_allclose(model.fit_transform(sparse(X)), model.fit_transform(X), atol=1e-6)


def test_names_reach_the_output_and_the_factorization():
    table = pd.DataFrame(MATRIX, index=range(100, 124)).add_prefix("pixel")
    model = NTF(3).set_output(transform="pandas")
    found = model.fit_transform(table)
    assert list(found.columns) == ["ntf0", "ntf1", "ntf2"]
    assert found.index.equals(table.index)
    assert model.factorization_.frame(1).index.tolist() == table.columns.tolist()
    labelled = xr.DataArray(STACK, dims=("face", "y", "x"), coords={"x": list("abcde")})
    model = NTF(3).fit(labelled)
    np.testing.assert_allclose(model.transform(labelled[:, :, ::-1]), model.transform(STACK), atol=1e-8)


def test_it_takes_what_read_returns(tmp_path):
    np.save(tmp_path / "stack.npy", STACK)
    found = NTF(3).fit_transform(nnfactor.io.read(tmp_path / "stack.npy"))
    np.testing.assert_allclose(found, NTF(3).fit_transform(STACK))


def test_pickling_keeps_the_fit_and_its_plugins():
    model = NTF(3, divergence=Beta(2), penalty=[Toeplitz(0.2), "fisher"]).fit(STACK, LABELS)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.get_params() == model.get_params()
    np.testing.assert_array_equal(copy.transform(STACK), model.transform(STACK))
    with pytest.raises(NotFittedError):
        clone(model).components_  # noqa: B018


@pytest.mark.parametrize("penalty", ["toeplitz", Toeplitz(0.9)])
def test_grid_search_over_a_penalty_parameter(penalty):
    def pipeline(penalty):
        return make_pipeline(NTF(3, penalty=penalty, max_iter=20, tol=0), Ridge(1e-6))

    grid, y = {"ntf__penalty__rho": [0.0, 0.8], "ntf__penalty__strength": [3.0]}, _loadings[:, :2]
    search = GridSearchCV(pipeline(penalty), grid, cv=2, n_jobs=2, error_score="raise").fit(STACK, y)
    direct = [cross_val_score(pipeline(Toeplitz(rho, strength=3)), STACK, y, cv=2).mean() for rho in (0, 0.8)]
    np.testing.assert_allclose(search.cv_results_["mean_test_score"], direct, rtol=1e-6)
    assert direct[0] != pytest.approx(direct[1], rel=1e-4)
    assert search.estimator[0].penalty == penalty


def test_a_pipeline_passes_classes_to_a_supervised_penalty():
    pipeline = make_pipeline(NTF(3, penalty=Fisher(strength=100)), KNeighborsClassifier(1))
    assert cross_val_score(pipeline, STACK, LABELS, cv=PerClassSplit(4, 2)).mean() > 0.9
    pulled = pipeline.fit(STACK, LABELS)[0].factorization_.factors[0]
    free = NTF(3).fit(STACK, LABELS).factorization_.factors[0]
    assert pulled.reshape(3, 8, 3).std(axis=1).sum() < free.reshape(3, 8, 3).std(axis=1).sum() * 0.7


@pytest.mark.parametrize("y", [None, _loadings[:, 0], np.ones((24, 2), int), np.full(24, np.nan)])
def test_only_a_supervised_penalty_needs_classes(y):
    assert NTF(2, penalty="l1").fit(STACK, y).n_iter_ > 0
    with pytest.raises(ValueError, match="one class for each sample"):
        NTF(2, penalty="fisher").fit(STACK, y)


@pytest.mark.parametrize(
    ("before", "changes", "after"),
    [
        (Toeplitz(strength=2), {"penalty__rho": 0.1}, Toeplitz(0.1, strength=2)),
        (None, {"penalty__rho": 0.1, "penalty": "smooth"}, Smooth(0.1)),
        (["l1", "smooth"], {"penalty__1__rho": 0.1}, ["l1", Smooth(0.1)]),
        (["l1", "smooth"], {"penalty__0__rho": 0.1, "penalty__0": "toeplitz"}, [Toeplitz(0.1), "smooth"]),
        ({-1: ["l1"], 1: "l1"}, {"penalty__-1__0__strength": 2}, {-1: [L1(strength=2)], 1: "l1"}),
    ],
)
def test_nested_parameters(before, changes, after):
    original = repr(before)
    model = NTF(penalty=before).set_params(**changes)
    assert model.penalty == after
    assert repr(before) == original
    assert changes.keys() <= model.get_params().keys()
    assert clone(model).set_params(**model.get_params()).get_params().keys() == model.get_params().keys()


def test_parameters_of_plugins_given_by_name():
    assert NTF(penalty="toeplitz").get_params()["penalty__rho"] == Toeplitz().rho
    assert NTF(divergence="beta").set_params(divergence__beta=0.5).divergence == Beta(0.5)


@pytest.mark.parametrize(
    ("penalty", "changes", "message"),
    [
        (Toeplitz(), {"penalty__row": 1}, "'row'.*penalty__rho"),
        ("toeplitz", {"penalty__row": 1}, "'row'.*penalty__rho"),
        (None, {"penalty__rho": 1}, "'rho' for penalty=None"),
        (["toeplitz"], {"penalty__rho": 1}, "penalty__0__rho"),
        (Toeplitz(), {"penalty__rho": 2}, "from 0 to 1"),
        (None, {"init__rho": 1}, "only divergence and penalty"),
    ],
)
def test_bad_nested_parameters(penalty, changes, message):
    with pytest.raises(ValueError, match=message):
        NTF(penalty=penalty).set_params(**changes)


@pytest.mark.parametrize("bad", [{"n_components": 0}, {"features": "qr"}, {"penalty": "toplitz"}])
def test_bad_parameters_are_named_by_fit(bad):
    model = NTF(**bad)
    assert bad.items() <= model.get_params().items()
    with pytest.raises(ValueError, match=next(iter(bad))):
        model.fit(MATRIX)


def test_a_legacy_random_state():
    first, second = (NTF(3, init="random", random_state=np.random.RandomState(1)).fit(STACK) for _ in "ab")
    np.testing.assert_array_equal(first.components_, second.components_)


def test_a_subclass_keeps_its_own_transform_and_parameters():
    class Scaled(NTF):
        def __init__(self, n_components=None, gain=1.0):
            super().__init__(n_components)
            self.gain = gain

        def transform(self, X):
            return self.gain * super().transform(X)

    np.testing.assert_array_equal(Scaled(3, gain=2.0).fit_transform(STACK), 2 * NTF(3).fit_transform(STACK))
