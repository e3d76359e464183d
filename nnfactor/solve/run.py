"""One start of a problem, from its first factors to its model."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnfactor.solve.finish import Model, tidy, to_model
from nnfactor.solve.loop import State
from nnfactor.solve.problem import Problem
from nnfactor.solve.starts import Supplied, start
from nnfactor.solve.thin_rows import with_thin_rows_shrunk

# A raw objective that has fallen this far below zero, against the loss of no fit at all, is unbounded.
_RUNAWAY = 1e6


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
        if saved:
            self._resume(*saved)
        else:
            lift = self.solver.sweeper.safe.geometric
            factors = start(problem.init, problem.data, problem.rank, problem.fixed, rng, lift=lift)
            self.state: State = self.solver.begin(factors)

    def _resume(self, state: State, history: list[float]) -> None:
        # Evaluating rebuilds what the next sweep reuses. The saved loss stays, as its rounding may differ.
        fresh = self.solver.begin(state.point.factors).point
        point = self.solver.objective.point(fresh.factors, state.point.loss, fresh.first_sums, fresh.memos)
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

    def result(self) -> tuple[Model, float, float, dict[int, np.ndarray]]:
        """The model as it stands, its loss and objective in the data's units, and its shrunk slices."""
        problem, objective = self.problem, self.solver.objective
        sort = not (problem.raw or isinstance(problem.init, Supplied))
        as_given = problem.raw or (isinstance(problem.init, Supplied) and problem.init.weights is None)
        point = tidy(objective, self.state.point)
        point, thin = with_thin_rows_shrunk(point, problem.data, problem.given, problem.thin)
        # Factors as given may not fit their dtype. Normalised, they do, and the weights take the rest.
        for normalise in (not as_given, not problem.raw):
            with np.errstate(over="ignore"):
                model = to_model(objective, point, problem.fixed, normalise, sort)
            if all(math.isfinite(array.max()) for array in ([model.weights] if normalise else model.factors)):
                break
        else:
            raise ValueError(f"the factors overflow {problem.data.result_dtype}: rescale the data")
        if problem.data.all_zero:
            return model, 0.0, 0.0, thin
        return model, point.loss * problem.data.loss_unit, objective.value(point), thin
