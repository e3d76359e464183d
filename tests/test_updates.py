"""solver="mu" takes the steps of the papers, and of scikit-learn and TensorLy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

import reference
from nnfactor import factorize
from nnfactor_plugins import (
    L1,
    Alpha,
    Beta,
    Bregman,
    Fisher,
    Frobenius,
    ReverseBeta,
    Smooth,
    Toeplitz,
    Zellner,
)
from reference import DIVERGENCES, Problem, low_rank, model, model_of, random_factors

SHAPES = [(9, 7), (9, 5, 4), (9, 3, 4, 2)]
LABELS = np.array([2, 0, 0, 1, 2, 0, 1, 3, 2])
PENALTIES = {
    "fisher": Fisher(strength=0.5),
    "frobenius": Frobenius(strength=0.5),
    "toeplitz": Toeplitz(0.4, strength=0.5),
    "second-kernel": Toeplitz(0.3, nu=1, strength=0.5),
    "zellner": Zellner(g=50, strength=0.5),
    "l1": L1(strength=0.5),
    "smooth": Smooth(0.8, strength=0.5),
}


def plain(data, start, sweeps, **options):
    return factorize(data, start[0].shape[1], init=start, solver="mu", max_iter=sweeps, tol=0, **options)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("name", DIVERGENCES)
def test_each_divergence_follows_its_update_rule(name, shape):
    data, start = 7 * low_rank(shape, 3, noise=0.3), random_factors(shape, 3)
    problem = Problem(data, DIVERGENCES[name])
    wanted = problem.iterate(start, 6)
    fit = plain(data, start, 6, divergence=DIVERGENCES[name])
    for found, factor in zip(fit.factors, wanted, strict=True):
        assert_allclose(found, factor, rtol=1e-9)
    assert fit.loss == fit.objective == pytest.approx(problem.loss(wanted), rel=1e-9)
    assert_allclose(fit.history, [problem.loss(problem.iterate(start, n)) for n in range(1, 7)], rtol=1e-9)


@pytest.mark.parametrize("name", DIVERGENCES)
def test_weights_and_missing_cells_multiply_the_terms(name):
    rng, shape = np.random.default_rng(0), (9, 5, 4)
    data = np.where(rng.random(shape) < 0.2, np.nan, low_rank(shape, 3, noise=0.3))
    weights, start = rng.uniform(0, 5, shape) * (rng.random(shape) < 0.9), random_factors(shape, 3)
    problem = Problem(data, DIVERGENCES[name], weights=weights)
    wanted = problem.iterate(start, 4)
    fit = plain(data, start, 4, divergence=DIVERGENCES[name], cell_weights=weights)
    assert_allclose(model_of(fit), model(wanted), rtol=1e-9)
    assert fit.loss == pytest.approx(problem.loss(wanted), rel=1e-9)


@pytest.mark.parametrize(
    ("general", "name"),
    [
        (Beta(2), "frobenius"),
        (Beta(1), "kl"),
        (Beta(0), "is"),
        (ReverseBeta(2), "frobenius"),
        (ReverseBeta(1), "reverse-kl"),
        (ReverseBeta(0), "reverse-is"),
        (Alpha(1), "kl"),
        (Alpha(0), "reverse-kl"),
        ("Kullback-Leibler", "kl"),
        ("ITAKURA-SAITO", "is"),
    ],
    ids=str,
)
def test_special_cases_equal_their_named_divergence(general, name):
    data, start = low_rank((9, 7), 3, noise=0.3), random_factors((9, 7), 3)
    wanted = Problem(data, DIVERGENCES[name]).iterate(start, 3)
    assert_allclose(model_of(plain(data, start, 3, divergence=general)), model(wanted), rtol=1e-9)


def test_bregman_with_the_entropy_generator_is_kl():
    entropy = (lambda x: x * math.log(x), lambda x: math.log(x) + 1.0, lambda x: 1.0 / x)
    data, start = low_rank((9, 7), 3, noise=0.3), random_factors((9, 7), 3)
    wanted = Problem(data, DIVERGENCES["kl"]).iterate(start, 5)
    assert_allclose(model_of(plain(data, start, 5, divergence=Bregman(*entropy))), model(wanted), rtol=1e-9)
    fit = factorize(data, 1, divergence=Bregman(*entropy, reverse=True), tol=1e-9)
    assert fit.loss == pytest.approx(reference.loss(DIVERGENCES["reverse-kl"], data, model_of(fit)), rel=1e-9)
    assert fit.loss == pytest.approx(factorize(data, 1, divergence="reverse-kl", tol=1e-9).loss, rel=1e-6)


@pytest.mark.parametrize("scale", ["raw", "auto"])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", ["frobenius", "kl", "is", "reverse-is", "reverse-kl", "beta=3"])
def test_each_penalty_follows_its_update_rule(name, penalty, scale):
    """Raw: the quadratic root or the power rule, with a carrier. Auto: the chain rule."""
    for shape in SHAPES[:2]:
        data, start = 3 * low_rank(shape, 3, noise=0.3), random_factors(shape, 3)
        mode = 0 if penalty == "fisher" else 1
        problem = Problem(data, DIVERGENCES[name], [(PENALTIES[penalty], [mode])], scale == "raw", LABELS)
        wanted = problem.iterate(start, 5)
        options = {"divergence": DIVERGENCES[name], "labels": LABELS, "scale": scale}
        fit = plain(data, start, 5, penalty={mode: PENALTIES[penalty]}, **options)
        assert_allclose(model_of(fit), model(wanted), rtol=1e-7)
        assert fit.objective == pytest.approx(problem.objective(wanted), rel=1e-7)
        assert fit.loss == pytest.approx(problem.loss(wanted), rel=1e-7)


@pytest.mark.parametrize("scale", ["raw", "auto"])
@pytest.mark.parametrize("name", ["frobenius", "kl", "alpha=0.5"])
def test_penalties_combine_and_choose_their_own_modes(name, scale):
    data, start = low_rank((9, 5, 4), 3, noise=0.3), random_factors((9, 5, 4), 3)
    every, basis = [0, 1, 2], [0, 1, 2] if scale == "raw" else [1, 2]
    modes = {"fisher": [0], "frobenius": every, "zellner": every, "l1": basis, "smooth": basis}
    placed = [(PENALTIES[penalty], modes[penalty]) for penalty in modes]
    problem = Problem(data, DIVERGENCES[name], placed, scale == "raw", LABELS)
    options = {"divergence": DIVERGENCES[name], "labels": LABELS, "scale": scale}
    fit = plain(data, start, 5, penalty=[penalty for penalty, _ in placed], **options)
    assert [list(modes) for _, modes in fit.penalties] == [modes for _, modes in placed]
    assert_allclose(model_of(fit), model(problem.iterate(start, 5)), rtol=1e-7)


@pytest.mark.parametrize("penalty", PENALTIES)
def test_the_references_chain_rule_is_the_gradient(penalty):
    data, (u, step) = low_rank((9, 7), 3), random_factors((9, 9), 3)
    term = reference.shape_term(PENALTIES[penalty], u, data, 0, LABELS)[1]
    up, down = (
        reference.shape_term(PENALTIES[penalty], u + h * step, data, 0, LABELS)[0] for h in (1e-6, -1e-6)
    )
    assert (up - down) / 2e-6 == pytest.approx(((term.den - term.num) * step).sum(), rel=1e-5)


@pytest.mark.parametrize("method", ["cnmf", "znmf", "tnmf"])
def test_corsetti_and_fokoue(method):
    x, (w, h) = low_rank((12, 8), 3, noise=0.3), random_factors((12, 8), 4)
    alpha, beta, g, rho = 0.3, 0.7, 75.0, 0.6
    kind, a_w, a_h = {
        "cnmf": (Frobenius, np.eye(12), np.eye(8)),
        "znmf": (lambda **k: Zellner(g=g, **k), x @ x.T / g, x.T @ x / g),
        "tnmf": (lambda **k: Toeplitz(rho, **k), *(toeplitz(rho ** np.arange(n)) for n in x.shape)),
    }[method]
    penalty = {0: kind(strength=alpha), 1: kind(strength=beta)}
    fit, h = plain(x, [w, h], 30, penalty=penalty, scale="raw", sample_mode=-1), h.T
    for _ in range(30):
        w = w * (x @ h.T) / (w @ h @ h.T + alpha * a_w @ w)
        h = h * (w.T @ x) / (w.T @ w @ h + beta * h @ a_h)
    assert_allclose(fit.factors[0], w, rtol=1e-9)
    assert_allclose(fit.factors[1] * fit.weights, h.T, rtol=1e-9)
    penalties = alpha * np.trace(w.T @ a_w @ w) + beta * np.trace(h @ a_h @ h.T)
    assert fit.objective == pytest.approx((((x - w @ h) ** 2).sum() + penalties) / 2, rel=1e-9)


@pytest.mark.filterwarnings("ignore:.*unbounded below")
@pytest.mark.parametrize("shape", [(7, 9), (5, 4, 9)], ids=["dnmf", "dntf"])
@pytest.mark.parametrize("name", ["kl", "reverse-is"])
def test_zafeiriou_ends_at_a_fixed_point_of_the_papers_own_step(name, shape):
    data, start, last = low_rank(shape, 2, noise=0.3), random_factors(shape, 2), len(shape) - 1
    labels, gamma, delta = np.arange(9) % 3, 0.02, 0.0005
    penalty = Fisher(strength=gamma, between=delta / gamma)
    options = {"divergence": name, "penalty": penalty, "labels": labels, "scale": "raw", "sample_mode": -1}
    problem = Problem(data, DIVERGENCES[name], [(penalty, [last])], True, labels, sample_mode=last)
    early = reference.factors_of(plain(data, start, 8, **options))
    for found, wanted in zip(early, problem.iterate(start, 8), strict=True):
        assert_allclose(found, wanted, rtol=1e-9)

    factors = reference.factors_of(factorize(data, 2, init=start, tol=1e-13, max_iter=5000, **options))
    for factor in factors[:-1]:
        assert_allclose(factor.sum(axis=0), 1)
    u, (num, den, _, _) = factors[-1], reference.divergence_term(DIVERGENCES[name], data, factors, last)
    others = np.equal.outer(labels, labels) @ u - u
    p = 2 * gamma - 2 * (gamma + delta) / 3
    t = 2 * (gamma + delta) * others / 3 - 2 * delta * u.mean(axis=0) - den
    assert_allclose((t + np.sqrt(t**2 + 4 * p * u * num)) / (2 * p), u, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("beta", [2, 1, 0, 0.5, 1.5, 3])
def test_same_iterates_as_scikit_learn(beta):
    decomposition = pytest.importorskip("sklearn.decomposition")
    data, start = low_rank((30, 20), 4, noise=0.3), random_factors((30, 20), 4)
    given = {"W": start[0].copy(), "H": start[1].T.copy(), "init": "custom"}
    w, h, _ = decomposition.non_negative_factorization(
        data, n_components=4, solver="mu", beta_loss=beta, max_iter=25, tol=0, **given
    )
    fit = plain(data, start, 25, divergence=Beta(beta))
    assert_allclose(fit.factors[0] * fit.weights, w, rtol=1e-8)
    assert_allclose(fit.factors[1], h.T, rtol=1e-8)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_same_iterates_as_tensorly(shape):
    tensorly = pytest.importorskip("tensorly")
    data, start = low_rank(shape, 3, noise=0.3), random_factors(shape, 3)
    init = tensorly.cp_tensor.CPTensor((np.ones(3), [factor.copy() for factor in start]))
    theirs = tensorly.decomposition.non_negative_parafac(data, 3, n_iter_max=25, init=init, tol=0)
    fit = plain(data, start, 25)
    for found, wanted in zip(fit.factors, theirs.factors, strict=True):
        assert_allclose(found, wanted, rtol=1e-8)
    assert_allclose(tensorly.cp_to_tensor((fit.weights, fit.factors)), fit.reconstruct(), rtol=1e-12)


def test_a_raw_objective_that_underflows_is_refused():
    with pytest.raises(ValueError, match="underflows: rescale the data"):
        factorize(np.full((5, 4), 1e-300), 2, penalty="l1", scale="raw")
