"""A sparse array of any order in memory. Time and memory follow the stored cells."""

import functools
import math
from typing import Any

import numpy as np
import scipy.sparse

from nnfactor.data.factor import Factors, other_gram, other_sums
from nnfactor.data.storage import Sums, Survey
from nnfactor.data.stored import Cells, cell_numbers, sorted_cells
from nnfactor.kernels.arithmetic import times, total
from nnfactor.kernels.cells import Job, Rule, source
from nnfactor.kernels.factors import mixed
from nnfactor.kernels.recording import in_numpy
from nnfactor.kernels.scan import Scan, scan, scan_vector
from nnfactor.kernels.sparse import Pattern, pattern, sparse_pass
from nnfactor.plugin import Divergence


def stays_sparse(divergence: Divergence | None) -> bool:
    """Whether the zeros' share of the loss and the terms follows from the factors alone."""
    return (
        divergence is None
        or divergence.quadratic
        or (divergence.constant_denominator and divergence.zero_adds_nothing)
    )


def _clipped_sum(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray]:
    return (np.maximum(left + right, 0),)


class Sparse:
    """Cells sorted along mode 0. Those not stored are zero or, with `stored_only`, missing.

    With `first_only`, the survey totals mode 0's slices alone, which spares a sort along each other mode.
    """

    def __init__(
        self, shape: tuple[int, ...], cells: Cells, stored_only: bool, first_only: bool = False
    ) -> None:
        self.shape, self.stored_only, self._first_only = shape, stored_only, first_only
        self.cells, self._sorted = cells, {0: cells}
        self.size = len(cells.values)
        """The cells that a pass visits."""
        self._patterns: dict[int, Pattern] = {}
        self._sources: dict[tuple[Rule, Job, int], np.ndarray] = {}
        self._unfoldings: dict[int, tuple[Sparse, np.ndarray]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """Without the caches: they hold addresses in this process."""
        return Sparse, (self.shape, self.cells, self.stored_only, self._first_only)

    @classmethod
    def from_coordinates(
        cls,
        shape: tuple[int, ...],
        coordinates: Any,
        values: np.ndarray,
        weights: np.ndarray | None,
        stored_only: bool,
    ) -> "Sparse":
        """From one index array per mode, in any order and without duplicates."""
        return cls(shape, sorted_cells(shape, coordinates, values, weights, 0), stored_only)

    @property
    def is_riddled(self) -> bool:
        """Whether it has holes and few zeros, so that visiting those is cheap, and safer than subtracting."""
        few_zeros = math.prod(self.shape) <= 8 * self.size
        return few_zeros and not self.stored_only and self._scan.missing > 0

    def workspace(self, rank: int) -> int:
        """How many numbers a pass holds beyond the factors themselves: a copy of them, by rows."""
        return rank * sum(self.shape)

    def coordinates(self) -> list[np.ndarray]:
        return [self.indices(mode) for mode in range(len(self.shape))]

    def indices(self, mode: int) -> np.ndarray:
        """Each stored cell's index along `mode`."""
        starts, others = self.cells[:2]
        if mode:
            return others[mode - 1] - sum(self.shape[1:mode])
        return np.repeat(np.arange(self.shape[0], dtype=others.dtype), np.diff(starts))

    @functools.cached_property
    def _scan(self) -> Scan:
        return scan_vector(*self.cells[2:])

    @functools.cached_property
    def survey(self) -> Survey:
        found, (_, _, values, weights) = self._scan, self.cells
        absent = math.prod(self.shape) - len(values)
        worst = []
        if found.negatives:
            cell = np.flatnonzero(values == found.most_negative)[0]
            worst = [int(indices[cell]) for indices in self.coordinates()]
        return Survey(
            [self._slice_totals(mode) for mode in range(1 if self._first_only else len(self.shape))],
            found.missing + absent * self.stored_only,
            found.zeros + absent * (not self.stored_only),
            *found[4:],
            most_negative_at=tuple(worst),
            largest_weight=1.0 if weights is None else float(weights.max(initial=0)),
            complete=self._plain and not (self.stored_only and absent),
        )

    def sums(
        self, rule: Rule, factors: Factors, mode: int, with_loss: bool, quarter: int | None = None
    ) -> Sums:
        divergence, own = rule.divergence, factors[mode].values
        outputs = 2 if divergence and (self.stored_only or not self._plain) else 1
        sums, losses = self._pass(
            rule, [factor.values for factor in factors], mode, outputs, with_loss, quarter
        )
        denominator = sums[1] if outputs == 2 else None
        if divergence and not self.stored_only:
            if rule.denominator is None:
                of_zeros = mixed(other_gram(factors, mode), own)
            else:
                of_zeros = times(other_sums(factors, mode), rule.denominator, rule.dtype)[:, None]
            if denominator is None:
                denominator = of_zeros
            else:
                in_numpy([denominator], _clipped_sum, denominator, of_zeros)
        return Sums(sums[0], denominator, self._with_zeros(losses, rule, factors) if with_loss else 0.0)

    def loss(self, rule: Rule, factors: Factors) -> np.ndarray:
        losses = self._pass(rule, [factor.values for factor in factors], 0, 0, True)[1]
        return self._with_zeros(losses, rule, factors)

    def as_samples(self, mode: int) -> "Sparse":
        """The same cells as new samples, with `mode` moved to the front."""
        shape = (self.shape[mode], *self.shape[:mode], *self.shape[mode + 1 :])
        return Sparse(shape, self._along(mode), self.stored_only, first_only=True)

    def gram_times(self, rule: Rule, mode: int, factor: np.ndarray) -> np.ndarray:
        matrix, side = (self, mode) if len(self.shape) == 2 else (self._unfolding(mode)[0], 0)
        return matrix._times(rule, side, matrix._times(rule, 1 - side, factor))

    def project(self, rule: Rule, mode: int, factor: np.ndarray) -> Any:
        matrix, fibers = self._unfolding(mode)
        held = matrix._times(rule, 1, factor)[:, : len(fibers)]
        rank, size = len(factor), math.prod(self.shape) // self.shape[mode]
        return scipy.sparse.csr_array(
            (held.ravel(), np.tile(fibers, rank), np.arange(rank + 1) * len(fibers)), (rank, size)
        )

    def expand(self, rule: Rule, mode: int, fibers: Any) -> np.ndarray:
        matrix, held = self._unfolding(mode)
        picked = np.zeros((fibers.shape[0], matrix.shape[1]), rule.dtype)
        picked[:, : len(held)] = scipy.sparse.csr_array(fibers)[:, held].toarray()
        return matrix._times(rule, 0, picked)

    @property
    def _plain(self) -> bool:
        """Whether every stored cell is observed, with weight one."""
        return self.cells.weights is None and not self._scan.missing

    def _along(self, mode: int) -> Cells:
        if mode not in self._sorted:
            starts, others, values, weights = self.cells
            if len(self.shape) == 2 and weights is None:
                turned = scipy.sparse.csr_array((values, others[0], starts), self.shape).tocsc()
                cells = Cells(turned.indptr, turned.indices[None], turned.data)
            else:
                cells = sorted_cells(self.shape, self.coordinates(), values, weights, mode)
            # Never replaced, even if two threads got here: sources hold its addresses.
            self._sorted.setdefault(mode, cells)
        return self._sorted[mode]

    def _slice_totals(self, mode: int) -> np.ndarray:
        starts, _, values, weights = self._along(mode)
        lengths = np.diff(starts)
        totals, filled = np.zeros((2, len(lengths))), lengths > 0
        firsts = starts[:-1][filled]
        if self._plain and not self._scan.negatives:
            totals[0, filled], totals[1] = np.add.reduceat(values, firsts, dtype=np.float64), lengths
        else:
            cells = scan(values[None], None if weights is None else weights[None]).columns
            totals[:, filled] = np.add.reduceat(cells, firsts, axis=1)
        if not self.stored_only:
            totals[1] += float(math.prod(self.shape) // self.shape[mode]) - lengths
        return totals

    def _with_zeros(self, losses: np.ndarray, rule: Rule, factors: Factors) -> np.ndarray:
        """The sum of a pass's losses, and of the loss if every cell were an observed zero."""
        if rule.divergence is None or self.stored_only:
            return total((1.0, losses))
        # The share of missing cells is subtracted from this. A margin for its rounding keeps the solver from
        # gaining by an ever larger model in those cells.
        margin = 1.0 if self._plain else 1 + 4 * float(np.finfo(rule.dtype).eps)
        if rule.denominator is not None:
            return total((1.0, losses), (margin * rule.denominator, other_sums(factors, None)))
        return total((1.0, losses), (margin / 2, other_gram(factors, None)))

    def _pass(
        self,
        rule: Rule,
        arrays: list[np.ndarray],
        mode: int,
        outputs: int,
        with_loss: bool,
        quarter: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        starts, others, values, weights = self._along(mode)
        modelled = rule.divergence is not None
        job = Job(
            outputs,
            with_loss,
            self._plain and quarter is None,
            beyond_zeros=modelled and not self.stored_only,
        )
        if mode not in self._patterns:
            self._patterns[mode] = pattern(starts, others)
        if quarter is not None:  # These weights last for this pass alone, and so must their source.
            weights = (others[0] % 4 == quarter) * (True if weights is None else weights)
            cells = source(rule, job, values[None], weights[None])
        elif (rule, job, mode) in self._sources:
            cells = self._sources[rule, job, mode]
        else:
            cells = source(rule, job, values[None], None if weights is None else weights[None])
            self._sources[rule, job, mode] = cells
        rest = arrays[:mode] + arrays[mode + 1 :]
        return sparse_pass(cells, self._patterns[mode], arrays[mode], rest, outputs, modelled)

    def _times(self, rule: Rule, mode: int, other: np.ndarray) -> np.ndarray:
        """A matrix's product with the factor of the mode that is not `mode`."""
        return self._pass(rule, [other, other], mode, 1, False)[0][0]

    def _unfolding(self, mode: int) -> tuple["Sparse", np.ndarray]:
        """The unfolding without its empty columns, and the numbers of those that it keeps."""
        if mode not in self._unfoldings:
            coordinates, (values, weights) = self.coordinates(), self.cells[2:]
            rows, sizes = coordinates.pop(mode), self.shape[:mode] + self.shape[mode + 1 :]
            fibers, columns = np.unique(cell_numbers(coordinates, sizes), return_inverse=True)
            shape = (self.shape[mode], max(len(fibers), 1))
            matrix = Sparse.from_coordinates(shape, (rows, columns), values, weights, stored_only=True)
            self._unfoldings[mode] = matrix, fibers
        return self._unfoldings[mode]
