"""The nonnegative coefficients of new samples on a fixed basis. Each sample takes its own steps and stops
by itself, so that its result does not depend on the rest of the batch.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from nnfactor.data.factor import Factor, other_gram, other_sums
from nnfactor.data.prepared import Data, Scale
from nnfactor.data.storage import Block
from nnfactor.kernels.hals import hals_step
from nnfactor.kernels.update import LARGEST_LEAP, LARGEST_STEP, Bounds
from nnfactor.plugin import Divergence
from nnfactor.solve.loop import HALVINGS, WINDOW, momentum
from nnfactor.solve.steps import bold_exponent, reach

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
            rows = np.flatnonzero(chosen)
            part = data if chosen.all() else Data(samples.take(rows), divergence, dtype, scale)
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
        bounds = Bounds(np.ones(len(found)), np.zeros(len(active)), np.full(len(active), np.inf), 0)
        found[:, active] = moved = hals_step(current, target, gram, _REPEATS, bounds)
        going = np.flatnonzero(np.abs(moved - current).sum(axis=0) > tolerance * moved.sum(axis=0))
        if not len(going):
            break
        active, current, target = active[going], moved.take(going, axis=1), target.take(going, axis=1)
    return found


@dataclass
class _Descent:
    """Where each sample's descent stands. Every field's last axis runs over the samples still held."""

    samples: np.ndarray
    values: np.ndarray
    ratios: np.ndarray
    lifts: np.ndarray
    losses: np.ndarray
    landed: np.ndarray
    streak: np.ndarray
    caution: np.ndarray
    going: np.ndarray

    def take(self, kept: np.ndarray) -> "_Descent":
        return _Descent(*(field.take(kept, axis=-1) for field in vars(self).values()))


def _multiplicative(data: Data, basis: list[Factor]) -> np.ndarray:
    """The accelerated update, with a momentum, a guard and a stopping rule for each sample."""
    block = cast(Block, data.storage)
    rank, real, means = len(basis[0].values), data.dtype.type, data.slice_means[0].astype(np.float64)
    exponent, tol = bold_exponent(data.divergence, rank), max(1e-8, float(np.finfo(real).eps))
    totals, weights = data.survey.slices[0]
    typical = weights * data.rule.weight_scale * data.typical_cell_loss(means)
    floors = (data.eps * means / math.prod(data.shape[1:])).astype(real)
    (sways, masses), sizes = reach(data, 0, rank), other_sums(basis, None).astype(real)[:, None]

    def evaluate(values: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, ...]:
        sums, losses = block.sample_sums(data.rule, [Factor(values), *basis])
        numerator, denominator, _ = data.balanced(sums)
        seen = cast(np.ndarray, denominator) > 0
        ratios = np.where(seen, np.clip(numerator / denominator, 0, LARGEST_STEP), 1)
        lifts = np.minimum(sways[samples] / denominator, masses[samples] / sizes)
        return ratios, np.where(seen, lifts, 0), losses

    def sweep(now: _Descent) -> None:
        steps, floor = now.ratios ** (exponent / 2.0**now.caution).astype(real), floors[now.samples]
        lifted = np.minimum(steps - 1, 1) * np.ldexp(now.lifts, -4 * now.caution)
        landed = np.maximum(np.maximum(now.values * steps, lifted), floor)
        moves = np.clip(landed / np.maximum(now.landed, floor), 1 / LARGEST_LEAP, LARGEST_LEAP)
        ahead = landed * moves ** (momentum(now.streak) * (now.streak > 0)).astype(real)
        there = evaluate(ahead, now.samples)
        better = now.going & (there[-1] < now.losses)
        here = (now.values, now.ratios, now.lifts, now.losses)
        now.values, now.ratios, now.lifts, now.losses = map(np.where, [better] * 4, (ahead, *there), here)
        now.caution += now.going & ~better & (now.streak == 0)
        now.landed, now.streak = landed, (now.streak + 1) * better

    found, everyone = _flat_start(data, basis), np.arange(len(means))
    ratios, lifts, losses = evaluate(found, everyone)
    now = _Descent(
        samples=everyone,
        values=found.copy(),
        ratios=ratios,
        lifts=lifts,
        losses=losses,
        landed=found.copy(),
        streak=np.zeros_like(everyone),
        caution=np.zeros_like(everyone),
        going=np.ones(len(everyone), bool),
    )
    for _ in range(_MOST_SWEEPS // WINDOW):
        before = now.losses
        for _ in range(WINDOW):
            sweep(now)
        found[:, now.samples] = now.values
        # A window spent on halving a step that was too long has not shown that there is nothing to gain.
        searching = (now.losses == before) & (now.caution < HALVINGS)
        gaining = before - now.losses > WINDOW * tol * (now.losses + tol * typical[now.samples])
        now.going &= searching | gaining
        now.caution -= (now.caution > 0) & (now.streak >= WINDOW)
        if not now.going.any():
            break
        if now.going.mean() < 0.7:
            kept = np.flatnonzero(now.going)
            block, now = block.take(kept), now.take(kept)
    found[other_sums(basis, None) == 0] = 0
    found[:, (totals == 0) & data.divergence.zero_adds_nothing] = 0
    return found
