"""The Toeplitz penalty of Corsetti and Fokoué 2018 (section 4), and its inverse, which smooths."""

import warnings
from dataclasses import dataclass

import numpy as np

from nnfactor.plugin import Degrees, Evaluate, Mode, Penalty, Terms, check_number, jit, quadratic_form


@dataclass(frozen=True)
class Toeplitz(Penalty):
    """f(U) = tr(U'SU) / 2 with S[i, j] = rho^l at lag l = |i - j|. It flattens broad peaks most.

    With `nu`, the paper's second kernel: S[i, j] = (-1)^(l + 1) (rho / l)^(nu l), and 1 on the diagonal.
    """

    rho: float = 0.5
    nu: float | None = None
    norm = "mean"
    default_strength = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "rho", 0, 1)
        if self.nu is not None:
            check_number(self, "nu", low=0.01)

    @property
    def degrees(self) -> Degrees:
        return (1, 2) if self.nu is None else (0, 2)

    def bind(self, mode: Mode) -> Evaluate:
        if self.nu is None:
            return lambda factor: quadratic_form(factor, _geometric(factor.T, factor.dtype.type(self.rho)).T)
        lags = np.arange(1, mode.size)
        sizes = (self.rho / lags) ** (self.nu * lags)
        sizes = sizes[sizes > 1e-17]
        # S's spectrum is least at the highest frequency, where every lag counts against the diagonal.
        if mode.raw and 2 * sizes.sum() > 1:
            warnings.warn(
                f"{self!r} can be indefinite, and the raw objective then unbounded below", stacklevel=2
            )

        def banded(factor: np.ndarray) -> Terms:
            plus, minus = factor.copy("K"), np.zeros_like(factor)
            for lag, size in enumerate(sizes.tolist(), start=1):
                total, scaled = plus if lag % 2 else minus, size * factor
                total[lag:] += scaled[:-lag]
                total[:-lag] += scaled[lag:]
            return quadratic_form(factor, plus, minus)

        return banded


@dataclass(frozen=True)
class Smooth(Penalty):
    """f(U) = tr(U'AU) / 2 for A the tridiagonal inverse of the Toeplitz matrix, up to scale.

    At rho = 1 that is half the sum of squared differences between neighbours along the mode.
    """

    rho: float = 1.0
    degrees = (0, 2)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number(self, "rho", 0, 1)

    def bind(self, mode: Mode) -> Evaluate:
        def tridiagonal(factor: np.ndarray) -> Terms:
            plus, minus = _tridiagonal(factor.T, factor.dtype.type(self.rho))
            return quadratic_form(factor, plus.T, minus.T)

        return tridiagonal


@jit
def _tridiagonal(rows: np.ndarray, rho: float) -> tuple[np.ndarray, np.ndarray]:
    """`rows` times the diagonal of `Smooth`'s matrix, and times the size of its other entries."""
    plus, minus = np.empty(rows.shape, rows.dtype), np.zeros(rows.shape, rows.dtype)
    for k in range(len(rows)):
        row = rows[k]
        for i in range(len(row) - 2):
            plus[k, i + 1], minus[k, i + 1] = row[i + 1] + rho * rho * row[i + 1], rho * (row[i] + row[i + 2])
        plus[k, 0], plus[k, -1] = row[0], row[-1]
        if len(row) > 1:
            minus[k, 0], minus[k, -1] = rho * row[1], rho * row[-2]
    return plus, minus


@jit
def _geometric(rows: np.ndarray, rho: float) -> np.ndarray:
    """rows @ S, by one recursion from each end. Rows go four abreast, as each step waits for the last."""
    count, size = rows.shape
    out = np.empty((count, size), rows.dtype)
    for top in range(0, count, 4):
        a, b, c, d = top, min(top + 1, count - 1), min(top + 2, count - 1), min(top + 3, count - 1)
        p = q = r = s = rho - rho
        for i in range(size):
            p, q = rho * p + rows[a, i], rho * q + rows[b, i]
            r, s = rho * r + rows[c, i], rho * s + rows[d, i]
            out[a, i], out[b, i], out[c, i], out[d, i] = p, q, r, s
        p = q = r = s = rho - rho
        for i in range(size - 1, -1, -1):
            # All four are read before any is written, as the last row may stand in for several.
            out[a, i], out[b, i], out[c, i], out[d, i] = (
                out[a, i] + rho * p,
                out[b, i] + rho * q,
                out[c, i] + rho * r,
                out[d, i] + rho * s,
            )
            p, q = rho * p + rows[a, i], rho * q + rows[b, i]
            r, s = rho * r + rows[c, i], rho * s + rows[d, i]
    return out
