"""A request for a fit: its arguments checked, the problem that they pose, and a run of it as a result."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.data.intake import Input, named_input
from nnfactor.data.names import Axis, check_row_order, check_same_order
from nnfactor.data.prepared import Data
from nnfactor.plugin import Divergence
from nnfactor.result.factorization import Factorization
from nnfactor.solve.counts import slice_counts
from nnfactor.solve.problem import Problem
from nnfactor.solve.run import Run
from nnfactor.solve.strengths import with_strengths


@dataclass(frozen=True)
class Request:
    """Nothing has been read or compiled yet."""

    given: Input
    axes: tuple[Axis, ...]
    divergence: Divergence
    settings: Mapping[str, Any]
    """The fields of a `Problem` that the call sets."""

    def prepare(self) -> Data:
        """Read and check the cells."""
        working = self.divergence.simplified()
        return Data(self.given.storage(working, self.settings["rank"]), working, self.given.dtype)

    def problem(self, data: Data) -> Problem:
        plain = self.settings["shrinkage"] == 0
        counts = [] if plain or data.survey.complete else slice_counts(data, self.given)
        return with_strengths(Problem(data, self.given, **self.settings, plain=plain, counts=counts))

    def result(self, run: Run, unless_converged: str) -> Factorization:
        problem, slices = run.problem, run.problem.data.survey.slices
        model, loss, objective, thin = run.result()
        return Factorization(
            weights=model.weights,
            factors=model.factors,
            loss=loss,
            cell_loss=loss / problem.data.total_weight,
            objective=objective,
            history=np.array(run.history),
            converged=run.verdict is not None,
            stop_reason=run.verdict or unless_converged,
            divergence=self.divergence,
            penalties=tuple(problem.placements),
            shrinkage=problem.shrinkage or 0.0,
            plain=problem.plain,
            thin=thin,
            sample_mode=problem.sample_mode,
            scale="raw" if problem.raw else "auto",
            unit=problem.data.scale.unit,
            zero_floor=problem.data.scale.zero_floor,
            n_missing=problem.data.survey.missing,
            dead_components=model.dead_components,
            unobserved={
                mode: np.flatnonzero(weights == 0)
                for mode in problem.data.with_blanks
                if not (weights := slices[mode][1]).all()
            },
            sample_totals=slices[problem.sample_mode][0],
            axes=self.axes,
        )


def check_request(
    data: Any,
    rank: Any,
    *,
    n_init: int,
    divergence: Any,
    penalty: Any,
    labels: Any,
    sample_mode: Any,
    mask: Any,
    cell_weights: Any,
    fixed: Any,
    init: Any,
    solver: Any,
    scale: Any,
    max_iter: Any,
    tol: Any,
    shrinkage: Any,
) -> Request:
    """The arguments are those of `factorize`."""
    given, axes = named_input(data, mask, cell_weights)
    shape, rank = given.shape, arguments.whole_number(rank, "rank")
    arguments.check_fit_memory(shape, rank, given.dtype, n_init)
    divergence = arguments.divergence(divergence)
    sample_mode = arguments.mode_number(sample_mode, "sample_mode", len(shape))
    raw = arguments.choice(scale, "scale", ("auto", "raw")) == "raw"
    labelled, fixed = fixed or {}, arguments.fixed_columns(fixed, shape, rank)
    frozen = {mode for mode, columns in fixed.items() if columns.shape[1] == rank}
    settings = {
        "rank": rank,
        "placements": arguments.placements(penalty, len(shape), sample_mode, raw, frozen),
        "classes": arguments.classes(labels, shape, sample_mode),
        "sample_mode": sample_mode,
        "fixed": fixed,
        "init": arguments.init(init, shape, rank),
        "accelerated": arguments.choice(solver, "solver", ("auto", "mu")) == "auto",
        "raw": raw,
        "max_iter": arguments.whole_number(max_iter, "max_iter"),
        "tol": arguments.tolerance(tol),
        "shrinkage": arguments.shrinkage(shrinkage, raw),
    }
    if settings["shrinkage"] is None and (raw or not settings["accelerated"]):
        settings["shrinkage"] = 0.0  # These are the papers' own objectives.
    if axes:
        _check_order(axes, labels, sample_mode, labelled, init)
    return Request(given, axes or (Axis(),) * len(shape), divergence, settings)


def _check_order(axes: tuple[Axis, ...], labels: Any, sample_mode: int, fixed: Any, init: Any) -> None:
    """These arguments are read by position, so any labels of their own must come in the data's order."""
    check_row_order(labels, axes[sample_mode], "labels")
    for mode, columns in fixed.items():
        check_row_order(columns, axes[mode], f"fixed[{mode}]")
    if isinstance(init, Factorization):
        for own, axis in zip(init.axes, axes, strict=True):
            check_same_order(own.labels, axis, "init")
    elif isinstance(init, list | tuple):
        for factor, axis in zip(init, axes, strict=False):
            check_row_order(factor, axis, "init")
