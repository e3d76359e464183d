"""Right by default: units, types, layouts, shapes, zeros, negatives and starts that trip other libraries."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import nnfactor
import reference
from nnfactor import ConvergenceWarning, factorize
from nnfactor_plugins import L1, Alpha, Beta, ReverseBeta
from reference import DIVERGENCES, PENALTIES, low_rank, model_of, random_factors, relative_error

R = low_rank((20, 10), 3)
NOISY = low_rank((20, 10), 3, noise=0.2)
LABELS = np.arange(20) % 4
SOLVERS = ["auto", "mu"]
COMMON = ["frobenius", "kl", "is"]
may_die = pytest.mark.filterwarnings("ignore:.*are dead")
may_run_out = pytest.mark.filterwarnings("ignore::nnfactor.ConvergenceWarning")


def assert_finite(fit):
    for array in (fit.weights, *fit.factors):
        assert np.isfinite(array).all() and array.min() >= 0
    assert np.isfinite([fit.loss, fit.objective, *fit.history]).all()


def assert_same_fit(found, wanted, rtol=1e-7):
    assert found.factors[0].dtype == wanted.factors[0].dtype
    assert_allclose(model_of(found), model_of(wanted), rtol=rtol, atol=rtol * model_of(wanted).mean())


def assert_unit_free(dtype, **options):
    wanted = factorize(NOISY.astype(dtype), 3, labels=LABELS, **options)
    for unit in (2.0**-100, 2.0**100):
        fit = factorize((unit * NOISY).astype(dtype), 3, labels=LABELS, **options)
        assert fit.n_iter == wanted.n_iter
        assert_allclose(fit.weights / np.float64(unit), wanted.weights, rtol=1e-5)
        assert_allclose(np.vstack(fit.factors), np.vstack(wanted.factors), atol=1e-6)
        assert fit.loss == pytest.approx(wanted.loss * unit**fit.divergence.homogeneity, rel=1e-5, abs=0)
    for unit in (1e-30, 1e30):
        fit = factorize((unit * NOISY).astype(dtype), 3, labels=LABELS, **options)
        error = relative_error(model_of(fit) / unit, NOISY)
        assert error == pytest.approx(relative_error(model_of(wanted), NOISY), rel=0.02)


@may_run_out
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", DIVERGENCES)
def test_units_never_matter(name, dtype):
    assert_unit_free(dtype, divergence=DIVERGENCES[name])


@may_run_out
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", COMMON)
def test_units_never_matter_to_a_penalty(name, penalty, dtype):
    assert_unit_free(dtype, divergence=name, penalty=penalty)


@pytest.mark.parametrize("init", ["random", "svd"])
def test_units_never_matter_to_a_start(init):
    assert_unit_free(np.float32, init=init)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", [Beta, Alpha, ReverseBeta])
@pytest.mark.parametrize("special", [0, 1])
def test_a_parameter_next_to_a_special_value(special, kind, dtype):
    """A grid such as np.arange(-1, 2, 0.1) misses 0 and 1 by a rounding."""
    data = NOISY.astype(dtype)
    wanted = factorize(data, 3, divergence=kind(special))
    for offset in (-4e-16, 1e-7, -1e-4):
        fit = factorize(data, 3, divergence=kind(special + offset))
        assert fit.loss == pytest.approx(wanted.loss, rel=0.02), offset


@pytest.mark.parametrize("name", COMMON)
def test_the_result(name):
    data = low_rank((12, 7, 5), 3, noise=0.1)
    fit = factorize(data, 3, divergence=name)
    assert fit.converged and fit.n_iter == len(fit.history)
    assert [factor.shape for factor in fit.factors] == [(12, 3), (7, 3), (5, 3)]
    assert_allclose([factor.sum(axis=0) for factor in fit.factors], 1)
    assert (np.diff(fit.weights) <= 0).all()
    assert_allclose(fit.reconstruct(), model_of(fit))
    assert fit.loss == fit.objective == pytest.approx(reference.loss(DIVERGENCES[name], data, model_of(fit)))
    assert fit.loss < reference.loss(DIVERGENCES[name], data, low_rank((12, 7, 5), 3))
    assert_same_fit(pickle.loads(pickle.dumps(fit)), fit)


def test_the_summary_names_penalised_modes_and_missing_cells():
    data = low_rank((12, 7, 5), 3, noise=0.1)
    data[0, :3, 0] = np.nan
    summary = repr(factorize(data, 3, penalty="l1", max_iter=2, tol=0))
    assert "L1" in summary and "modes 1, 2" in summary and "3 cells" in summary


def test_the_same_call_gives_the_same_answer():
    first, again, other, fresh, fresher = (
        factorize(NOISY, 3, init="random", max_iter=3, tol=0, **seed).loss
        for seed in ({}, {}, {"random_state": 1}, {"random_state": None}, {"random_state": None})
    )
    assert first == again and len({first, other, fresh, fresher}) == 4


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", ["frobenius", "kl"])
def test_an_empty_row_or_column_gets_a_zero_loading(name, solver):
    for data, mode, index in ([[1, 2, 0], [3, 6, 0]], 1, 2), ([[0, 0], [1, 2], [2, 4]], 0, 0):
        fit = factorize(data, 1, divergence=name, solver=solver)
        assert_allclose(model_of(fit), data, rtol=1e-6)
        assert fit.factors[mode][index, 0] == 0


@may_die
@pytest.mark.parametrize("penalty", [None, "l1", "zellner"])
@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("name", COMMON)
def test_all_zeros(name, init, penalty):
    fit = factorize(np.zeros((4, 3, 2)), 2, divergence=name, init=init, penalty=penalty)
    assert_finite(fit)
    assert not fit.weights.any() and fit.loss == 0


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i8", "?", "f2", ">f4", ">f8", ">i4", "g", "O"])
def test_any_number_type_fits_as_float(dtype):
    data = (np.round(30 * NOISY) if dtype != "?" else NOISY > 0.6).astype(dtype)
    working = np.float32 if dtype in ("f2", ">f4") else np.float64
    fit = factorize(data, 3, max_iter=10, tol=0)
    assert fit.factors[0].dtype == fit.weights.dtype == working
    assert_same_fit(fit, factorize(data.astype(working), 3, max_iter=10, tol=0))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, np.matrix, list, np.ma.array], ids=lambda f: f.__name__
)
def test_other_containers(convert):
    assert_same_fit(factorize(convert(NOISY), 3), factorize(NOISY, 3))


@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("shape", [(20, 10), (6, 5, 4)], ids=str)
def test_any_layout_fits_as_the_contiguous_array(shape, init, tmp_path):
    data = low_rank(shape, 3, noise=0.2)
    np.save(tmp_path / "data.npy", data)
    record = np.zeros(shape, [("flag", "u1"), ("value", "f8")])
    record["value"] = data
    layouts = [
        np.asfortranarray(data),
        np.repeat(data, 2, axis=-1)[..., ::2],
        data[::-1].copy()[::-1],
        np.frombuffer(data.tobytes()).reshape(shape),
        np.load(tmp_path / "data.npy", mmap_mode="r"),
        record["value"],
    ]
    options = {"divergence": "kl", "penalty": "zellner", "init": init, "max_iter": 10, "tol": 0}
    for layout in layouts:
        assert_same_fit(factorize(layout, 3, **options), factorize(data, 3, **options))


@may_die
@may_run_out
@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("name", COMMON)
@pytest.mark.parametrize(
    ("shape", "rank"),
    [((1, 1), 1), ((1, 9), 2), ((9, 1), 1), ((6, 1, 5), 2), ((3,) * 5, 2), ((2,) * 8, 2), ((3, 4, 2), 9)],
    ids=str,
)
def test_unusual_shapes(shape, rank, name, init):
    data = low_rank(shape, min(rank, 2))
    fit = factorize(data, rank, divergence=name, init=init)
    assert_finite(fit)
    assert relative_error(model_of(fit), data) < 0.05


@pytest.mark.parametrize(
    "name", [name for name, d in DIVERGENCES.items() if reference.needs_positive_data(d)]
)
@may_die
def test_only_exact_zeros_are_replaced(name):
    data = NOISY.copy()
    data[0, 0], data[1, 1] = 0, 1e-3
    options = {"divergence": DIVERGENCES[name], "max_iter": 20, "tol": 0}
    fit = factorize(data, 3, **options)
    assert fit.zero_floor == 5e-4
    assert fit.loss == pytest.approx(
        reference.loss(fit.divergence, np.where(data, data, 5e-4), model_of(fit))
    )
    data[1, 1] = 1e-20
    fit = factorize(data, 3, **options)
    assert fit.zero_floor == pytest.approx(1e-12 * data.mean(), rel=1e-9, abs=0)
    assert fit.loss == pytest.approx(reference.problem_of(fit, data).loss(reference.factors_of(fit)))


def test_silent_frames_under_is():
    data = np.hstack([np.zeros((20, 2)), R, np.zeros((20, 1))])
    fit = factorize(data, 4, divergence="is")
    assert_finite(fit)
    assert_allclose(model_of(fit)[:, 2:-1], R, rtol=0.05)


def test_black_pixels_under_is(data_dir):
    faces = np.load(data_dir / "orl.npz")["images"]
    faces = faces[(faces == 0).any(axis=(1, 2))]
    fit, clean = (factorize(x, 8, divergence="is", tol=1e-3) for x in (faces, np.where(faces, faces, np.nan)))
    assert_finite(fit)
    assert reference.loss(fit.divergence, faces, model_of(fit), faces > 0) < 1.05 * clean.loss


def test_an_almost_empty_band_in_float32(music):
    power = np.abs(signal.stft(signal.resample_poly(music[:300_000], 2, 1), nperseg=1024)[2]) ** 2
    single, double = (
        factorize(power.astype(t), 8, divergence="is", max_iter=150, tol=0) for t in ("f4", "f8")
    )
    assert_finite(single)
    assert single.loss == pytest.approx(
        reference.problem_of(single, power).loss(reference.factors_of(single)), 1e-3
    )
    assert single.loss < 1.02 * double.loss


@pytest.mark.parametrize("solver", SOLVERS)
def test_least_squares_fits_negative_noise_as_it_is(solver):
    data = R + 0.2 * np.random.default_rng(0).standard_normal(R.shape)
    data[0] = -0.1
    clipped = factorize(np.maximum(data, 0), 3)
    fit = factorize(data, 3, init=clipped, solver=solver, max_iter=500, tol=0)
    assert_finite(fit)
    assert fit.loss == pytest.approx(((data - model_of(fit)) ** 2).sum() / 2)
    assert fit.loss < ((data - model_of(clipped)) ** 2).sum() / 2


@pytest.mark.parametrize("name", COMMON)
def test_rounding_dust_counts_as_zero(name):
    dusty, clean = NOISY.copy(), NOISY.copy()
    dusty[3, 4], clean[3, 4] = -1e-16, 0
    assert_same_fit(*(factorize(data, 3, divergence=name, max_iter=10, tol=0) for data in (dusty, clean)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", COMMON)
def test_zeros_of_a_start_can_come_alive(name, solver):
    start = random_factors(R.shape, 3)
    start[0][:10, 1:], start[0][15], start[1][:, 2] = 0, 0, 0
    fit = factorize(R, 3, divergence=name, solver=solver, init=start, max_iter=1500, tol=0)
    assert relative_error(model_of(fit), R) < 0.01


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_start_in_any_form_keeps_its_order(solver):
    first = factorize(NOISY, 3)
    weights, factors = first.weights[::-1], [factor[:, ::-1] for factor in first.factors]
    for init, wanted in (
        (first, first.factors),
        ((weights, factors), factors),
        ([factors[0] * weights, factors[1]], factors),
    ):
        fit = factorize(NOISY, 3, init=init, solver=solver, max_iter=1, tol=0)
        assert fit.loss <= first.loss * 1.001
        assert_allclose(fit.factors[1], wanted[1], atol=0.01)


@pytest.mark.parametrize("init", ["random", "svd"])
@pytest.mark.parametrize("name", COMMON)
def test_too_high_a_rank_reports_its_dead_components(name, init):
    data = low_rank((20, 10), 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = factorize(data, 5, divergence=name, init=init)
    assert_finite(fit)
    assert relative_error(model_of(fit), data) < 1e-3
    assert set(np.flatnonzero(fit.weights < 1e-10 * fit.weights.sum())) <= set(fit.dead_components)
    assert ["dead" in str(warning.message) for warning in caught] == [True] * bool(fit.dead_components)


@may_die
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", ["auto", "raw"])
@pytest.mark.parametrize("penalty", PENALTIES)
def test_an_enormous_strength(penalty, scale, dtype):
    for name in COMMON:
        for strength, solver in (1e4, "auto"), (1e12, "mu"), (1e30, "auto"):
            options = {
                "penalty": nnfactor.penalty(penalty, strength=strength),
                "labels": LABELS,
                "scale": scale,
            }
            fit = factorize(
                NOISY.astype(dtype), 3, divergence=name, solver=solver, max_iter=30, tol=0, **options
            )
            assert_finite(fit)
            assert (np.diff(fit.history) <= 0).all()


@may_run_out
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("name", COMMON)
def test_a_penalty_leaves_a_nearly_exact_fit_so(name, penalty):
    for shape in (20, 10), (20, 6, 5):
        data = low_rank(shape, 3, noise=1e-4)
        fit = factorize(data, 3, divergence=name, penalty=penalty, labels=LABELS)
        assert relative_error(model_of(fit), data) < 5e-3


@pytest.mark.parametrize("scale", ["auto", "raw"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_l1_on_one_factor_cannot_be_escaped(solver, scale):
    options = {"solver": solver, "scale": scale, "init": random_factors(R.shape, 3), "tol": 0}
    early, late = (
        factorize(NOISY, 3, penalty={1: L1(strength=0.1)}, max_iter=n, **options) for n in (200, 2000)
    )
    assert late.factors[0].sum() == pytest.approx(early.factors[0].sum(), rel=0.2)
    assert late.objective == pytest.approx(early.objective, rel=0.05)
    assert late.loss > 1.0001 * factorize(NOISY, 3).loss


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("name", COMMON)
def test_running_out_of_sweeps_warns_once_unless_asked_for(name, solver, recwarn):
    assert factorize(R, 2, divergence=name, solver=solver, max_iter=300, tol=0).n_iter == 300
    assert not recwarn
    fit = factorize(NOISY, 3, divergence=name, solver=solver, max_iter=1)
    assert not fit.converged and fit.n_iter == 1 and "max_iter" in fit.stop_reason
    assert [(warning.category, warning.filename) for warning in recwarn] == [(ConvergenceWarning, __file__)]


def test_any_labels_work_as_sorted_integers():
    words = ["pear", "fig", "apple", "fig", "pear"] * 4
    words[7] = "only one"
    numbers = np.unique(words, return_inverse=True)[1]
    options = {"penalty": "fisher", "max_iter": 20, "tol": 0}
    wanted = factorize(NOISY, 3, labels=numbers, **options)
    for labels in words, np.array(words), [(word, None) for word in words], 10.5 - numbers:
        assert_array_equal(factorize(NOISY, 3, labels=labels, **options).factors[0], wanted.factors[0])


@may_die
@pytest.mark.parametrize("name", COMMON)
def test_ten_thousand_sweeps_do_not_drift(name):
    data = (NOISY * (NOISY > 0.4)).astype(np.float32)
    early, late = (factorize(data, 4, divergence=name, max_iter=n, tol=0) for n in (1000, 10_000))
    assert_finite(late)
    assert late.loss <= early.loss * (1 + 1e-4)
    assert late.loss == pytest.approx(
        reference.problem_of(late, data).loss(reference.factors_of(late)), rel=1e-3
    )


@pytest.mark.parametrize(("shape", "init"), [((100, 50), "random"), ((30, 25, 20), "auto")])
def test_a_high_baseline_does_not_end_a_fit_early(shape, init):
    signal, noise = low_rank(shape, 3), 0.01 * np.random.default_rng(1).standard_normal(shape)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = factorize(300 + signal + noise, 4, init=init)
    # A random start is slow here, and must say so.
    assert fit.loss < 1.2 * (noise**2).sum() / 2 or (init == "random" and not fit.converged)


def test_a_component_that_carries_the_quiet_slices_is_not_dead():
    rng = np.random.default_rng(0)
    factors = [np.kron(np.diag([1, 1e-8]), rng.uniform(1, 2, (20, 1))), rng.uniform(0.1, 2, (30, 2))]
    data = (factors[0] @ factors[1].T).astype(np.float32)
    fit = factorize(data, 2, divergence="is", init=(np.ones(2), [factors[0] + 1e-12, factors[1]]))
    assert fit.weights[1] < 1e-6 * fit.weights[0] and fit.cell_loss < 1e-3
    assert fit.dead_components == ()
