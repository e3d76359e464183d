"""The objective never rises. It is computed afresh at each sweep, as `history` cannot show a rise."""

import itertools
import math

import numpy as np
import pytest

import nnfactor
import reference
from nnfactor import factorize
from nnfactor_plugins import Bregman, Fisher
from reference import DIVERGENCES, PENALTIES, low_rank

pytestmark = pytest.mark.filterwarnings("ignore:.*are dead")

SHAPES = [(12, 9), (12, 5, 4), (12, 3, 4, 3)]
LABELS = np.arange(12) % 3
ROUNDING = {np.float64: 1e-9, np.float32: 1e-4}


def assert_descends(data, sweeps=12, **options):
    steps = []
    fit = factorize(
        data, 3, labels=LABELS, max_iter=sweeps, tol=0, callback=lambda s: steps.append(s.result()), **options
    )
    problem, rounding = reference.problem_of(fit, data, LABELS), ROUNDING[data.dtype.type]
    values = np.array([problem.objective(reference.factors_of(step)) for step in steps])
    case = f"{data.shape} {data.dtype} {options}"
    assert (np.diff(values) <= rounding * np.abs(values[:-1])).all(), case
    assert len(values) > 1, case
    np.testing.assert_allclose(fit.history, values, rtol=10 * rounding, err_msg=case)
    assert fit.loss == pytest.approx(problem.loss(reference.factors_of(fit)), rel=10 * rounding), case


@pytest.mark.parametrize("penalty", [None, *PENALTIES])
@pytest.mark.parametrize("name", DIVERGENCES)
def test_every_divergence_with_every_penalty(name, penalty):
    settings = itertools.product([np.float64, np.float32], ["auto", "mu"], ["auto", "raw"])
    # Three orders cycle against eight settings, from a place that differs from one pairing to the next.
    shapes = itertools.islice(itertools.cycle(SHAPES), len(name) + len(str(penalty)), None)
    for (dtype, solver, scale), shape in zip(settings, shapes, strict=False):
        data = (5 * low_rank(shape, 4, noise=0.4)).astype(dtype)
        assert_descends(data, divergence=DIVERGENCES[name], penalty=penalty, solver=solver, scale=scale)


@pytest.mark.parametrize("solver", ["auto", "mu"])
@pytest.mark.parametrize("scale", ["auto", "raw"])
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_all_penalties_at_once_with_missing_cells(name, scale, solver):
    data = low_rank((12, 5, 4), 4, noise=0.4)
    data[np.random.default_rng(0).random(data.shape) < 0.2] = np.nan
    assert_descends(data, 40, divergence=name, penalty=PENALTIES, solver=solver, scale=scale)


@pytest.mark.parametrize("solver", ["auto", "mu"])
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_strong_penalties(penalty, name, solver):
    data, strong = low_rank((12, 5, 4), 4, noise=0.4), nnfactor.penalty(penalty, strength=100)
    for scale in ("auto", "raw"):
        assert_descends(data, 25, divergence=name, penalty=strong, solver=solver, scale=scale)


@pytest.mark.parametrize("solver", ["auto", "mu"])
def test_between_class_scatter(solver):
    data = low_rank((12, 5, 4), 4, noise=0.4)
    assert_descends(data, 40, divergence="kl", penalty=Fisher(between=1), solver=solver)
    assert_descends(data, 40, penalty=Fisher(strength=0.01, between=0.5), solver=solver, scale="raw")


def test_an_unbounded_raw_objective_is_an_error():
    options = {"divergence": "kl", "labels": LABELS, "scale": "raw", "penalty": Fisher(strength=1, between=5)}
    with pytest.warns(UserWarning, match="unbounded"), pytest.raises(ValueError, match="unbounded"):
        factorize(low_rank((12, 9), 4, noise=0.4), 3, **options)


@pytest.mark.parametrize("solver", ["auto", "mu"])
def test_the_guard_holds_a_generator_without_degrees(solver):
    data, values = 4 * low_rank((12, 9), 4, noise=0.2), []

    def record(sweep):
        y = reference.model_of(sweep.result())
        values.append((np.exp(data) - np.exp(y) - np.exp(y) * (data - y)).sum())

    divergence = Bregman(math.exp, math.exp, math.exp)
    fit = factorize(data, 3, divergence=divergence, solver=solver, max_iter=60, tol=0, callback=record)
    assert len(values) == 60
    assert (np.diff(values) <= 1e-9 * values[0]).all()
    assert fit.loss == pytest.approx(values[-1], rel=1e-8)
    assert fit.loss < values[0] / 2


@pytest.mark.parametrize("shape", [(12, 5, 4), (12, 40, 3), (12, 3, 40), (12, 3, 4, 3)])
def test_a_tensor_from_its_singular_vectors(shape):
    data = low_rank(shape, 4, noise=0.4)
    for order in "CF":
        assert_descends(np.asarray(data, order=order), init="svd")
        first = factorize(np.asarray(data, order=order), 3, init="svd", max_iter=1, tol=0)
        assert first.loss < ((data - data.mean()) ** 2).sum() / 2
