"""A dense array in memory. Any order is the matrix case: the modes split into a left and a right group."""

import functools
import math
import operator
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nnfactor.data.factor import Factor, Factors, khatri_rao, other_sums
from nnfactor.data.storage import Sums, Survey
from nnfactor.data.stored import Cells
from nnfactor.kernels.arithmetic import times, total
from nnfactor.kernels.cells import Job, Rule, source
from nnfactor.kernels.dense import Stored, dense_pass
from nnfactor.kernels.factors import contract
from nnfactor.kernels.parallel import Journal, frozen, journal
from nnfactor.kernels.scan import scan

# Below this many columns the vectors run half empty, and the transposed matrix is faster.
_NARROW = 48
_SLAB_CELLS = 2**19
_EXTREME_EXPONENT = 30


class _Product(NamedTuple):
    """A pass without a model, which serves every mode of its group: a dimension tree."""

    journal: Journal | None
    rule: Rule
    group: tuple[int, ...]
    others: list[np.ndarray]
    sums: np.ndarray


class Dense:
    """`values` of any dtype that Numba reads, with optional `weights` of the same shape. Neither is copied,
    unless it is small or its strides allow no view as a matrix. With `by_sample`, the matrix's rows are mode
    0's slices.
    """

    def __init__(
        self, values: np.ndarray, weights: np.ndarray | None = None, by_sample: bool = False
    ) -> None:
        self.shape: tuple[int, ...] = values.shape
        self.size = values.size
        """The cells that a pass visits."""
        self._values, self._weights, self._by_sample = values, weights, by_sample
        self._groups = ((0,), tuple(range(1, values.ndim))) if by_sample else _split_modes(values)
        self._matrix = _as_matrix(values, self._groups)
        self._matrix_weights = None if weights is None else _as_matrix(weights, self._groups)
        self._sources: dict[tuple[Rule, Job, object], np.ndarray] = {}
        self._products: dict[int, _Product] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Without the caches: they hold addresses in this process."""
        return Dense, (self._values, self._weights, self._by_sample)

    def workspace(self, rank: int) -> int:
        """How many numbers a pass holds for groups of several modes, beyond the factors themselves."""
        return sum(
            3 * rank * math.prod(self.shape[m] for m in group) for group in self._groups if len(group) > 1
        )

    @functools.cached_property
    def survey(self) -> Survey:
        found = scan(self._matrix, self._matrix_weights)
        slices = {}
        for group, totals in zip(self._groups, (found.rows, found.columns), strict=True):
            folded = totals.reshape(2, *(self.shape[mode] for mode in group))
            for axis, mode in enumerate(group, start=1):
                others = (*range(1, axis), *range(axis + 1, folded.ndim))
                slices[mode] = folded.sum(axis=others) if others else folded
        worst = np.argwhere(self._values == found.most_negative)[0].tolist() if found.negatives else ()
        return Survey(
            [slices[mode] for mode in sorted(slices)],
            *found[2:],
            most_negative_at=tuple(worst),
            largest_weight=1.0 if self._weights is None else float(self._weights.max()),
            complete=self._weights is None and not found.missing,
        )

    def sums(
        self, rule: Rule, factors: Factors, mode: int, with_loss: bool, quarter: int | None = None
    ) -> Sums:
        if quarter is not None:
            factors = list(factors)
            factors[1 - mode] = Factor(np.ascontiguousarray(factors[1 - mode].values[:, quarter::4]))
        along_rows = mode in self._groups[0]
        own, other = self._groups if along_rows else self._groups[::-1]
        near, far = ([factors[m].values for m in group] for group in (own, other))
        if rule.divergence is None:
            return Sums(_contract(self._product(rule, own, far), near, own.index(mode))[0], None, 0.0)
        constant = rule.denominator if self.survey.complete else None
        left, right = map(khatri_rao, (near, far) if along_rows else (far, near))
        outputs = 2 if constant is None else 1
        terms, losses = self._pass(rule, left, right, along_rows, outputs, with_loss, quarter)
        terms, loss = _contract(terms, near, own.index(mode)), total((1.0, losses)) if with_loss else 0.0
        if constant is None:
            return Sums(terms[0], terms[1], loss)
        return Sums(terms[0], times(other_sums(factors, mode), constant, rule.dtype)[:, None], loss)

    def loss(self, rule: Rule, factors: Factors) -> np.ndarray:
        return total((1.0, self._losses(rule, factors)))

    def row_losses(self, rule: Rule, factors: Factors) -> np.ndarray:
        return self._losses(rule, factors).sum(axis=0)

    @property
    def cells(self) -> Cells:
        """Every cell in C order, which needs no indices."""
        starts = np.arange(0, self._values.size + 1, self._values[0].size)
        weights = None if self._weights is None else self._weights.ravel()
        return Cells(starts, np.empty((0, 0), np.int64), self._values.ravel(), weights)

    def gram_times(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        products = (
            slab._times(rule, side, slab._times(rule, 1 - side, factor))
            for slab, side in self._unfoldings(mode)
        )
        return functools.reduce(np.add, products)

    def project(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        return np.hstack([slab._times(rule, 1 - side, factor) for slab, side in self._unfoldings(mode)])

    def expand(self, rule: Rule, mode: int, fibers: np.ndarray) -> np.ndarray:
        total, done = np.zeros((len(fibers), self.shape[mode]), rule.dtype), 0
        for slab, side in self._unfoldings(mode):
            width = slab.shape[1 - side]
            total += slab._times(rule, side, np.ascontiguousarray(fibers[:, done : done + width]))
            done += width
        return total

    def _losses(self, rule: Rule, factors: Factors) -> np.ndarray:
        left, right = (khatri_rao([factors[mode].values for mode in group]) for group in self._groups)
        return self._pass(rule, left, right, True, 0, True)[1]

    def _product(self, rule: Rule, group: tuple[int, ...], others: list[np.ndarray]) -> np.ndarray:
        """A pass without a model, or the last one for this group if the `others` are still the same."""
        # A block of a larger array gets new copies for every pass. In a recording, equal arrays may yet part.
        calls = journal.get()
        same = np.array_equal if calls is None else operator.is_
        for last in list(self._products.values()):
            fresh = last.journal is None if calls is None else calls.keeps_fresh(last.journal)
            if fresh and (last.rule, last.group) == (rule, group) and all(map(same, last.others, others)):
                return last.sums
        far = khatri_rao(others)
        sums = self._pass(rule, far, far, group == self._groups[0], 1, False)[0]
        if len(group) > 1:
            self._products[threading.get_ident()] = _Product(calls, rule, group, others, sums)
        return sums

    def _pass(
        self,
        rule: Rule,
        left: np.ndarray,
        right: np.ndarray,
        along_rows: bool,
        outputs: int,
        with_loss: bool,
        quarter: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        job, stored = Job(outputs, with_loss, self.survey.complete), None
        matrix, weights, part = self._matrix, self._matrix_weights, None
        if quarter is not None:
            part, place = (along_rows, quarter), np.s_[:, quarter::4] if along_rows else np.s_[quarter::4, :]
            matrix, weights = matrix[place], None if weights is None else weights[place]
        cells = self._sources.get((rule, job, part))
        if cells is None:
            cells = self._sources[rule, job, part] = source(rule, job, matrix, weights)
        modelled = rule.divergence is not None
        if not (modelled or with_loss) and self._reads_as_stored(rule):
            # In extreme units the sums could overflow, so the factor takes half the scale, which is exact.
            exponent = math.frexp(rule.scale)[1]
            half = 2.0 ** (exponent // 2) if abs(exponent) > _EXTREME_EXPONENT else 1.0
            left = right = left if half == 1 else times(left, half, rule.dtype)
            stored = Stored(frozen(matrix), rule.scale / half)
        return dense_pass(cells, matrix.shape, left, right, along_rows, outputs, modelled, stored)

    def _reads_as_stored(self, rule: Rule) -> bool:
        survey, matrix = self.survey, self._matrix
        unchanged = survey.complete and not rule.fill and (rule.threshold < 0 or not survey.negatives)
        # Rows a large power of two apart compete for the same cache sets, so those are better copied.
        handy = matrix.dtype == rule.dtype and matrix.flags.c_contiguous and matrix.strides[0] % 4096 > 0
        return unchanged and handy

    def _unfoldings(self, mode: int) -> Iterator[tuple["Dense", int]]:
        """The unfolding as matrices, each with the side that is `mode`: one view, or copies of parts."""
        if len(self.shape) == 2:
            yield self, mode
            return
        arrays = [np.moveaxis(array, mode, 0) for array in (self._values, self._weights) if array is not None]
        size, length = arrays[0].shape[:2]
        whole = _is_matrix(arrays[0], size)
        step = length if whole else max(1, _SLAB_CELLS * length // arrays[0].size)
        for start in range(0, length, step):
            values, *weights = (array[:, start : start + step].reshape(size, -1) for array in arrays)
            slab = Dense(values, weights[0] if weights else None)
            slab.survey = self.survey  # Its passes ask only whether cells are missing.
            yield slab, 0

    def _times(self, rule: Rule, mode: int, other: np.ndarray) -> np.ndarray:
        """A matrix's product with the factor of the mode that is not `mode`."""
        return self._pass(rule, other, other, mode in self._groups[0], 1, False)[0][0]


Groups = tuple[tuple[int, ...], tuple[int, ...]]


def _split_modes(values: np.ndarray) -> Groups:
    """The modes in memory order, cut where the matrix is squarest, or fairly square and needs no copy."""
    order = tuple(sorted(range(values.ndim), key=lambda mode: -abs(values.strides[mode])))
    heights = {cut: math.prod(values.shape[mode] for mode in order[:cut]) for cut in range(1, values.ndim)}

    def cost(cut: int) -> int:
        sides = heights[cut] + values.size // heights[cut]
        return sides if _is_matrix(values.transpose(order), heights[cut]) else 4 * sides

    cut = min(heights, key=cost) if len(heights) > 1 else 1
    narrow = values.size // heights[cut] < min(_NARROW, heights[cut] // 4)
    return (order[cut:], order[:cut]) if narrow else (order[:cut], order[cut:])


def _is_matrix(array: np.ndarray, height: int) -> bool:
    try:
        array.reshape(height, -1, copy=False)
    except ValueError:
        return False
    return True


def _as_matrix(array: np.ndarray, groups: Groups) -> np.ndarray:
    height = math.prod(array.shape[mode] for mode in groups[0])
    matrix = array.transpose(groups[0] + groups[1]).reshape(height, -1)
    # Rows with gaps are read at half the speed, and a small copy costs nothing.
    return np.ascontiguousarray(matrix) if matrix.size <= _SLAB_CELLS // 2 else matrix


def _contract(sums: np.ndarray, group: list[np.ndarray], keep: int) -> np.ndarray:
    """Reduce (outputs, rank, a group's cells) to one of its modes, against the others' factors."""
    if len(group) == 1:
        return sums
    nothing = [np.ones((sums.shape[1], 1), sums.dtype)]
    return contract(sums, khatri_rao(group[:keep] or nothing), khatri_rao(group[keep + 1 :] or nothing))
