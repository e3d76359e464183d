"""`select_rank`: held-out losses, and the other columns of its table."""

import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import nnfactor
from nnfactor.data.factor import Factor
from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.fit.factorize import ConvergenceWarning
from nnfactor.fit.held_out import Split, mean_and_error
from nnfactor.fit.stability import cophenetic_correlation
from nnfactor.selection.consistency import core_consistency

pytestmark = pytest.mark.filterwarnings("ignore::nnfactor.ConvergenceWarning")

QUICK = {"n_init": 2, "n_splits": 1, "max_iter": 150}
LOSSES = {
    "frobenius": lambda x, y: (x - y) ** 2 / 2,
    "kl": scipy.special.kl_div,
    "is": lambda x, y: x / y - np.log(x / y) - 1,
}


def low_rank(shape, noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    parts = [rng.random((3, size)) for size in shape]
    exact = sum(math.prod(np.ix_(*(part[k] for part in parts))) for k in range(3))
    return exact * (1 + noise * rng.standard_normal(shape))


def counts(shape, mean, seed=0):
    rng = np.random.default_rng(seed)
    rates = rng.gamma(0.5, size=(shape[0], 3)) @ rng.gamma(0.5, size=(3, shape[1]))
    return scipy.sparse.csr_array(rng.poisson(rates * mean / rates.mean()).astype(float))


def prepared(data, divergence="frobenius", **options):
    given_, divergence = Input(data, **options), nnfactor.divergence(divergence).simplified()
    return given_, Data(given_.storage(divergence, 3), divergence, given_.dtype)


def split_of(data, divergence="frobenius", seed=0, **options):
    return Split(*prepared(data, divergence, **options), 3, 0.2, np.random.default_rng(seed))


def loss_of(data, fit):
    """The loss of prepared data at a fit's model."""
    first, *others = fit.factors
    arrays = [first * fit.weights / data.scale.unit, *others]
    return data.loss([Factor(np.ascontiguousarray(array.T)) for array in arrays]) * data.loss_unit


@pytest.mark.parametrize("shape", [(20, 10), (10, 9, 8)])
def test_rank_three_is_found_and_every_score_is_finite(shape):
    scan = nnfactor.select_rank(low_rank(shape), range(1, 9), n_init=2, max_iter=200)
    names = ["rank", "held_out_loss", "held_out_error", "training_loss", "converged", "stability"]
    assert list(scan.table) == [*names, "cophenetic"] + ["core_consistency"] * (len(shape) > 2)
    assert all(column.shape == (8,) and np.isfinite(column).all() for column in scan.table.values())
    assert scan.rank == scan.best.rank == 3
    assert (np.diff(scan.table["training_loss"][:4]) < 0).all()
    assert [line.split()[0] for line in repr(scan).splitlines() if line.endswith("<")] == ["3"]


HOLES = np.random.default_rng(1).random((40, 30)) < 0.1
G = low_rank((40, 30))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (G, {"divergence": "kl", "max_iter": 1000}),
        (G, {"divergence": "is", "max_iter": 1000}),
        (G * 1e-30, {}),
        (G * 1e30, {}),
        (low_rank((40, 30), noise=0), {"max_iter": 1000}),
        (np.where(HOLES, np.nan, G), {}),
        (np.ma.array(np.where(HOLES, 1e6, G), mask=HOLES), {}),
        (np.where(HOLES, 1e6, G), {"mask": ~HOLES}),
        (np.where(HOLES, 20, G), {"cell_weights": np.where(HOLES, 1e-9, 2)}),
        (scipy.sparse.csr_array(G * ~HOLES), {"mask": "stored"}),
        (scipy.sparse.csr_array(np.where(HOLES, 1e6, G)), {"mask": ~HOLES}),
        (scipy.sparse.csr_array(G), {"divergence": "is", "max_iter": 1000}),
        (scipy.sparse.coo_array(low_rank((10, 9, 8))), {}),
        (counts((300, 200), 0.3), {"divergence": "kl"}),
        (counts((300, 200), 0.5), {}),
        (G, {"penalty": "fisher", "labels": np.arange(30) % 2, "sample_mode": -1}),
    ],
)
def test_any_kind_of_fit(data, options):
    assert nnfactor.select_rank(data, [2, 3, 4], **QUICK | options).rank == 3


def test_best_is_the_fit_to_all_cells_with_its_names():
    frame = pytest.importorskip("pandas").DataFrame(G).add_prefix("gene")
    scan = nnfactor.select_rank(frame, [3, 2, 3], **QUICK)
    assert scan.best.loss == nnfactor.factorize(frame, 3, n_init=2, max_iter=150).loss
    assert list(scan.best.axes[1].labels) == list(frame.columns)
    assert type(frame)(scan.table)["rank"].tolist() == [2, 3]
    assert "largest rank tried" in repr(scan)


def test_reproducible_whatever_the_threads_and_the_other_ranks():
    def last_row(ranks, **options):
        return [column[-1] for column in nnfactor.select_rank(G, ranks, **QUICK, **options).table.values()]

    assert last_row([2], n_threads=1) == last_row([1, 2], n_threads=2) != last_row([2], random_state=1)


def test_a_memory_map_and_a_dask_array_give_the_same_table(tmp_path):
    dask = pytest.importorskip("dask.array")
    np.save(tmp_path / "G.npy", G)
    options = {"n_init": 1, "n_splits": 1, "max_iter": 5, "tol": 0, "mask": ~HOLES}
    expected = nnfactor.select_rank(G, [2], **options).table
    for data in (np.load(tmp_path / "G.npy", mmap_mode="r"), dask.from_array(G, (25, 20))):
        table = nnfactor.select_rank(data, [2], **options).table
        np.testing.assert_allclose(list(table.values()), list(expected.values()), rtol=1e-8)


@pytest.mark.parametrize("divergence", LOSSES)
def test_training_and_held_out_cells_share_out_the_observed_ones(divergence):
    weights = np.random.default_rng(2).random(G.shape)
    split = split_of(np.where(HOLES, np.nan, G), divergence, cell_weights=weights)
    fit, held = nnfactor.factorize(G, 2), np.zeros(G.shape, bool)
    held[split.strata[0].coordinates] = True
    cells = LOSSES[divergence](G, fit.reconstruct())
    mean, error = mean_and_error(split.losses(fit))
    assert held.mean() == pytest.approx(0.18, abs=0.03) and not (held & HOLES).any()
    assert loss_of(split.training, fit) == pytest.approx((cells * weights)[~held & ~HOLES].sum())
    assert mean == pytest.approx(np.average(cells[held], weights=weights[held]))
    assert error == pytest.approx(np.linalg.norm(((cells - mean) * weights)[held]) / weights[held].sum())


@pytest.mark.parametrize("divergence", ["frobenius", "kl"])
def test_sparse_splits_bias_neither_the_fit_nor_the_score(divergence):
    data = counts((200, 150), 0.1)
    fit = nnfactor.factorize(data, 1, divergence="kl")
    truth = LOSSES[divergence](data.toarray(), fit.reconstruct()).mean()
    splits = [split_of(data, divergence, seed) for seed in range(100)]
    means, errors = np.transpose([mean_and_error(split.losses(fit)) for split in splits])
    training = [loss_of(split.training, fit) / split.training.weighted_count for split in splits]
    assert means.mean() == pytest.approx(truth, abs=4 * means.std() / 10)
    assert np.mean(training) == pytest.approx(truth, rel=0.01)
    assert errors.mean() == pytest.approx(means.std(), rel=0.3)
    assert not data.toarray()[splits[0].strata[1].coordinates].any()


def test_a_sparse_fit_does_not_see_what_is_held_out():
    data = counts((60, 50), 0.5)
    split, fit = split_of(data, "kl"), nnfactor.factorize(data, 2, divergence="kl")
    data[split.strata[0].coordinates] = 1000
    assert loss_of(split_of(data, "kl").training, fit) == pytest.approx(loss_of(split.training, fit))


def test_huge_sparse_data_stay_sparse():
    rng, size = np.random.default_rng(0), 50_000
    data = scipy.sparse.coo_array((np.ones(size), rng.integers(size, size=(2, size))), (size, size))
    options = {"divergence": "kl", "n_init": 2, "max_iter": 2, "tol": 0}
    nnfactor.select_rank(counts((30, 20), 1), [2], **options)  # Compiling is slow while it is traced.
    tracemalloc.start()
    try:
        scan = nnfactor.select_rank(data, [2], **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6
    assert np.isfinite(list(scan.table.values())).all()


@given(st.lists(st.integers(3, 6), min_size=3, max_size=4), st.integers(1, 3), st.booleans(), st.booleans())
def test_core_consistency_against_least_squares(shape, rank, with_holes, sparse):
    rng = np.random.default_rng(0)
    data = rng.random(shape) * (rng.random(shape) < 0.8)
    data[(rng.random(shape) < 0.1) & with_holes] = np.nan
    factors, weights = [rng.random((size, rank)) ** 3 for size in shape], rng.random(rank)
    fit = replace(nnfactor.factorize(G, 1), weights=weights, factors=factors)
    lengths = [np.linalg.norm(factor, axis=0) for factor in factors]
    even = (weights * np.prod(lengths, axis=0)) ** (1 / len(shape))
    design = np.ones((1, 1))
    for factor, length in zip(factors, lengths, strict=True):
        design = np.kron(design, factor / length * even)
    diagonal = (np.ptp(np.indices((rank,) * len(shape)), axis=0) == 0).ravel()
    core = np.linalg.lstsq(design, np.where(np.isnan(data.ravel()), design @ diagonal, data.ravel()))[0]
    found = core_consistency(fit, prepared(scipy.sparse.coo_array(data) if sparse else data)[1])
    assert found == pytest.approx(100 * (1 - ((core - diagonal) ** 2).sum() / rank), rel=1e-6)


def test_cophenetic_correlation_by_hand():
    def correlation(*clusterings):
        fit = nnfactor.factorize(G, 2)
        fits = [
            replace(fit, weights=np.ones(2), factors=[np.eye(2)[c], np.ones((1, 2))]) for c in clusterings
        ]
        return cophenetic_correlation(fits, np.random.default_rng(0))

    assert correlation([0, 0, 1], [1, 1, 0]) == pytest.approx(1)
    # The pairs are apart in 1, 3 and 2 of 3 fits. The tree joins the first, and the others at their mean.
    expected = np.corrcoef([1, 3, 2], [1, 2.5, 2.5])[0, 1]
    assert correlation([0, 0, 1], [0, 0, 1], [0, 1, 1]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ranks": 5}, "ranks must list"),
        ({"ranks": []}, "ranks is empty"),
        ({"ranks": [0, 1]}, "each of ranks"),
        ({"ranks": [2.5]}, "each of ranks"),
        ({"held_out": 10}, "held_out"),
        ({"n_splits": 0}, "n_splits"),
        ({"n_init": 0}, "n_init"),
        ({"checkpoint": "file"}, "takes no 'checkpoint'"),
        ({"init": [G[:, :2], G[:2].T]}, "init must be a name"),
        ({"data": G - G.mean()}, "negative"),
        ({"data": [[1.0]]}, "too few"),
    ],
)
def test_bad_requests(change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nnfactor.select_rank(**{"data": G, "ranks": [2]} | change)


def test_words_unseen_in_training_do_not_force_rank_one(data_dir):
    documents = scipy.sparse.load_npz(data_dir / "classic_counts.npz")
    assert nnfactor.select_rank(documents, [1, 4], divergence="kl", n_init=1, max_iter=25).rank == 4


def test_fits_cut_short_are_reported_if_they_may_decide_the_rank():
    data = low_rank((40, 30), noise=0.01)
    with pytest.warns(ConvergenceWarning) as caught:
        scan = nnfactor.select_rank(data, range(2, 7), n_init=1, max_iter=9)
    assert "the scan's fits of ranks [2, 3" in str(caught[0].message)
    assert not scan.table["converged"].any()


@pytest.mark.filterwarnings("error:the scan's fits")
@pytest.mark.parametrize("options", [{"max_iter": 300}, {"max_iter": 300, "tol": 0}])
def test_fits_cut_short_while_overfitting_or_on_request_are_only_listed(options):
    scan = nnfactor.select_rank(low_rank((40, 30), noise=0.01), [2, 3, 8], n_init=1, **options)
    assert scan.rank == 3 and scan.table["converged"][-1] < 1
