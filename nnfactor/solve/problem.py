"""What is to be fitted, and the solver for it."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.solve.exposure import thin_slices
from nnfactor.solve.loop import Solver
from nnfactor.solve.objective import Objective
from nnfactor.solve.penalties import Penalties, Placement, RawPenalties, ShapePenalties
from nnfactor.solve.shrinkage import priors
from nnfactor.solve.starts import Supplied


@dataclass(frozen=True)
class Problem:
    """A checked request. Several starts, on several threads, may share one."""

    data: Data
    given: Input
    """What the data were prepared from."""
    rank: int
    placements: Sequence[Placement]
    classes: np.ndarray | None
    sample_mode: int
    fixed: Mapping[int, np.ndarray]
    init: str | Supplied
    accelerated: bool
    raw: bool
    max_iter: int
    tol: float
    shrinkage: float | None
    """None until its strength has been chosen."""
    plain: bool
    """Whether the call ruled shrinkage out, even for thin slices."""
    counts: Sequence[np.ndarray]
    """For each mode, the cells that count in each slice. Empty if the data are complete or the fit plain."""

    def __post_init__(self) -> None:
        for mode, columns in self.fixed.items():
            if columns.shape[1] == self.rank:
                _check_reach(self.data, mode, columns)

    @property
    def fixed_counts(self) -> list[int]:
        modes = range(len(self.data.shape))
        return [self.fixed[mode].shape[1] if mode in self.fixed else 0 for mode in modes]

    @property
    def observed(self) -> float:
        """The cells that hold the model down."""
        return float(self.counts[0].sum()) if self.counts else self.data.observed

    @functools.cached_property
    def thin(self) -> dict[int, np.ndarray]:
        """The slices whose rows alone may get the shrinkage, after the last sweep."""
        if not self.counts or self.shrinkage or self.data.all_zero:
            return {}
        penalised = {mode for penalty, modes in self.placements if penalty.strength for mode in modes}
        found = thin_slices(self.counts, self.rank)
        return {
            mode: rows for mode, rows in found.items() if not (mode in penalised or self.fixed_counts[mode])
        }

    def solver(self) -> Solver:
        """A solver for this problem, whose penalties all have their strengths."""
        data = self.data
        penalties: Penalties | None = None
        classes = {} if self.classes is None else {self.sample_mode: self.classes}
        shrinking = priors(data, self.rank, self.fixed_counts, self.shrinkage or 0.0, self.observed)
        placements = [*self.placements, *shrinking]
        if self.placements and self.raw:
            penalties = RawPenalties(
                self.placements, data, self.rank, classes, self.sample_mode, self.fixed_counts
            )
        elif any(placement.penalty.strength for placement in placements):
            penalties = ShapePenalties(placements, data, self.rank, classes)
        objective = Objective(data, self.rank, self.fixed_counts, penalties, shrunk=bool(self.shrinkage))
        return Solver(objective, self.accelerated)


def _check_reach(data: Data, mode: int, columns: np.ndarray) -> None:
    """Raise if a fixed factor holds the model at zero where that makes the loss infinite."""
    totals, weights = data.survey.slices[mode]
    unreached = np.flatnonzero(~columns.any(axis=1) & ((weights if data.rule.fill else totals) > 0))
    if not len(unreached):
        return
    with np.errstate(all="ignore"):
        near, nearer = (
            data.divergence.value(1.0, np.float64(y), *data.divergence.parameters) for y in (1e-15, 1e-30)
        )
    if not nearer < 1.5 * near:
        raise ValueError(
            f"fixed[{mode}] is zero in {len(unreached)} whole rows, the first at index {unreached[0]}, "
            f"where the data are not, so the loss under {data.divergence!r} is infinite: drop or mask those "
            "slices, or add a small number to the factor"
        )
