"""One sample's nonnegative coefficients on a fixed basis, by a guarded Newton method.

A few multiplicative steps find the size of each coefficient. After them, each step aims at the nonnegative
minimum of a quadratic model, and is shortened if it overshoots.
"""

import math
from typing import NamedTuple

import numpy as np

from nnfactor.kernels.arithmetic import dot
from nnfactor.kernels.jit import helper
from nnfactor.kernels.prior import RowPrior, add_prior_gradient, add_prior_hessian
from nnfactor.kernels.quadratic import minimize
from nnfactor.kernels.routine import Constants, IndexMatrix, Matrices, Matrix, Vector, routine
from nnfactor.kernels.sample import Sample, add_gradient, add_hessian

# A sample is solved when a step promises less than this share of its loss, or than the loss's rounding.
_TOL, _ROUNDING = 1e-8, 1e-15
_MOST_MULTIPLICATIVE, _MOST_STEPS = 20, 500
# So few components cost less to keep in a Hessian than to copy the others without them.
_FEW = 4
# These hold a coefficient still where the loss hardly depends on it, as when its part of the sample is
# missing, and within a thousandfold where the loss is linear in it.
_RIDGE, _DAMPING = 1e-9, 1e-3

# The rows of a worker's `vectors`. The trial's gradient and denominator come first, as the passes fill them.
_NEW_GRADIENT, _DENOMINATOR, _GRADIENT, _TRIAL, _GOAL, _TARGET, _PACKED, VECTORS = range(8)


class Loss(NamedTuple):
    """What the samples' losses have in common."""

    with_value: Constants
    without_value: Constants
    """Sources that give both terms."""
    zeros: Matrix
    """Cells that are not stored add c @ zeros[0] and, if it has more rows, c @ zeros[1:] @ c / 2."""
    sizes: Vector
    """The mean of each component."""
    quadratic: bool


@routine
def descend(
    sample: Sample,
    loss: Loss,
    prior: RowPrior,
    mean: float,
    point: Vector,
    matrices: Matrices,
    indices: IndexMatrix,
) -> None:
    """Set `point` to the coefficients of a sample whose cells average `mean`. The rest is scratch."""
    vectors, hessian, chosen, rank = matrices[0], matrices[1], indices[0], len(point)
    gradient, new_gradient = vectors[_GRADIENT], vectors[_NEW_GRADIENT]
    trial, goal = vectors[_TRIAL], vectors[_GOAL]
    value, scale = _start(sample, loss, prior, mean, point, vectors)
    noise = _ROUNDING * scale
    # Where the loss is not convex, a cell's negative curvature only counts near the minimum.
    size, stale, signed, patience = 0, True, loss.quadratic, 0
    for _ in range(_MOST_STEPS):
        if stale or _is_incomplete(chosen[:size], point, gradient):
            size = _choose(chosen, point, gradient, loss.quadratic or prior.pull > 0)
            _start_hessian(hessian, loss.zeros, chosen[:size])
            add_prior_hessian(prior, point, signed, hessian)
            _copy(trial, point, rank)
            least = -math.inf if signed else 0.0
            add_hessian(sample, loss.without_value, trial, chosen[:size], least, hessian)
        slope, curvature, gentle = _aim(point, loss.sizes, mean, scale, matrices, indices, size)
        climbing = _is_climbing(point, vectors, loss.sizes, mean, scale)
        solved = abs(slope) <= _TOL * abs(value) + noise and not climbing
        if solved and gentle:
            _copy(point, goal, rank)
            return
        if not (slope < 0 or solved):
            if loss.quadratic or not signed:
                return
            stale, signed, patience = True, False, 2
            continue
        step = 1.0
        while True:
            for k in range(rank):
                trial[k] = (1 - step) * point[k] + step * goal[k]
            new_value, new_slope = _evaluate(sample, loss, prior, vectors, 1), 0.0
            for k in range(rank):
                new_slope += new_gradient[k] * (goal[k] - point[k])
            # A steep far side means that some cell's model has all but vanished, and would recover slowly.
            if new_value <= value + 1e-4 * step * slope + 8 * noise and new_slope <= noise - slope:
                break
            step *= 0.8 if step == 1 else 0.3
            if solved or step < 1e-12:
                return
        _copy(point, trial, rank)
        _copy(gradient, new_gradient, rank)
        if solved:
            return
        # A Hessian serves for as long as it foretells the slope.
        stale = step < 1 or abs(new_slope - slope - curvature) > 0.1 * curvature
        value, patience = new_value, patience - 1
        signed = loss.quadratic or (step == 1 and -slope < 0.01 * value and patience <= 0)


@routine
def _start(
    sample: Sample, loss: Loss, prior: RowPrior, mean: float, point: Vector, vectors: Matrix
) -> tuple[float, float]:
    """Multiplicative steps from a flat start, while they gain much. Returns the loss and its terms' size."""
    rank, trial = len(point), vectors[_TRIAL]
    gradient, denominator = vectors[_GRADIENT], vectors[_DENOMINATOR]
    for k in range(rank):
        trial[k], vectors[_GOAL, k] = mean / (rank * loss.sizes[k]) if loss.sizes[k] > 0 else 0.0, 0.0
    trial[rank], value, scale = mean, math.inf, 0.0
    for turn in range(_MOST_MULTIPLICATIVE):
        new_value = _evaluate(sample, loss, prior, vectors, 2)
        if turn and not new_value < value:
            break
        gain, value, scale = value - new_value, new_value, 0.0
        for k in range(rank):
            point[k], gradient[k] = trial[k], vectors[_NEW_GRADIENT, k]
            scale += point[k] * denominator[k]
            if denominator[k] > 0:
                trial[k] *= max(1 - gradient[k] / denominator[k], 0.01)
        if loss.quadratic or gain < 0.1 * value:
            break
    return value, scale


@routine
def _evaluate(sample: Sample, loss: Loss, prior: RowPrior, vectors: Matrix, outputs: int) -> float:
    """The loss at the trial. It also sets the gradient there and, with two `outputs`, the denominator."""
    zeros, trial, value = loss.zeros, vectors[_TRIAL], 0.0
    for k in range(zeros.shape[1]):
        slope = zeros[0, k]
        for other in range(len(zeros) - 1):
            slope += zeros[1 + k, other] * trial[other]
        vectors[_NEW_GRADIENT, k] = vectors[_DENOMINATOR, k] = slope
        value += trial[k] * (slope + zeros[0, k]) / 2
    value += add_prior_gradient(prior, trial, vectors[_NEW_GRADIENT], vectors[_DENOMINATOR])
    return value + add_gradient(sample, loss.with_value, trial, vectors[:outputs, : zeros.shape[1]])


@helper
def _choose(chosen: np.ndarray, point: np.ndarray, gradient: np.ndarray, everything: bool) -> int:
    """List the components that are in use or want to be, or all if few are left over. Returns how many."""
    size = 0
    for k in range(len(point)):
        if point[k] > 0 or gradient[k] < 0:
            chosen[size] = k
            size += 1
    if not everything and size + _FEW < len(point):
        return size
    for k in range(len(point)):
        chosen[k] = k
    return len(point)


@helper
def _is_incomplete(chosen: np.ndarray, point: np.ndarray, gradient: np.ndarray) -> bool:
    """Whether a component that is not among the `chosen`, which ascend, wants to be used."""
    passed = 0
    for k in range(len(point)):
        if passed < len(chosen) and chosen[passed] == k:
            passed += 1
        elif gradient[k] < 0:
            return True
    return False


@helper
def _is_climbing(
    point: np.ndarray, vectors: np.ndarray, sizes: np.ndarray, mean: float, scale: float
) -> bool:
    """Whether a coefficient is far too small. Its steps promise little, however much is left to gain."""
    for k in range(len(point)):
        if vectors[_GOAL, k] > 1.01 * point[k] and -vectors[_GRADIENT, k] * mean > 1e-6 * scale * sizes[k]:
            return True
    return False


@helper
def _start_hessian(hessian: np.ndarray, zeros: np.ndarray, chosen: np.ndarray) -> None:
    for i in range(len(chosen)):
        for j in range(i + 1):
            hessian[i, j] = zeros[1 + chosen[i], chosen[j]] if len(zeros) > 1 else 0.0


@routine
def _aim(
    point: Vector,
    sizes: Vector,
    mean: float,
    scale: float,
    matrices: Matrices,
    indices: IndexMatrix,
    size: int,
) -> tuple[float, float, bool]:
    """Set the goal to the model's minimum, searching from the last goal.

    Returns the slope (NaN if there is no minimum) and the curvature on the way there, and whether the way
    keeps half of every coefficient.
    """
    vectors, hessian, model, chosen = matrices[0], matrices[1], matrices[2], indices[0]
    gradient, goal, target, packed = vectors[_GRADIENT], vectors[_GOAL], vectors[_TARGET], vectors[_PACKED]
    for i in range(size):
        k = chosen[i]
        for j in range(i):
            model[i, j] = model[j, i] = hessian[i, j]
        reach = max(point[k], mean / sizes[k])
        damping = (_DAMPING * abs(gradient[k]) + _RIDGE * scale / reach) / reach
        diagonal = (1 + _RIDGE) * hessian[i, i] + damping
        model[i, i], packed[i] = 1.0 if diagonal == 0 else diagonal, point[k]
    for i in range(size):
        target[i] = dot(packed[:size], model[i]) - gradient[chosen[i]]
    for i in range(size):
        packed[i] = goal[chosen[i]]
    slope = 0.0 if minimize(model, target, packed, size, matrices[3], indices[1]) else math.nan
    curvature, gentle = 0.0, True
    _copy(goal, point, len(point))
    for i in range(size):
        k = chosen[i]
        goal[k], packed[i] = packed[i], packed[i] - point[k]
        slope += gradient[k] * packed[i]
        gentle &= 2 * goal[k] >= point[k]
    for i in range(size):
        curvature += packed[i] * dot(packed[:size], model[i])
    return slope, curvature, gentle


@helper
def _copy(out: np.ndarray, values: np.ndarray, size: int) -> None:
    for i in range(size):
        out[i] = values[i]
