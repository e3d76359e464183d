"""Core consistency (Bro and Kiers 2003): whether a tensor's components act one by one, as CP assumes."""

import math

import numpy as np

from nnfactor.data.factor import Factor, khatri_rao
from nnfactor.data.prepared import Data
from nnfactor.fit.stability import unit_columns
from nnfactor.kernels.cells import Rule
from nnfactor.plugin import registry
from nnfactor.result.factorization import Factorization

# The core has rank ** order entries. Past this many it would cost more than the fits.
MOST_CORE_ENTRIES = 2**20
_FIBERS_A_PASS = 64
# Directions that the unit-norm columns span by less than this, squared, count as not spanned.
_SPANNED = 1e-10


def core_consistency(fit: Factorization, data: Data) -> float:
    """100 (1 - |G - I|^2 / rank), where G is the least-squares Tucker core for the fit's factors.

    Missing cells count as their model, and each component is equally long in every mode.
    """
    rank, order = fit.rank, len(fit.shape)
    if rank**order > MOST_CORE_ENTRIES:
        return math.nan
    columns = [unit_columns(factor) for factor in fit.factors]
    lengths = [np.einsum("ik,ik->k", unit, factor) for unit, factor in zip(columns, fit.factors, strict=True)]
    sizes = math.prod(lengths, start=fit.weights.astype(np.float64)) / data.scale.unit
    sizes[list(fit.dead_components)] = 0
    grams = [unit.T @ unit for unit in columns]
    # The data are the model plus the residual, and so are their products with the factors.
    of_model = (grams[0] * sizes) @ khatri_rao(grams[1:])
    core = (of_model + _residual_products(columns, sizes, data)).reshape((rank,) * order)
    shrink = np.divide(1, sizes ** (1 / order), out=np.zeros(rank), where=sizes > 0)
    for gram in grams:
        inverse = np.linalg.pinv(gram * np.outer(sizes > 0, sizes > 0), _SPANNED, hermitian=True)
        core = np.tensordot(core, inverse * shrink, (0, 0))
    core[(np.arange(rank),) * order] -= 1
    return float(100 * (1 - (core**2).sum() / rank))


def _residual_products(columns: list[np.ndarray], sizes: np.ndarray, data: Data) -> np.ndarray:
    """The residual of the observed cells times every choice of one column per mode, for any storage.

    The gradient of least squares is the residual times the other modes' components. So each choice joins
    the model as a component that is zero along mode 0, where it adds nothing but gets its gradient.
    """
    rank, order = len(sizes), len(columns)
    least_squares = registry.divergence("frobenius")
    rule = Rule(least_squares, np.dtype(np.float64), data.rule.scale, data.rule.weight_scale, -math.inf)
    choices, products = np.indices((rank,) * (order - 1)).reshape(order - 1, -1), []
    for first in range(0, choices.shape[1], _FIBERS_A_PASS):
        chosen = choices[:, first : first + _FIBERS_A_PASS]
        arrays = [np.hstack((columns[0] * sizes, np.zeros((len(columns[0]), chosen.shape[1]))))]
        arrays += [np.hstack((unit, unit[:, k])) for unit, k in zip(columns[1:], chosen, strict=True)]
        sums = data.storage.sums(rule, [Factor(np.ascontiguousarray(a.T)) for a in arrays], 0, False)
        products.append((sums.numerator - sums.denominator)[rank:] @ columns[0])
    return np.concatenate(products).T
