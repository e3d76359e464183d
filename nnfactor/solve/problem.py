"""One fit from its start to its end."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nnfactor.data.intake import Input
from nnfactor.data.prepared import Data
from nnfactor.solve.exposure import thin_slices
from nnfactor.solve.finish import Model, tidy, to_model
from nnfactor.solve.loop import Solver, State
from nnfactor.solve.objective import Objective
from nnfactor.solve.penalties import Penalties, Placement, RawPenalties, ShapePenalties
from nnfactor.solve.shrinkage import priors
from nnfactor.solve.starts import Supplied, start
from nnfactor.solve.thin_rows import with_thin_rows_shrunk

# A raw objective that has fallen this far below zero, against the loss of no fit at all, is unbounded.
_RUNAWAY = 1e6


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
        if self.plain or self.shrinkage or self.data.all_zero:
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


class Saved(NamedTuple):
    """What a run can go on from. Of the state's point, only the factors and the loss are read."""

    state: State
    history: list[float]


class Run:
    """One start of a problem. Iterating over it takes the sweeps, and yields after each."""

    def __init__(self, problem: Problem, rng: np.random.Generator, saved: Saved | None = None) -> None:
        self.problem, self.solver = problem, problem.solver()
        self.history: list[float] = []
        self.verdict = "the data are all zero" if problem.data.all_zero else None
        """Why it has converged, if it has."""
        self.thin: dict[int, np.ndarray] = {}
        """The slices whose rows got the shrinkage in the last `result`."""
        if saved:
            self._resume(*saved)
        else:
            lift = self.solver.sweeper.safe.geometric
            factors = start(problem.init, problem.data, problem.rank, problem.fixed, rng, lift=lift)
            self.state: State = self.solver.begin(factors)

    def _resume(self, state: State, history: list[float]) -> None:
        # Evaluating rebuilds what the next sweep reuses. The saved loss stays, as its rounding may differ.
        point = replace(self.solver.begin(state.point.factors).point, loss=state.point.loss)
        self.state, self.history = replace(state, point=point), history[: state.n_iter]
        self.verdict = self.solver.verdict(self.state, self.problem.tol)

    def __iter__(self) -> Iterator["Run"]:
        problem, objective = self.problem, self.solver.objective
        while self.verdict is None and self.state.n_iter < problem.max_iter:
            going_on = self.state.n_iter + 1 < problem.max_iter
            self.state = self.solver.advance(self.state, going_on)
            if objective.raw and self.state.point.penalty < -_RUNAWAY * problem.data.typical_loss:
                raise ValueError(
                    "the raw objective is unbounded below and the factors ran away: "
                    'weaken the penalty that rewards growth, or use scale="auto"'
                )
            self.verdict = self.solver.verdict(self.state, problem.tol)
            settled = self.verdict and problem.tol and not self.state.stalled
            if settled and (restarted := self.solver.restart_weak(self.state, problem.tol)):
                self.state, self.verdict = restarted, None
            if not self.state.stalled:
                # A rise within rounding is accepted, so that a fit goes on where its gains are as small.
                self.history.append(min([objective.value(self.state.point), *self.history[-1:]]))
                yield self

    def result(self) -> tuple[Model, float, float]:
        """The model as it stands, with its loss and objective in the data's units."""
        problem, objective = self.problem, self.solver.objective
        sort = not (problem.raw or isinstance(problem.init, Supplied))
        as_given = problem.raw or (isinstance(problem.init, Supplied) and problem.init.weights is None)
        point = tidy(objective, self.state.point)
        if problem.thin:
            point, self.thin = with_thin_rows_shrunk(point, problem.data, problem.given, problem.thin)
        # Factors as given may not fit their dtype. Normalised, they do, and the weights take the rest.
        for normalise in (not as_given, not problem.raw):
            with np.errstate(over="ignore"):
                model = to_model(objective, point, problem.fixed, normalise, sort)
            if all(math.isfinite(array.max()) for array in (model.weights, *model.factors)):
                break
        else:
            raise ValueError(f"the factors overflow {problem.data.result_dtype}: rescale the data")
        if problem.data.all_zero:
            return model, 0.0, 0.0
        return model, point.loss * problem.data.loss_unit, objective.value(point)
