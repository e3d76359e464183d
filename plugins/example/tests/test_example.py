"""Each plugin keeps the contract, is found by name and does its job."""

import numpy as np
import pytest
import scipy.sparse

import nnfactor
from nnfactor.testing import check_plugin
from nnfactor_example import Laplacian, Triangular

RING = np.roll(np.eye(12), 1, axis=1)


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("plugin", [Triangular(), Triangular(0.1), Laplacian(), Laplacian(RING)])
def test_contract(plugin):
    check_plugin(plugin, size=12)


def test_the_entry_point_registers_both():
    assert nnfactor.divergence("triangular", c=2) == Triangular(2)
    assert nnfactor.penalty("laplacian") == Laplacian()


def test_triangular_shrugs_off_outliers():
    rng = np.random.default_rng(0)
    clean = rng.exponential(size=(200, 3)) @ rng.exponential(size=(3, 150))
    spoiled = clean + 20 * clean.mean() * (rng.random(clean.shape) < 0.02)
    errors = {
        name: error(nnfactor.factorize(spoiled, 3, divergence=name).reconstruct(), clean)
        for name in ("triangular", "kl", "frobenius")
    }
    assert errors["triangular"] < 0.15
    assert min(errors["kl"], errors["frobenius"]) > 0.45


def test_triangular_fits_sparse_data_as_it_does_dense():
    counts = np.random.default_rng(0).poisson(0.3, (30, 20)).astype(float)
    dense, sparse = (
        nnfactor.factorize(data, 3, divergence="triangular", solver="mu", max_iter=20, tol=0)
        for data in (counts, scipy.sparse.csr_array(counts))
    )
    np.testing.assert_allclose(sparse.reconstruct(), dense.reconstruct(), atol=1e-8)


@pytest.fixture
def groups():
    """Noisy samples from four groups, and the graph that joins each group's members."""
    rng, group = np.random.default_rng(0), np.arange(80) % 4
    clean = (rng.random((4, 3)) @ rng.random((3, 15)))[group]
    return clean, clean * rng.gamma(10, 0.1, clean.shape), group[:, None] == group


def test_laplacian_lets_neighbours_share_their_evidence(groups):
    clean, noisy, graph = groups
    plain, joined = (nnfactor.factorize(noisy, 3, penalty=penalty) for penalty in (None, Laplacian(graph)))
    assert error(joined.reconstruct(), clean) < 0.7 * error(plain.reconstruct(), clean)


def test_laplacian_by_name_joins_the_nearest_samples(groups):
    _, noisy, _ = groups
    nearest = np.argsort(((noisy[:, None] - noisy) ** 2).sum(axis=2), axis=1)[:, 1:6]
    plain, joined = (nnfactor.factorize(noisy, 3, penalty=penalty) for penalty in (None, "laplacian"))
    before, after = (
        np.mean((fit.factors[0][nearest] - fit.factors[0][:, None]) ** 2) for fit in (plain, joined)
    )
    assert after < 0.5 * before
    assert joined.loss < 1.2 * plain.loss


@pytest.mark.parametrize(("graph", "cause"), [(RING, "mode 0 has 80 slices"), (-np.eye(80), "nonnegative")])
def test_laplacian_refuses_a_wrong_graph(groups, graph, cause):
    with pytest.raises(ValueError, match=cause):
        nnfactor.factorize(groups[1], 3, penalty=Laplacian(graph))
