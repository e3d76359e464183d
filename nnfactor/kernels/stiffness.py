"""How penalties enter the two HALS steps: by their gradient, and as a pull towards the present factor that
is as stiff as their denominator. `ups` and `downs` are their summed terms, shaped like the factor.
"""

import numpy as np

from nnfactor.kernels.arithmetic import dot
from nnfactor.kernels.parallel import Kernel, share
from nnfactor.kernels.threads import workers_for


def pulled(
    factor: np.ndarray, target: np.ndarray, gram: np.ndarray, ups: np.ndarray, downs: np.ndarray, caution: int
) -> tuple[np.ndarray, np.ndarray]:
    """The target and Gram matrix for `hals_step`. Each degree of `caution` doubles the diagonal."""
    out = np.empty_like(target), np.empty_like(gram)
    _pulled(workers_for(32 * factor.size), factor, target, gram, ups, downs, 2.0**caution, *out)
    return out


@Kernel
def _pulled(
    worker: int,
    workers: int,
    factor: np.ndarray,
    target: np.ndarray,
    gram: np.ndarray,
    ups: np.ndarray,
    downs: np.ndarray,
    boost: float,
    new_target: np.ndarray,
    new_gram: np.ndarray,
) -> None:
    for k in share(worker, workers, len(factor)):
        values, aim, up, down, new = factor[k], target[k], ups[k], downs[k], new_target[k]
        diagonal = (gram[k, k] + dot(values, down) / max(dot(values, values), 1e-300)) * boost
        # Each component's equation is divided through, so that no stiffness overflows float32.
        stiffness, shrink = diagonal - gram[k, k], 1 / max(diagonal, 1.0)
        for i in range(len(values)):
            new[i] = (aim[i] - (down[i] - up[i]) + stiffness * values[i]) * shrink
        for other in range(len(gram)):
            new_gram[k, other] = (diagonal if other == k else gram[k, other]) * shrink


def stiffened(
    factor: np.ndarray, sizes: np.ndarray, denominator: np.ndarray, gram: np.ndarray, downs: np.ndarray
) -> np.ndarray:
    """The Gram matrix for `scaled_step`, given the factor's sums and the data's own denominator."""
    out = np.empty_like(gram)
    _stiffened(workers_for(16 * factor.size), factor, sizes, denominator, gram, downs, out)
    return out


@Kernel
def _stiffened(
    worker: int,
    workers: int,
    factor: np.ndarray,
    sizes: np.ndarray,
    denominator: np.ndarray,
    gram: np.ndarray,
    downs: np.ndarray,
    out: np.ndarray,
) -> None:
    for k in share(worker, workers, len(factor)):
        of_data = dot(factor[k], denominator[k]) if denominator.shape[1] > 1 else sizes[k] * denominator[k, 0]
        for other in range(len(gram)):
            out[k, other] = gram[k, other]
        out[k, k] += dot(factor[k], downs[k]) / of_data * dot(gram[k], sizes) / sizes[k]
