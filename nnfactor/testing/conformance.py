"""The checks that every term of the objective must pass, be it a divergence or a penalty."""

import warnings
from typing import Any

import numpy as np

from nnfactor.fit.factorize import factorize
from nnfactor.plugin import Degrees, Evaluate
from nnfactor.result.factorization import Factorization

RANK = 3
TRIALS = 100
_STEP = 1e-5
_SWEEPS = 25
_FIBERS = (5, 4)


def require(holds: Any, complaint: str) -> None:
    """As `assert`, but `python -O` does not remove it."""
    if not holds:
        raise AssertionError(complaint)


def require_close(found: Any, expected: Any, claim: str, size: Any = 0.0, **where: Any) -> None:
    """Equal but for rounding, in numbers as large as `expected` or `size`. `where` locates the first miss."""
    found, expected, size, *places = np.broadcast_arrays(found, expected, size, *where.values())
    wrong = np.flatnonzero(~(np.abs(found - expected) <= 1e-6 * (np.abs(expected) + size)))
    if len(wrong):
        at = ", ".join(
            f"{name} = {place.flat[wrong[0]]:.6g}" for name, place in zip(where, places, strict=True)
        )
        raise AssertionError(
            f"{claim}, but found {found.flat[wrong[0]]:.8g} for {expected.flat[wrong[0]]:.8g}"
            + f" at {at}" * bool(at)
        )


def spread(rng: np.random.Generator, shape: Any) -> np.ndarray:
    """Positive numbers over two orders of magnitude."""
    return 10 ** rng.uniform(-1, 1, shape)


def check_degrees(degrees: Degrees | None) -> None:
    require(
        degrees is None or (np.shape(degrees) == (2,) and degrees[0] <= 1 <= degrees[1]),
        f"`degrees` must be None or (b, a) with b <= 1 <= a, not {degrees!r}",
    )


def check_term(
    evaluate: Evaluate, factor: np.ndarray, degrees: Degrees | None, rng: np.random.Generator
) -> None:
    """At one factor: the terms' shape and signs, the gradient and the bound."""
    value, *terms = evaluate(factor)
    require(np.ndim(value) == 0 and np.isfinite(value), f"the value must be one finite number, not {value!r}")
    numerator, denominator = (
        _checked(name, each, factor.shape)
        for name, each in zip(("numerator", "denominator"), terms, strict=True)
    )
    require(evaluate(factor)[0] == value, "the value must be the same each time for the same factor")
    slopes = np.empty_like(factor)
    for entry in np.ndindex(factor.shape):
        step = np.zeros_like(factor)
        step[entry] = _STEP * factor[entry]
        slopes[entry] = (evaluate(factor + step)[0] - evaluate(factor - step)[0]) / (2 * step[entry])
    # The differences lose digits in proportion to the value.
    size = 10 * (numerator + denominator) + 1e-3 * abs(value) / factor
    claim = "denominator - numerator must be the gradient of the value, as finite differences give it"
    require_close(denominator - numerator, slopes, claim, size, entry=factor)
    if degrees is None:
        return
    b, a = degrees
    for width in (0.03, 0.3, 1.0, 3.0):
        # Moves of every entry at once are the worst for some terms, and independent moves for others.
        for shape in ((), factor.shape, factor.shape):
            ratio = np.exp(rng.uniform(-width, width, shape))
            rise = evaluate(factor * ratio)[0] - value
            bound = (factor * (denominator * _phi(a, ratio) - numerator * _phi(b, ratio))).sum()
            require(
                rise <= bound + 1e-9 * (abs(value) + abs(bound) + (factor * (numerator + denominator)).sum()),
                f"the bound of `degrees` = {degrees} fails: a move by ratios from {ratio.min():.3g} to "
                f"{ratio.max():.3g} changed the value by {rise:.6g}, where it promises {bound:.6g} at most; "
                "lower b, raise a, or declare no degrees",
            )


def _checked(name: str, terms: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        terms = np.broadcast_to(terms, shape)
    except ValueError:
        raise AssertionError(
            f"the {name} has shape {np.shape(terms)}, which does not broadcast to {shape}"
        ) from None
    require(np.isfinite(terms).all(), f"the {name} must be finite")
    require(terms.min() >= 0, f"the {name} must be nonnegative, but reaches {terms.min():.6g}")
    return terms


def _phi(degree: float, ratio: np.ndarray) -> np.ndarray:
    return np.log(ratio) if degree == 0 else np.expm1(degree * np.log(ratio)) / degree


def small_data(size: int, order: int, dtype: str, rng: np.random.Generator) -> np.ndarray:
    factors = [rng.uniform(0.1, 1.3, (length, RANK)) for length in (size, *_FIBERS)]
    tensor = np.einsum("ik,jk,lk->ijl", *factors) * rng.uniform(0.8, 1.2, (size, *_FIBERS))
    return (tensor if order == 3 else tensor.reshape(size, -1)).astype(dtype)


def descend(data: np.ndarray, where: str, **settings: Any) -> Factorization:
    """The guard rules out a rise, so a plugin that points uphill shows as a fit that gets nowhere."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "components .* are dead")
        fit = factorize(data, RANK, init="random", max_iter=_SWEEPS, tol=0, progress=False, **settings)
    require(
        fit.n_iter > 2 and fit.history[-1] < fit.history[0],
        f"{where}, the objective did not fall: it took {fit.n_iter} sweeps, and {fit.stop_reason}",
    )
    return fit
