"""Whatever is asked: a finite result whose loss is true and never rose, or a clear error."""

import warnings

import numpy as np
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import nnfactor
import reference
from reference import DIVERGENCES, PENALTIES

# Each divergence compiles anew for each dtype and layout, so the rarer ones get only plain arrays.
COMMON = ["frobenius", "kl", "is"]
NOT_CONVEX = [DIVERGENCES[name] for name in ("is", "beta=0.5", "beta=3", "beta=-1")]
LAYOUTS = {
    "c": lambda x: x,
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "sparse": scipy.sparse.coo_array,
}
CLEAR_ERRORS = ("every cell of the data is missing", "the factors overflow")
thorough = settings(max_examples=4 * settings.default.max_examples)


@st.composite
def requests(draw):
    """The data as a float64 array, and the arguments of a fit to them."""
    order = draw(st.sampled_from([2, 2, 3, 4, 5]))
    shape = tuple(
        draw(st.lists(st.integers(1, {2: 70, 3: 17}.get(order, 5)), min_size=order, max_size=order))
    )
    rng, name = (
        np.random.default_rng(draw(st.integers(0, 999))),
        draw(st.sampled_from(COMMON * 6 + [*DIVERGENCES])),
    )
    dtype, scale = (
        draw(st.sampled_from([np.float64, np.float32])),
        draw(st.sampled_from(["auto", "auto", "raw"])),
    )
    unit = draw(st.sampled_from([1, 1e-30, 1e30] if scale == "auto" else [1, 1e-3, 1e3]))
    data = unit * reference.low_rank(shape, draw(st.integers(1, 3)), draw(st.sampled_from([0.3, 0, 2])))
    data *= rng.random(shape) >= draw(st.sampled_from([0, 0.1, 0.9]))
    data[rng.random(shape) < draw(st.sampled_from([0, 0, 0.1, 0.8]))] = np.nan
    data, sample_mode = data.astype(dtype), draw(st.integers(0, order - 1))
    layout = draw(st.sampled_from([*LAYOUTS] if name in COMMON else ["c"]))
    weighted = name in COMMON and layout == "c" and draw(st.booleans())
    strengths = st.sampled_from([None, None, 0, 1e-3, 30])
    penalties = draw(st.lists(st.tuples(st.sampled_from(PENALTIES), strengths), max_size=2))
    rank = draw(st.integers(1, 9))
    start = [factor * (factor > 0.3) for factor in reference.random_factors(shape, rank)]
    start[sample_mode] *= unit
    fixed = {sample_mode - 1: reference.random_factors(shape, draw(st.integers(1, rank)))[sample_mode - 1]}
    return data.astype(np.float64), {
        "data": LAYOUTS[layout](data),
        "rank": rank,
        "divergence": DIVERGENCES[name],
        "penalty": [nnfactor.penalty(penalty, strength=strength) for penalty, strength in penalties],
        "labels": rng.integers(3, size=shape[sample_mode]),
        "sample_mode": sample_mode,
        "cell_weights": 10 ** rng.uniform(-3, 3, shape) * (rng.random(shape) < 0.9) if weighted else None,
        "init": draw(st.sampled_from(["auto", "random", "svd", start])),
        "fixed": draw(st.sampled_from([None, None, fixed])),
        "solver": draw(st.sampled_from(["auto", "mu"])),
        "scale": scale,
        "max_iter": draw(st.sampled_from([8, 1, 40])),
        "tol": 0,
    }


def attempt(arguments, **more):
    """The fit, or None if it was refused for a good reason."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(are dead|every cell missing)")
        try:
            return nnfactor.factorize(**arguments, **more)
        except ValueError as error:
            if not any(reason in str(error) for reason in CLEAR_ERRORS):
                raise
    return None


def typical_loss(problem, factors):
    """The loss if every observed cell were half as much again as its model."""
    fitted = reference.model(factors)
    return reference.loss(problem.divergence, 1.5 * fitted + 0 * problem.data, fitted, problem.weights)


def rounding(problem, factors, arguments):
    """The relative error that the working precision excuses, and the absolute one near an exact fit."""
    eps = float(np.finfo(arguments["data"].dtype).eps)
    return 1e3 * max(eps, 1e-11), 1e3 * max(eps, 1e-13) * typical_loss(problem, factors)


@thorough
@given(requests())
def test_the_result_is_finite_and_its_loss_is_true(request_):
    data, arguments = request_
    if (fit := attempt(arguments)) is None:
        return
    for array in (fit.weights, *fit.factors):
        assert np.isfinite(array).all() and array.min() >= 0
    assert np.isfinite([fit.loss, fit.objective, *fit.history]).all()
    if fit.weights.any():
        problem = reference.problem_of(fit, data, arguments["labels"], arguments["cell_weights"])
        relative, absolute = rounding(problem, reference.factors_of(fit), arguments)
        np.testing.assert_allclose(fit.loss, problem.loss(reference.factors_of(fit)), relative, absolute)


@thorough
@given(requests())
def test_the_objective_never_rises(request_):
    (data, arguments), steps = request_, []
    fit = attempt(arguments, callback=lambda sweep: steps.append(sweep.result()))
    if any(step.thin for step in steps):  # Those rows are solved again after the sweeps, under a prior.
        steps.clear()
        fit = attempt(arguments | {"shrinkage": 0}, callback=lambda sweep: steps.append(sweep.result()))
    if fit is None or not steps:
        return
    steps = [reference.factors_of(step) for step in steps]
    problem = reference.problem_of(fit, data, *map(arguments.get, ("labels", "cell_weights", "fixed")))
    values = np.array([problem.objective(factors) for factors in steps])
    relative, absolute = rounding(problem, steps[0], arguments)
    if (problem.penalties or problem.shrinkage) and not problem.raw:
        absolute *= max(1, values[0] / (problem.loss(steps[0]) or 1))
    assert (np.diff(values) <= relative * np.abs(values[:-1]) + absolute).all()


@given(requests())
def test_transform_fits_the_training_data_as_well_as_the_fit_did(request_):
    data, arguments = request_
    fit = attempt(arguments | {"max_iter": 40, "scale": "auto", "penalty": None, "shrinkage": 0})
    if fit is None:
        return
    found = fit.transform(arguments["data"], cell_weights=arguments["cell_weights"])
    assert np.isfinite(found).all() and found.min() >= 0
    if fit.weights.any() and fit.divergence not in NOT_CONVEX:
        problem = reference.problem_of(fit, data, None, arguments["cell_weights"])
        factors = reference.factors_of(fit)
        slack = 1e-4 * typical_loss(problem, factors)
        factors[fit.sample_mode] = found.astype(np.float64)
        assert problem.loss(factors) <= 1.01 * fit.loss + slack
