"""Fixed factors, and separating sources with them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import reference
from nnfactor import factorize
from nnfactor_plugins import L1
from reference import low_rank, model, model_of, random_factors, relative_error

pytestmark = pytest.mark.filterwarnings("ignore:.*are dead")

DATA = low_rank((9, 6, 5), 3, noise=0.1)


@pytest.mark.parametrize("solver", ["auto", "mu"])
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_coefficients_on_a_fixed_dictionary(name, solver):
    fit = factorize([[2.0, 3, 5]], 2, divergence=name, solver=solver, fixed={1: [[1, 0], [0, 1], [1, 1]]})
    assert_allclose(fit.factors[0] * fit.weights, [[2, 3]], rtol=1e-3)


@pytest.mark.parametrize("scale", ["auto", "raw"])
@pytest.mark.parametrize("solver", ["auto", "mu"])
@pytest.mark.parametrize("name", ["frobenius", "kl"])
@pytest.mark.parametrize("counts", [{0: 3}, {1: 1}, {-1: 2}, {0: 3, 2: 3}, {0: 1, 1: 2, 2: 3}], ids=str)
def test_fixed_columns_come_back_bit_for_bit(counts, name, solver, scale):
    given = random_factors(DATA.shape, 3)
    fixed = {mode: given[mode][:, :count] * (given[mode][:, :count] > 0.3) for mode, count in counts.items()}
    for dtype, penalty, init in (np.float64, None, "svd"), (np.float32, L1(strength=0.1), "random"):
        data, options = DATA.astype(dtype), {"divergence": name, "solver": solver, "scale": scale}
        fit = factorize(data, 3, fixed=fixed, penalty=penalty, init=init, max_iter=20, tol=0, **options)
        for mode, columns in fixed.items():
            assert_array_equal(fit.factors[mode][:, : columns.shape[1]], columns)
        assert fit.loss == pytest.approx(reference.loss(fit.divergence, data, model_of(fit)), rel=1e-4)


@pytest.mark.parametrize("name", ["frobenius", "kl"])
@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_the_free_components_find_what_the_fixed_ones_leave(unit, name):
    truth = [factor**4 for factor in random_factors((15, 12, 10), 3)]
    data = model(truth).astype(np.float32)
    fit = factorize(data, 3, divergence=name, fixed={1: unit * truth[1][:, :2]})
    assert relative_error(model_of(fit), data) < 1e-3
    assert_allclose(fit.factors[1][:, 2], truth[1][:, 2] / truth[1][:, 2].sum(), atol=1e-3)


def test_a_penalty_on_a_wholly_fixed_mode_is_dropped():
    fixed = {1: random_factors(DATA.shape, 3)[1]}
    fit = factorize(DATA, 3, fixed=fixed, penalty={1: "l1"})
    assert not fit.penalties and fit.objective == factorize(DATA, 3, fixed=fixed).loss


@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_a_fixed_column_of_zeros_changes_nothing(name):
    basis = random_factors(DATA.shape, 3)[1] * [1, 0, 1]
    fit = factorize(DATA, 3, divergence=name, fixed={1: basis}, tol=1e-8)
    assert np.isfinite(fit.weights).all()
    assert fit.loss == pytest.approx(
        factorize(DATA, 2, divergence=name, fixed={1: basis[:, ::2]}, tol=1e-8).loss, 1e-3
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["frobenius", "kl", "is"])
def test_a_slice_that_the_dictionary_cannot_reach(name):
    """No coefficient changes that slice's loss, which may be infinite. It must not spoil the other cells."""
    data, basis = low_rank((20, 10), 3, noise=0.2), random_factors((20, 10), 3)[1]
    wanted = factorize(data[:, 1:], 3, divergence=name, fixed={1: basis[1:]})
    basis[0] = 0
    try:
        fit = factorize(data, 3, divergence=name, fixed={1: basis})
    except ValueError as error:
        assert name != "frobenius" and "fixed" in str(error) and "zero" in str(error)
    else:
        assert reference.loss(fit.divergence, data[:, 1:], model_of(fit)[:, 1:]) < 1.001 * wanted.loss


def test_split_shares_each_cell_by_the_groups_models():
    fit = factorize(DATA, 3, divergence="kl", max_iter=20, tol=0)
    mixture = DATA * np.exp(1j * np.arange(5))
    parts = fit.split(mixture, [[0, 2], [1]])
    second = model([factor[:, 1:2] for factor in reference.factors_of(fit)])
    assert_allclose(parts[1], mixture * second / model_of(fit))
    assert_allclose(sum(parts), mixture)


def test_split_adds_up_where_the_model_is_zero():
    fit = factorize(DATA * (np.arange(5) > 0), 3, max_iter=20, tol=0)
    assert_allclose(sum(fit.split(DATA, [[0], [1], [2]])), DATA)


@pytest.mark.parametrize(("name", "exponent"), [("kl", 1), ("is", 2)])
def test_two_sounds_are_separated_with_a_dictionary_for_one(name, exponent, music):
    def ringing(length, seed):
        """Bells of three pitches, struck at random, over a faint hiss."""
        rng, t = np.random.default_rng(seed), np.arange(length) / 22_050
        sound = 1e-3 * rng.standard_normal(length)
        for start in np.arange(0, t[-1], 0.35):
            tone = np.sin(2 * np.pi * rng.choice([523, 659, 784]) * np.outer(t, [1, 2.76, 5.4])) @ [
                1,
                0.5,
                0.25,
            ]
            sound += tone * (t >= start) * np.exp(-5 * np.abs(t - start))
        return sound

    def spectrum(sound):
        return signal.stft(sound, nperseg=1024)[2]

    def distortion_ratio(estimate, truth):
        return 10 * np.log10((truth**2).sum() / ((estimate - truth) ** 2).sum())

    jazz, bells = music[2**18 : 2**18 + 2**17], ringing(2**17, seed=0)
    bells *= jazz.std() / bells.std()
    options = {"divergence": name, "sample_mode": 1, "tol": 1e-4}
    dictionary = factorize(np.abs(spectrum(ringing(2**17, seed=1))) ** exponent, 6, **options).factors[0]
    mixture = spectrum(jazz + bells)
    fit = factorize(np.abs(mixture) ** exponent, 12, fixed={0: dictionary}, **options)
    for part, truth in zip(fit.split(mixture, [range(6), range(6, 12)]), (bells, jazz), strict=True):
        assert distortion_ratio(signal.istft(part)[1], truth) > distortion_ratio(jazz + bells, truth) + 6
