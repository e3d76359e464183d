"""The promises that a divergence makes."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from nnfactor.plugin import Divergence, Domain, Evaluate, Terms
from nnfactor.testing.conformance import (
    RANK,
    TRIALS,
    check_degrees,
    check_term,
    descend,
    require,
    require_close,
    small_data,
    spread,
)


def check_divergence(
    divergence: Divergence, size: int, dtypes: Sequence[str], rng: np.random.Generator
) -> None:
    simpler = _check_simplified(divergence, rng)
    _check_functions(simpler, rng)
    _check_fits(simpler, size, dtypes, rng)


def _cellwise(divergence: Divergence, x: Any, y: Any) -> np.ndarray:
    """The value, numerator and denominator of each cell, from the plugin's functions as plain Python."""
    value, terms, parameters = divergence.value, divergence.terms, divergence.parameters
    cells = np.broadcast(x, y)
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


def _check_functions(divergence: Divergence, rng: np.random.Generator) -> None:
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


def _check_fits(divergence: Divergence, size: int, dtypes: Sequence[str], rng: np.random.Generator) -> None:
    for dtype, solver, order in itertools.product(dtypes, ("mu", "auto"), (2, 3)):
        data, where = small_data(size, order, dtype, rng), f"in a {dtype} fit of order {order} by {solver!r}"
        fit = descend(data, where, divergence=divergence, solver=solver)
        loss = _cellwise(divergence, data.astype(np.float64), fit.reconstruct().astype(np.float64))[0].sum()
        require(
            math.isclose(fit.loss, loss, rel_tol=1e-2 if dtype == "float32" else 1e-6),
            f"{where}, the compiled loss is {fit.loss:.8g}, but `value` as plain Python sums to {loss:.8g}",
        )
