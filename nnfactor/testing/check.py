"""The conformance test for divergences and penalties. Call `check_plugin` from your own tests."""

import dataclasses
import itertools
import math
import warnings
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from nnfactor.fit.factorize import factorize
from nnfactor.plugin import Divergence, Domain, Evaluate, Mode, Penalty, Terms
from nnfactor.result.factorization import Factorization
from nnfactor.testing.conformance import (
    RANK,
    TRIALS,
    check_degrees,
    check_term,
    require,
    require_close,
    spread,
)

__all__ = ["check_plugin"]

_SWEEPS = 25
_FIBERS = (5, 4)


def check_plugin(
    plugin: Divergence | Penalty,
    *,
    size: int = 12,
    dtypes: Sequence[str] = ("float64", "float32"),
    random_state: int = 0,
) -> None:
    """Raise an AssertionError that names the first promise of the contract that `plugin` breaks.

    It compares the gradient with finite differences, tries the bound of `degrees` at random points, tests
    each declaration, and fits a small matrix and a small tensor with both solvers.

    Parameters
    ----------
    plugin : Divergence or Penalty
        An object, with the parameters to be tested.
    size : int
        The size of the mode that a penalty is bound to, for one that suits only one size.
    dtypes : sequence of str
        The precisions of the fits. A divergence is compiled for each.
    random_state : int
        The seed of the random points.
    """
    __tracebackhide__ = True
    if not isinstance(plugin, Divergence | Penalty):
        raise TypeError(
            f"check_plugin takes a Divergence or Penalty object, such as Beta(0.5), not {plugin!r}"
        )
    rng = np.random.default_rng(random_state)
    try:
        with np.errstate(all="ignore"):
            if isinstance(plugin, Divergence):
                simpler = _check_simplified(plugin, rng)
                _check_divergence(simpler, rng)
                _check_divergence_fits(simpler, size, dtypes, rng)
            else:
                _check_penalty(plugin, size, rng)
                _check_penalty_fits(plugin, size, dtypes, rng)
    except AssertionError as error:
        raise AssertionError(f"{type(plugin).__name__}: {error}") from None
    except Exception as error:
        raise AssertionError(f"{type(plugin).__name__}: it raised {error!r}") from error


def _cellwise(divergence: Divergence, x: Any, y: Any) -> np.ndarray:
    """The value, numerator and denominator of each cell, from the plugin's functions as plain Python."""
    value, terms, parameters, cells = (
        divergence.value,
        divergence.terms,
        divergence.parameters,
        np.broadcast(x, y),
    )
    found = [(value(*cell, *parameters), *terms(*cell, *parameters)) for cell in cells]
    return np.array(found, np.float64).T.reshape(3, *cells.shape)


def _check_simplified(divergence: Divergence, rng: np.random.Generator) -> Divergence:
    """The divergence that fits use. The original may be undefined at its parameters, as Beta(1) is."""
    simpler, x, y = divergence.simplified(), spread(rng, TRIALS), spread(rng, TRIALS)
    try:
        value, _, denominator = _cellwise(divergence, x, y)
    except ZeroDivisionError:
        return simpler
    if np.isfinite(value).all():
        claim = "`simplified` must return an equal divergence"
        require_close(_cellwise(simpler, x, y)[0], value, claim, y * np.abs(denominator), x=x, y=y)
    return simpler


def _check_divergence(divergence: Divergence, rng: np.random.Generator) -> None:
    domain = divergence.domain
    require(domain in get_args(Domain), f"`domain` must be one of {get_args(Domain)}, not {domain!r}")
    check_degrees(divergence.degrees)
    x, y = spread(rng, TRIALS), spread(rng, TRIALS)
    value, size = _cellwise(divergence, x, y)[0], _cellwise(divergence, 2 * y, y)[0]
    require(np.isfinite(value).all() and value.min() >= 0, "`value` must be finite and nonnegative")
    require_close(_cellwise(divergence, y, y)[0], 0, "`value` must be 0 where x = y", size, x=y, y=y)
    if domain != "positive":
        _check_zeros(divergence, y)
        x[::5] = 0
    if domain == "real":
        x[1::5] *= -1
        require(
            np.isfinite(_cellwise(divergence, x, y)).all(),
            '`domain` is "real", but it is not finite at x < 0',
        )
    for trial in range(TRIALS):
        # One cell makes the bound tightest. Several components test that it survives their sum.
        rank, cells = (1, 1) if trial % 2 else (RANK, 4)
        data, basis = np.maximum(rng.choice(x, (1, cells)), 0), rng.uniform(0.3, 1, (cells, rank))
        check_term(_as_term(divergence, data, basis), spread(rng, (1, rank)), divergence.degrees, rng)
    _check_declarations(divergence, x, y)


def _check_zeros(divergence: Divergence, y: np.ndarray) -> None:
    advice = f'`domain` is {divergence.domain!r}, but it has no limit at x = 0; declare domain = "positive"'
    try:
        at_zero = _cellwise(divergence, 0.0, y)
    except (ArithmeticError, ValueError):
        raise AssertionError(advice) from None
    # `log` and `power` saturate, so an infinite limit shows as a large number that is still moving.
    near = np.allclose(_cellwise(divergence, 1e-100, y)[0], at_zero[0], rtol=0.2)
    require(np.isfinite(at_zero).all() and near, advice)


def _as_term(divergence: Divergence, data: np.ndarray, basis: np.ndarray) -> Evaluate:
    """The divergence as a function of one factor, as the solver sees it."""

    def evaluate(factor: np.ndarray) -> Terms:
        value, *cells = _cellwise(divergence, data, factor @ basis.T)
        numerator, denominator = (each @ basis for each in cells)
        above, below = divergence.balance(numerator.copy(), denominator.copy())
        size = np.abs(numerator) + np.abs(denominator)
        require_close(below - above, denominator - numerator, "`balance` must keep the difference", size)
        return Terms(value.sum(), above, below)

    return evaluate


def _check_declarations(divergence: Divergence, x: np.ndarray, y: np.ndarray) -> None:
    value, numerator, denominator = _cellwise(divergence, x, y)
    if (h := divergence.homogeneity) is not None:
        for c in (0.01, 7.0):
            claim = f"`homogeneity` is {h}, so d(cx, cy) / c^{h} must be d(x, y)"
            scaled = _cellwise(divergence, c * x, c * y)[0] / c**h
            require_close(scaled, value, claim, y * np.abs(denominator), c=c, x=x, y=y)
    if divergence.constant_denominator:
        claim = "`constant_denominator` is declared, so the denominator must be that of x = y = 1"
        require_close(denominator, _cellwise(divergence, 1.0, 1.0)[2], claim, x=x, y=y)
    if divergence.zero_adds_nothing:
        require(
            divergence.domain != "positive", '`zero_adds_nothing` is declared, but `domain` is "positive"'
        )
        claim = "`zero_adds_nothing` is declared, so the numerator must be 0 at x = 0"
        require_close(_cellwise(divergence, 0.0, y)[1], 0, claim, y=y)
    if divergence.quadratic:
        claim = "`quadratic` is declared, so `value` must be (x - y)^2 / 2 and `terms` must be (x, y)"
        require_close([value, numerator, denominator], [(x - y) ** 2 / 2, x, y], claim, y * y, x=x, y=y)


def _check_divergence_fits(
    divergence: Divergence, size: int, dtypes: Sequence[str], rng: np.random.Generator
) -> None:
    for dtype, solver, order in itertools.product(dtypes, ("mu", "auto"), (2, 3)):
        data, where = _small_data(size, order, dtype, rng), f"in a {dtype} fit of order {order} by {solver!r}"
        fit = _descend(data, where, divergence=divergence, solver=solver)
        loss = _cellwise(divergence, data.astype(np.float64), fit.reconstruct().astype(np.float64))[0].sum()
        require(
            math.isclose(fit.loss, loss, rel_tol=1e-2 if dtype == "float32" else 1e-6),
            f"{where}, the compiled loss is {fit.loss:.8g}, but `value` as plain Python sums to {loss:.8g}",
        )


def _bind(penalty: Penalty, size: int, raw: bool, rng: np.random.Generator) -> Evaluate:
    """The penalty's function, given its factor as the solver gives it: read-only, in Fortran order."""
    data = _small_data(size, 3, "float64", rng).reshape(size, -1)
    mode = Mode(0, size, data.shape[1], _classes(size), lambda factor: data @ (data.T @ factor), raw, True)
    bound = penalty.bind(mode)

    def evaluate(factor: np.ndarray) -> Terms:
        factor = factor.copy("F")
        factor.flags.writeable = False
        return bound(factor)

    return evaluate


def _check_penalty(penalty: Penalty, size: int, rng: np.random.Generator) -> None:
    require(
        "__dataclass_fields__" in vars(type(penalty)) or not vars(type(penalty)).get("__annotations__"),
        "a penalty with parameters must be decorated with @dataclass(frozen=True)",
    )
    for name, options in (("modes", ("basis", "samples", "all")), ("norm", ("rms", "mean"))):
        require(
            getattr(penalty, name) in options,
            f"`{name}` must be one of {options}, not {getattr(penalty, name)!r}",
        )
    strength = penalty.default_strength
    require(0 < strength < math.inf, f"`default_strength` must be positive and finite, not {strength!r}")
    check_degrees(penalty.degrees)
    for raw in (True, False):
        evaluate = _bind(_weak(penalty), size, raw, rng)
        for trial in range(TRIALS // 10):
            check_term(evaluate, spread(rng, (size, 1 if trial % 2 else RANK)), penalty.degrees, rng)
    shapes = spread(rng, (4, size, RANK))
    norms = (
        shapes.mean(1, keepdims=True)
        if penalty.norm == "mean"
        else np.sqrt((shapes**2).mean(1, keepdims=True))
    )
    values = np.array([evaluate(shape)[0] for shape in shapes / norms])
    require(
        np.ptp(values) > 1e-9 * np.abs(values).max(),
        f'it is constant on columns of unit {penalty.norm}, so scale="auto" would ignore it; change `norm`',
    )


def _check_penalty_fits(penalty: Penalty, size: int, dtypes: Sequence[str], rng: np.random.Generator) -> None:
    for dtype, solver, order, scale in itertools.product(dtypes, ("mu", "auto"), (2, 3), ("auto", "raw")):
        _descend(
            _small_data(size, order, dtype, rng),
            f"in a {dtype} fit of order {order} by {solver!r} under scale={scale!r}",
            divergence="kl" if solver == "mu" else "frobenius",
            penalty={0: _weak(penalty) if scale == "raw" else penalty},
            labels=_classes(size),
            solver=solver,
            scale=scale,
        )


def _weak(penalty: Penalty) -> Penalty:
    """Too weak to make the raw objective unbounded."""
    return dataclasses.replace(penalty, strength=1e-4)


def _classes(size: int) -> np.ndarray:
    return np.arange(size) % 3


def _small_data(size: int, order: int, dtype: str, rng: np.random.Generator) -> np.ndarray:
    factors = [rng.uniform(0.1, 1.3, (length, RANK)) for length in (size, *_FIBERS)]
    tensor = np.einsum("ik,jk,lk->ijl", *factors) * rng.uniform(0.8, 1.2, (size, *_FIBERS))
    return (tensor if order == 3 else tensor.reshape(size, -1)).astype(dtype)


def _descend(data: np.ndarray, where: str, **settings: Any) -> Factorization:
    """The guard rules out a rise, so a plugin that points uphill shows as a fit that gets nowhere."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "components .* are dead")
        fit = factorize(data, RANK, init="random", max_iter=_SWEEPS, tol=0, progress=False, **settings)
    require(
        fit.n_iter > 2 and fit.history[-1] < fit.history[0],
        f"{where}, the objective did not fall: it took {fit.n_iter} sweeps, and {fit.stop_reason}",
    )
    return fit
