"""The nonnegative coefficients of new samples on a fixed basis. Each sample takes its own steps and stops
by itself, so that its result does not depend on the rest of the batch.
"""

import math
from collections.abc import Sequence

import numpy as np

from nnfactor.data.factor import Factor, other_gram, other_sums
from nnfactor.data.prepared import Data, Scale
from nnfactor.data.storage import Block
from nnfactor.kernels.hals import hals_step
from nnfactor.kernels.update import Bounds
from nnfactor.plugin import Divergence
from nnfactor.solve.loop import HALVINGS, WINDOW, momentum
from nnfactor.solve.steps import bold_exponent

_MOST_SWEEPS = 2000
_REPEATS = 64


def coefficients(
    samples: Block, basis: Sequence[np.ndarray], divergence: Divergence, dtype: np.dtype, scale: Scale
) -> np.ndarray:
    """(samples, rank) coefficients for samples along mode 0. Those with no observed cell get NaN."""
    data = Data(samples, divergence, dtype, scale)
    means = [np.where(array.any(axis=0), array.mean(axis=0, dtype=np.float64), 1) for array in basis]
    factors = [
        Factor(np.ascontiguousarray((array / mean).T, data.dtype))
        for array, mean in zip(basis, means, strict=True)
    ]
    found = np.full((len(means[0]), data.shape[0]), np.nan)
    weights = data.survey.slices[0][1]
    whole = (weights == math.prod(data.shape[1:])) & (data.survey.largest_weight == 1) & divergence.quadratic
    for chosen, solve in ((whole, _least_squares), (~whole & (weights > 0), _multiplicative)):
        if chosen.any():
            part = (
                data if chosen.all() else Data(samples.take(np.flatnonzero(chosen)), divergence, dtype, scale)
            )
            found[:, chosen] = solve(part, [Factor(f.values.astype(part.dtype, copy=False)) for f in factors])
    return found.T * (scale.unit / np.prod(means, axis=0))


def _flat_start(data: Data, basis: list[Factor]) -> np.ndarray:
    used = other_sums(basis, None) > 0
    return (used[:, None] * data.slice_means[0] / max(used.sum(), 1)).astype(data.dtype)


def _least_squares(data: Data, basis: list[Factor]) -> np.ndarray:
    """Coordinate descent on the Gram matrix, after a single pass over the data."""
    found = _flat_start(data, basis).astype(np.float64)
    target = data.products([Factor(found.astype(data.dtype)), *basis], 0).numerator.astype(np.float64)
    gram, active, current = other_gram(basis, None), np.arange(found.shape[1]), found.copy()
    tolerance = max(1e-9, float(np.finfo(data.dtype).eps))
    for _ in range(_MOST_SWEEPS // 8):
        bounds = Bounds(np.zeros(len(found)), np.zeros(len(active)), 0.0, math.inf, 0)
        found[:, active] = moved = hals_step(current, target, gram, _REPEATS, bounds)
        going = np.flatnonzero(np.abs(moved - current).sum(axis=0) > tolerance * moved.sum(axis=0))
        if not len(going):
            break
        active, current, target = active[going], moved.take(going, axis=1), target.take(going, axis=1)
    return found


def _multiplicative(data: Data, basis: list[Factor]) -> np.ndarray:
    """The accelerated update, with a momentum, a guard and a stopping rule for each sample."""
    samples: Block = data.storage  # type: ignore[assignment]
    divergence, real = data.divergence, data.dtype.type
    exponent, tol = bold_exponent(divergence, len(basis[0].values)), max(1e-8, float(np.finfo(real).eps))
    means, weights = data.slice_means[0].astype(np.float64), data.survey.slices[0][1] * data.rule.weight_scale
    typical = weights * data.typical_cell_loss(means)
    floors = (data.eps * means / math.prod(data.shape[1:])).astype(real)

    def evaluate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sums, losses = samples.sample_sums(data.rule, [Factor(values), *basis])
        numerator, denominator, _ = data.balanced(sums)
        assert denominator is not None
        ratios = np.divide(
            np.maximum(numerator, 0), denominator, out=np.ones_like(values), where=denominator > 0
        )
        return np.minimum(ratios, real(1e12)), losses

    found = _flat_start(data, basis)
    active, current, landed, (ratios, losses) = (
        np.arange(len(means)),
        found.copy(),
        found.copy(),
        evaluate(found),
    )
    streak, caution, going = np.zeros(len(means), int), np.zeros(len(means), int), np.ones(len(means), bool)
    for _ in range(_MOST_SWEEPS // WINDOW):
        before = losses
        for _ in range(WINDOW):
            stepped = np.maximum(current * ratios ** (exponent / 2.0**caution).astype(real), floors)
            leaps = np.clip(stepped / np.maximum(landed, floors), 0.25, 4) ** (
                momentum(streak) * (streak > 0)
            ).astype(real)
            ahead = stepped * leaps
            new_ratios, new_losses = evaluate(ahead)
            better = going & (new_losses < losses)
            current, ratios = np.where(better, ahead, current), np.where(better, new_ratios, ratios)
            caution += going & ~better & (streak == 0)
            landed, losses, streak = stepped, np.where(better, new_losses, losses), (streak + 1) * better
        found[:, active] = current
        # A window spent on halving a step that was too long has not shown that there is nothing to gain.
        searching = (losses == before) & (caution < HALVINGS)
        going &= searching | (before - losses > WINDOW * tol * (losses + tol * typical))
        caution -= (caution > 0) & (streak >= WINDOW)
        if not going.any():
            break
        if going.mean() < 0.7:
            keep = np.flatnonzero(going)
            samples = samples.take(keep)
            state = (active, current, landed, ratios, losses, streak, caution, going, floors, typical)
            active, current, landed, ratios, losses, streak, caution, going, floors, typical = (
                a.take(keep, axis=-1) for a in state
            )
    return (
        found
        * (other_sums(basis, None) > 0)[:, None]
        * ((data.survey.slices[0][0] > 0) | (not divergence.zero_adds_nothing))
    )
