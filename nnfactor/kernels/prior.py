"""The shrinkage's prior on one sample's coefficients: `Prior.terms` of solve/shrinkage.py, for one row."""

import math
from typing import NamedTuple

import numpy as np

from nnfactor.kernels.jit import helper
from nnfactor.kernels.routine import Vector


class RowPrior(NamedTuple):
    """pull * the sum of (s^power - 1) / power - log v, for v = rates * coefficients with the mean s."""

    pull: float
    power: float
    rates: Vector
    """One over each component's mean coefficient, or 0 for a component that is left out."""


@helper
def add_prior_gradient(
    prior: RowPrior, point: np.ndarray, gradient: np.ndarray, denominator: np.ndarray
) -> float:
    """Returns its value, which is infinite where a coefficient is zero."""
    if prior.pull == 0:
        return 0.0
    size, value = _size(prior, point), 0.0
    of_size, slope = math.expm1(prior.power * math.log(size)) / prior.power, size ** (prior.power - 1)
    for k, rate in enumerate(prior.rates):
        if rate > 0:
            value += of_size - math.log(rate * point[k])
            gradient[k] += prior.pull * (rate * slope - 1 / point[k])
            denominator[k] += prior.pull * rate * slope
    return prior.pull * value


@helper
def add_prior_hessian(prior: RowPrior, point: np.ndarray, signed: bool, hessian: np.ndarray) -> None:
    """To the lower triangle, which holds every component. Negative curvature only counts if `signed`."""
    if prior.pull == 0:
        return
    rates = prior.rates
    curvature = (prior.power - 1) * _size(prior, point) ** (prior.power - 2) / _used(rates)
    curvature = curvature if signed else max(curvature, 0.0)
    for k in range(len(rates)):
        for other in range(k + 1):
            hessian[k, other] += prior.pull * curvature * rates[k] * rates[other]
        if rates[k] > 0:
            hessian[k, k] += prior.pull / point[k] / point[k]


@helper
def _size(prior: RowPrior, point: np.ndarray) -> float:
    total = 0.0
    for k, rate in enumerate(prior.rates):
        total += rate * point[k]
    return total / _used(prior.rates)


@helper
def _used(rates: np.ndarray) -> int:
    count = 0
    for rate in rates:
        count += rate > 0
    return count
