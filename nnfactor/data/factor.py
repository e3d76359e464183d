"""A factor as the passes want it, and the products of several."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from nnfactor.kernels.arithmetic import times
from nnfactor.kernels.factors import gram_matrix, row_dots, row_outers


class Factor:
    """One mode's factor as a C-ordered (rank, size) array. It never changes, so its summaries keep.

    The solver holds values of moderate size. Times `units`, one per component, they are the user's.
    """

    __slots__ = ("_gram", "_sums", "units", "values")

    def __init__(
        self, values: np.ndarray, units: np.ndarray | float = 1.0, sums: np.ndarray | None = None
    ) -> None:
        self.values, self.units, self._sums = values, units, sums
        self._gram: np.ndarray | None = None

    @property
    def sums(self) -> np.ndarray:
        """The sum of each component, in float64."""
        if self._sums is None:
            self._sums = row_dots(self.values)
        return self._sums

    @property
    def gram(self) -> np.ndarray:
        """The components' inner products, in float64."""
        if self._gram is None:
            self._gram = gram_matrix(self.values)
        return self._gram

    def twin(self) -> "Factor":
        """The same factor, with the summaries found so far. Those that it finds later stay its own."""
        twin = Factor(self.values, self.units, self._sums)
        twin._gram = self._gram
        return twin


Factors = Sequence[Factor]


def other_sums(factors: Factors, mode: int | None) -> np.ndarray:
    """The column sums of the Khatri-Rao product of every factor but `mode`'s."""
    return functools.reduce(times, [each.sums for index, each in enumerate(factors) if index != mode])


def other_gram(factors: Factors, mode: int | None) -> np.ndarray:
    """The Gram matrix of the Khatri-Rao product of every factor but `mode`'s."""
    return functools.reduce(times, [each.gram for index, each in enumerate(factors) if index != mode])


def is_lopsided(factors: Factors) -> bool:
    """Whether a component has grown so large in some mode that, in time, it could overflow."""
    return max([max(factor.sums.tolist()) / factor.values.shape[1] for factor in factors]) > 1e5


def balanced(factors: Factors) -> list[Factor]:
    """The same model with each component about as large in every mode. Powers of two keep it exact."""
    means = np.array([factor.sums / factor.values.shape[1] for factor in factors])
    sizes = np.log2(np.where(means > 0, means, 1))
    shifts = np.rint(sizes.mean(axis=0) - sizes).astype(np.int32)
    shifts[0] -= shifts.sum(axis=0)
    return [
        Factor(np.ldexp(factor.values, shift[:, None]), np.ldexp(factor.units, -shift))
        for factor, shift in zip(factors, shifts, strict=True)
    ]


def squarest_cut(shape: Sequence[int]) -> int:
    """Where to split the modes so that the two groups' Khatri-Rao products are smallest."""
    return min(range(1, len(shape)), key=lambda cut: math.prod(shape[:cut]) + math.prod(shape[cut:]))


def khatri_rao(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """The (rank, product of sizes) array of each component's outer product, last array fastest."""
    if len(arrays) > 1:
        arrays = [np.ascontiguousarray(array, np.result_type(*arrays)) for array in arrays]
    product = arrays[-1]
    for array in reversed(arrays[:-1]):
        product = row_outers(array, product)
    return product
