"""The mathematics in slow, plain NumPy and float64. It forms every matrix, and calls nothing under test.

The plugin objects serve only as names with parameters. Factors are (size, rank), with the weights folded in.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.linalg import khatri_rao, toeplitz
from scipy.special import xlogy

import nnfactor_plugins as plugins

DIVERGENCES = {
    "frobenius": plugins.LeastSquares(),
    "kl": plugins.KL(),
    "is": plugins.IS(),
    "beta=0.5": plugins.Beta(0.5),
    "beta=1.5": plugins.Beta(1.5),
    "beta=3": plugins.Beta(3),
    "beta=-1": plugins.Beta(-1),
    "reverse-kl": plugins.ReverseKL(),
    "reverse-is": plugins.ReverseIS(),
    "reverse-beta=3": plugins.ReverseBeta(3),
    "reverse-beta=0.5": plugins.ReverseBeta(0.5),
    "alpha=0.5": plugins.Alpha(0.5),
    "alpha=2": plugins.Alpha(2),
    "alpha=-1": plugins.Alpha(-1),
}
PENALTIES = ["fisher", "frobenius", "toeplitz", "zellner", "l1", "smooth"]
_BETAS = {plugins.LeastSquares: 2, plugins.KL: 1, plugins.IS: 0, plugins.ReverseKL: 1, plugins.ReverseIS: 0}


class Term(NamedTuple):
    num: np.ndarray
    den: np.ndarray
    b: float | None = None
    a: float | None = None


def low_rank(shape, rank, noise=0.0, seed=0):
    """A positive array of this rank, with multiplicative noise."""
    rng = np.random.default_rng(seed)
    return model([rng.random((size, rank)) for size in shape]) * np.exp(noise * rng.standard_normal(shape))


def random_factors(shape, rank, seed=1):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.2, 1, (size, rank)) for size in shape]


def basis(factors, mode):
    return functools.reduce(khatri_rao, [f for other, f in enumerate(factors) if other != mode])


def unfold(array, mode):
    return np.moveaxis(array, mode, 0).reshape(array.shape[mode], -1)


def model(factors):
    return (factors[0] @ basis(factors, 0).T).reshape([len(factor) for factor in factors])


def factors_of(fit):
    factors = [factor.astype(np.float64) for factor in fit.factors]
    factors[fit.sample_mode] *= fit.weights
    return factors


def model_of(fit):
    return model(factors_of(fit))


def relative_error(found, wanted):
    size = np.abs(wanted).max()
    return np.linalg.norm((found - wanted) / size) / np.linalg.norm(wanted / size)


def family(divergence):
    """("beta" | "reverse" | "alpha", its parameter)."""
    if isinstance(divergence, plugins.Alpha):
        return "alpha", divergence.alpha
    reverse = isinstance(divergence, plugins.ReverseBeta | plugins.ReverseKL | plugins.ReverseIS)
    return "reverse" if reverse else "beta", getattr(divergence, "beta", _BETAS.get(type(divergence)))


def needs_positive_data(divergence):
    kind, parameter = family(divergence)
    return parameter <= (1 if kind == "reverse" else 0)


def cell_losses(divergence, x, y):
    kind, p = family(divergence)
    if kind == "reverse":
        x, y = y, x
    if p == 2 and kind != "alpha":
        return (x - y) ** 2 / 2
    with np.errstate(all="ignore"):
        if kind == "alpha":
            return (p * x + (1 - p) * y - np.where(x > 0, x**p * y ** (1 - p), 0)) / (p * (1 - p))
        if p == 1:
            return np.where(x > 0, xlogy(x, x / y), 0) - x + y
        if p == 0:
            return x / y - np.log(x / y) - 1
        return (x**p + (p - 1) * y**p - p * np.where(x > 0, x * y ** (p - 1), 0)) / (p * (p - 1))


def loss(divergence, data, fitted, weights=None, zero_floor=None):
    """The divergence over the cells that are not NaN and have some weight."""
    data = np.asarray(data, np.float64)
    weights = np.broadcast_to(1.0 if weights is None else weights, data.shape)
    seen = ~np.isnan(data) & (weights > 0)
    values = data[seen] if zero_floor is None else np.where(data[seen] == 0, zero_floor, data[seen])
    return float((weights[seen] * cell_losses(divergence, values, fitted[seen])).sum())


def divergence_term(divergence, data, factors, mode, weights=None):
    z, x = basis(factors, mode), unfold(data, mode)
    y, w = factors[mode] @ z.T, np.ones(x.shape) if weights is None else unfold(weights, mode)

    def summed(cells):
        return (w * cells) @ z

    kind, p = family(divergence)
    if kind == "beta":
        num, den = summed(x * y ** (p - 2)), summed(y ** (p - 1))
        return Term(np.maximum(num, 0), den + np.maximum(-num, 0), min(p - 1, 1), max(p, 1))
    if kind == "alpha":
        ratios, ones = summed((x / y) ** p) / abs(p), summed(1) / abs(p)
        return Term(ratios, ones, 1 - p, 1) if p > 0 else Term(ones, ratios, 1, 1 - p)
    if p == 1:
        slope = summed(np.log(y / x))
        return Term(summed(1) + np.maximum(-slope, 0), summed(1) + np.maximum(slope, 0), 0.5, 1.5)
    of_data, of_model = summed(x ** (p - 1)) / abs(p - 1), summed(y ** (p - 1)) / abs(p - 1)
    return Term(of_data, of_model, 1, p) if p > 1 else Term(of_model, of_data, p, 1)


def penalty_matrix(penalty, data, mode):
    size = data.shape[mode]
    lags = np.arange(1, size)
    if isinstance(penalty, plugins.Frobenius):
        return np.eye(size)
    if isinstance(penalty, plugins.Zellner):
        x = np.maximum(np.nan_to_num(unfold(data, mode)), 0)
        return x @ x.T / penalty.g
    if isinstance(penalty, plugins.Smooth):
        diagonal = np.full(size, 1.0 + penalty.rho**2)
        diagonal[[0, -1]] = 1
        return np.diag(diagonal) - penalty.rho * (np.eye(size, k=1) + np.eye(size, k=-1))
    if penalty.nu is None:
        return toeplitz([1.0, *penalty.rho**lags])
    return toeplitz([1.0, *(-1.0) ** (lags + 1) * (penalty.rho / lags) ** (penalty.nu * lags)])


def penalty_term(penalty, u, data, mode, labels):
    """The value and the term at unit strength."""
    if isinstance(penalty, plugins.L1):
        return u.sum(), Term(0 * u, 0 * u + 1, 1, 1)
    if isinstance(penalty, plugins.Fisher):
        same = np.equal.outer(labels, labels)
        means, grand, between = same / same.sum(axis=1) @ u, u.mean(axis=0), penalty.between
        value = ((u - means) ** 2).sum() - between * ((means - grand) ** 2).sum()
        return value, Term(2 * (1 + between) * means, 2 * u + 2 * between * grand, 1, 2)
    matrix = penalty_matrix(penalty, data, mode)
    signed = isinstance(penalty, plugins.Smooth) or getattr(penalty, "nu", None) is not None
    term = Term(np.maximum(-matrix, 0) @ u, np.maximum(matrix, 0) @ u, 0 if signed else 1, 2)
    return np.trace(u.T @ matrix @ u) / 2, term


def shape_term(penalty, u, data, mode, labels):
    """The auto objective's asinh(p) for one penalty on one mode, and the split of its gradient."""
    by_mean = isinstance(penalty, plugins.Frobenius | plugins.Toeplitz | plugins.Zellner)
    if (
        isinstance(penalty, plugins.Frobenius | plugins.Zellner | plugins.L1)
        or getattr(penalty, "nu", 0) is None
    ):
        u = u * ~np.isnan(unfold(data, mode)).all(axis=1, keepdims=True)  # These skip slices without data.
    norms = u.mean(axis=0) if by_mean else np.sqrt((u**2).mean(axis=0))
    v = u / norms
    value, term = penalty_term(penalty, v, data, mode, labels)
    flat = penalty_term(penalty, np.ones(u.shape), data, mode, labels)[1]
    size = ((flat.num + flat.den).max() or 1) * u.size
    e, along = (v * (term.den - term.num)).mean(axis=0), 1 if by_mean else v
    w = 1 / (size * np.hypot(1, value / size) * norms)
    num, den = term.num + along * np.maximum(e, 0), term.den + along * np.maximum(-e, 0)
    cancelled = by_mean * np.minimum((v * term.num).mean(axis=0), (v * term.den).mean(axis=0))
    damping = cancelled * np.minimum(10 * v / len(v), 1)
    return np.arcsinh(value / size), Term(w * (num + damping), w * (den + damping))


def ratio(terms, halvings=0):
    """What one step multiplies the factor by: the quadratic root where it applies, or else the power rule."""
    if all(term.b in (0, 1) and term.a in (1, 2) for term in terms):
        zero = 0 * terms[0].num
        p, c = sum((t.den for t in terms if t.a == 2), zero), sum((t.num for t in terms if t.b == 0), zero)
        q = sum((t.den for t in terms if t.a == 1), zero) - sum(t.num for t in terms if t.b == 1)
        s = np.sqrt(q**2 + 4 * p * c)
        with np.errstate(all="ignore"):
            root = np.where(q > 0, 2 * c / (q + s), (s - q) / (2 * p))
        power = np.sqrt(sum(t.num for t in terms) / sum(t.den for t in terms))
        return np.where((p == 0) & (q <= 0), power, root) ** (0.5**halvings)
    spread = max(t.a for t in terms if t.a is not None) - min(t.b for t in terms if t.b is not None)
    return (sum(t.num for t in terms) / sum(t.den for t in terms)) ** (0.5**halvings / spread)


class Problem(NamedTuple):
    """`penalties` are (penalty with its strength, modes) pairs. Missing cells are NaN or have weight 0."""

    data: np.ndarray
    divergence: object
    penalties: tuple = ()
    raw: bool = False
    labels: np.ndarray | None = None
    weights: np.ndarray | None = None
    sample_mode: int = 0
    zero_floor: float | None = None
    shrinkage: float = 0.0
    free_modes: tuple = ()

    def loss(self, factors):
        return loss(self.divergence, self.data, model(factors), self.weights, self.zero_floor)

    def objective(self, factors):
        data, total = self._seen(), 0.0
        term = penalty_term if self.raw else shape_term
        for penalty, modes in self.penalties:
            values = [term(penalty, factors[mode], data, mode, self.labels)[0] for mode in modes]
            total += penalty.strength * (np.sum(values) if self.raw else np.mean(values))
        total += sum(self._prior(factors[mode], mode) for mode in self.free_modes if self.shrinkage)
        return self.loss(factors) + total if self.raw else self.loss(factors) * np.exp(total)

    def iterate(self, factors, sweeps):
        """The factors after this many guarded multiplicative sweeps."""
        factors = self._pinned(factors)
        for _ in range(sweeps):
            trials = (self._sweep(factors, halvings) for halvings in range(11))
            factors = next(trial for trial in trials if self.objective(trial) <= self.objective(factors))
        return factors

    def _prior(self, factor, mode):
        """The shrinkage's term, as docs/missing.md states it."""
        cells = unfold(self._seen(), mode)
        seen = ~np.isnan(cells)
        weights = seen if self.weights is None else seen * unfold(self.weights + 0 * self.data, mode)
        totals = np.nansum(np.maximum(cells, 0) * weights, axis=1)
        means = totals[totals > 0] / np.nansum(weights, axis=1)[totals > 0]
        degree = 1 if self.divergence.homogeneity is None else self.divergence.homogeneity
        power = np.clip(degree, np.exp(np.log(means).mean()) / means.mean(), 2)
        v = factor / factor.mean(axis=0) + 1e-9
        s = v.mean(axis=1, keepdims=True)
        f = np.mean((s**power - 1) / power - np.log(v))
        return 4 * self.shrinkage * factor.size / seen.sum() * np.arcsinh(f / 2)

    def _seen(self):
        data = np.asarray(self.data, np.float64)
        return data if self.weights is None else np.where(self.weights > 0, data, np.nan)

    def _carrier(self):
        """The mode that holds the raw objective's scale, and those whose columns sum to one."""
        penalised = {mode for _, modes in self.penalties for mode in modes}
        if not (self.raw and penalised):
            return None, []
        carrier = self.sample_mode if self.sample_mode in penalised else max(penalised)
        return carrier, [mode for mode in range(self.data.ndim) if mode not in penalised]

    def _pinned(self, factors):
        factors, (carrier, pinned) = list(factors), self._carrier()
        for mode in pinned:
            sums = factors[mode].sum(axis=0)
            factors[mode], factors[carrier] = factors[mode] / sums, factors[carrier] * sums
        return factors

    def _sweep(self, factors, halvings):
        factors, before, seen = list(factors), self.loss(factors), self._seen()
        weights = ~np.isnan(seen) * (1.0 if self.weights is None else self.weights)
        for mode in range(seen.ndim):
            own = divergence_term(self.divergence, np.nan_to_num(seen, nan=1), factors, mode, weights)
            extra = self._raw_terms(factors, mode) if self.raw else self._shape_terms(factors, mode, before)
            old = factors[mode]
            factors[mode] = old * ratio([own, *extra], halvings)
            if self.penalties and not self.raw and own.b < 0:
                ceiling = 1.25 * unfold(seen, mode).sum(axis=1)[:, None] / basis(factors, mode).sum(axis=0)
                factors[mode] = np.minimum(factors[mode], np.maximum(old, ceiling))
            factors = self._pinned(factors)
        return factors

    def _shape_terms(self, factors, mode, divergence):
        for penalty, modes in self.penalties:
            if mode in modes:
                term = shape_term(penalty, factors[mode], self._seen(), mode, self.labels)[1]
                w = divergence * penalty.strength / len(modes)
                yield Term(w * term.num, w * term.den)

    def _raw_terms(self, factors, mode):
        carrier, pinned = self._carrier()
        source = carrier if mode in pinned else mode
        for penalty, modes in self.penalties:
            if source in modes:
                term = penalty_term(penalty, factors[source], self._seen(), source, self.labels)[1]
                num, den = penalty.strength * term.num, penalty.strength * term.den
                if source == mode:
                    yield Term(num, den, term.b, term.a)
                else:
                    e = (factors[source] * (den - num)).sum(axis=0)
                    yield Term(np.maximum(-e, 0), np.maximum(e, 0), 1, term.a)


def problem_of(fit, data, labels=None, weights=None, fixed=None):
    """The problem that a result says it solved."""
    settings = (fit.divergence, fit.penalties, fit.scale == "raw", labels, weights)
    held = {mode % len(fit.shape) for mode, columns in (fixed or {}).items() if columns.shape[1] == fit.rank}
    free = tuple(set(range(len(fit.shape))) - held)
    return Problem(data, *settings, fit.sample_mode, fit.zero_floor, fit.shrinkage, free)
