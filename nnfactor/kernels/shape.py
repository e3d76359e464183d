"""A factor's normalised columns, and the chain rule that turns a penalty's terms on those into its own.

`seen` marks the slices that the penalty looks at. The others count as zero, and get no terms.
"""

import numpy as np

from nnfactor.kernels.intrinsics import add_in_any_order
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for

# An entry with this share of its column moves the mean, and so all the others. The parts of the chain rule
# that cancel in its gradient are kept on both sides, as its step would overshoot without them.
_PEAK = 0.1


def normalised(factor: np.ndarray, seen: np.ndarray, rms: bool) -> tuple[np.ndarray, np.ndarray]:
    """The components of a (rank, size) factor over their root mean squares or their means, and those."""
    shapes, norms = np.empty_like(factor), np.empty(len(factor))
    _normalised(workers_for(16 * factor.size), factor, seen, rms, shapes, norms)
    return shapes, norms


@Kernel
def _normalised(
    worker: int,
    workers: int,
    factor: np.ndarray,
    seen: np.ndarray,
    rms: bool,
    shapes: np.ndarray,
    norms: np.ndarray,
) -> None:
    real = factor.dtype.type
    for k in share(worker, workers, len(factor)):
        values, shape, total = factor[k], shapes[k], 0.0
        for i in range(len(values)):
            value = np.float64(values[i] * real(seen[i]))
            total = add_in_any_order(total, value * value if rms else value)
        norms[k] = (np.sqrt(total / len(values)) if rms else total / len(values)) if total > 0 else 1.0
        inverse = real(1 / norms[k])
        for i in range(len(values)):
            shape[i] = values[i] * real(seen[i]) * inverse


def chain_rule(
    shapes: np.ndarray,
    norms: np.ndarray,
    seen: np.ndarray,
    rms: bool,
    numerator: np.ndarray,
    denominator: np.ndarray,
    weight: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The terms of weight[0] * f(shapes) for the factor, from those of f."""
    out = np.empty_like(shapes), np.empty_like(shapes)
    _chain_rule(workers_for(32 * shapes.size), shapes, norms, seen, rms, numerator, denominator, weight, *out)
    return out


@Kernel
def _chain_rule(
    worker: int,
    workers: int,
    shapes: np.ndarray,
    norms: np.ndarray,
    seen: np.ndarray,
    rms: bool,
    ups: np.ndarray,
    downs: np.ndarray,
    weight: np.ndarray,
    new_ups: np.ndarray,
    new_downs: np.ndarray,
) -> None:
    real = shapes.dtype.type
    # Past this, a penalty drowns the loss just as well, and its terms stay finite.
    steepest = 1e23 if shapes.itemsize == 4 else 1e185
    for k in share(worker, workers, len(shapes)):
        shape, up, down, total, raised = shapes[k], ups[k], downs[k], 0.0, 0.0
        for i in range(len(shape)):
            total = add_in_any_order(total, np.float64(shape[i] * (down[i] - up[i])))
            raised = add_in_any_order(raised, np.float64(shape[i] * up[i]))
        gain, cost = real(max(total, 0) / len(shape)), real(max(-total, 0) / len(shape))
        cancelled, peak = real(0 if rms else (raised + min(total, 0)) / len(shape)), real(_PEAK * len(shape))
        slope, new_up, new_down = real(min(weight[0] / norms[k], steepest)), new_ups[k], new_downs[k]
        for i in range(len(shape)):
            along = shape[i] if rms else real(1)
            damping = cancelled * min(shape[i] / peak, real(1))
            new_up[i] = slope * (up[i] + along * gain + damping) * real(seen[i])
            new_down[i] = slope * (down[i] + along * cost + damping) * real(seen[i])
