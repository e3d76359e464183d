"""`factorize`: checks a request, runs it and reports on it."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor._progress import Progress
from nnfactor._result import Factorization
from nnfactor.data.intake import Input
from nnfactor.data.names import Axis, separate_names
from nnfactor.data.prepared import Data
from nnfactor.kernels.threads import limit_threads
from nnfactor.plugin import Divergence
from nnfactor.solve.problem import Problem, Run
from nnfactor.solve.strengths import with_strengths

MAX_ITER = 1000
TOL = 1e-5


class ConvergenceWarning(UserWarning):
    """A fit ran out of sweeps."""


class Sweep:
    """What a callback is told after each sweep."""

    def __init__(self, run: Run, result: Callable[[], Factorization]) -> None:
        self.n_iter = run.state.n_iter
        self.loss = run.state.point.loss * run.problem.data.loss_unit
        self.objective = run.history[-1]
        self.result = result
        """Builds the `Factorization` so far, when called during the callback."""


def factorize(
    data: Any,
    rank: int,
    *,
    divergence: str | Divergence = "frobenius",
    penalty: Any = None,
    labels: Any = None,
    sample_mode: int = 0,
    mask: Any = None,
    cell_weights: Any = None,
    fixed: Mapping[int, Any] | None = None,
    init: Any = "auto",
    solver: str = "auto",
    scale: str = "auto",
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    random_state: int | np.random.Generator | None = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Sweep], bool | None] | None = None,
) -> Factorization:
    """Approximate a matrix or tensor by a sum of `rank` nonnegative rank-one components.

    Parameters
    ----------
    data : array of order 2 or more
        Dense, masked or sparse; a DataFrame or DataArray; or what `nnfactor.io.read` returns. NaN cells are
        missing. It is never written to.
    rank : int
        The number of components.
    divergence : str or Divergence
        "frobenius", "kl", "is", any other name in `available()`, or an object such as `Beta(0.5)`.
    penalty : str, Penalty, list of these, or {mode: ...}
        Without a mode, each penalty chooses its own.
    labels : sequence, optional
        The class of each sample, for supervised penalties such as "fisher".
    sample_mode : int
        The mode that holds the samples.
    mask : array of bool or "stored", optional
        True where a cell is observed. "stored": cells that sparse data do not store are missing, not zero.
    cell_weights : array, optional
        What each cell's loss is multiplied by.
    fixed : {mode: array of shape (size, columns)}, optional
        The leading columns of those modes' factors, which come back unchanged.
    init : "auto", "random", "svd", list of factors, (weights, factors) or Factorization
        The start.
    solver : "auto" or "mu"
        The fastest method that applies, or the plain multiplicative update.
    scale : "auto" or "raw"
        "auto": strengths are unit-free, and penalties act on the shape of each column. "raw": the loss plus
        strength times penalty, with data and factors as given.
    max_iter, tol : int, float
        Stop after `max_iter` sweeps, or once sweeps lower the objective by less than `tol` of itself.
    random_state : int, Generator or None
        None draws a fresh seed.
    n_threads : int, optional
        By default, as many as Numba has.
    progress : bool, optional
        By default a bar appears on a terminal or in a notebook after two seconds.
    callback : function of a `Sweep`, optional
        Called after each sweep. Returning True stops the fit.
    """
    values, axes = separate_names(data)
    given = Input(values, separate_names(mask)[0], separate_names(cell_weights)[0])
    shape, rank = given.shape, arguments.whole_number(rank, "rank")
    arguments.check_fit_memory(shape, rank, given.dtype)
    divergence = arguments.divergence(divergence)
    sample_mode = arguments.mode_number(sample_mode, "sample_mode", len(shape))
    raw = arguments.choice(scale, "scale", ("auto", "raw")) == "raw"
    fixed = arguments.fixed_columns(fixed, shape, rank)
    frozen = {mode for mode, columns in fixed.items() if columns.shape[1] == rank}
    settings: dict[str, Any] = {
        "placements": arguments.placements(penalty, len(shape), sample_mode, raw, frozen),
        "classes": arguments.classes(labels, shape, sample_mode),
        "init": arguments.init(init, shape, rank),
        "accelerated": arguments.choice(solver, "solver", ("auto", "mu")) == "auto",
        "max_iter": arguments.whole_number(max_iter, "max_iter"),
        "tol": arguments.tolerance(tol),
    }
    rng = arguments.generator(random_state)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function or None, not {callback!r}")
    axes = axes or (Axis(),) * len(shape)

    with limit_threads(None if n_threads is None else arguments.whole_number(n_threads, "n_threads")):
        working = divergence.simplified()
        prepared = Data(given.storage(working, rank), working, given.dtype)
        problem = with_strengths(
            Problem(prepared, rank, sample_mode=sample_mode, fixed=fixed, raw=raw, **settings)
        )
        run, stopped = Run(problem, rng), False
        with Progress(progress, max_iter) as bar:
            for _ in run:
                bar.show(run.state.n_iter, run.history[-1])
                if callback and callback(
                    Sweep(run, lambda: _result(run, divergence, axes, "it is still running"))
                ):
                    stopped = True
                    break
        fit = _result(
            run, divergence, axes, "the callback stopped it" if stopped else f"it reached max_iter={max_iter}"
        )
    if not (fit.converged or stopped or tol == 0):
        warnings.warn(
            f"the fit has not converged after max_iter={max_iter} sweeps; raise max_iter or tol",
            ConvergenceWarning,
            stacklevel=2,
        )
    for finding in fit.findings():
        warnings.warn(finding, stacklevel=2)
    return fit


def _result(run: Run, divergence: Divergence, axes: tuple[Axis, ...], unless_converged: str) -> Factorization:
    problem, slices = run.problem, run.problem.data.survey.slices
    model, loss, objective = run.result()
    return Factorization(
        weights=model.weights,
        factors=model.factors,
        loss=loss,
        objective=objective,
        history=np.array(run.history),
        converged=run.verdict is not None,
        stop_reason=run.verdict or unless_converged,
        divergence=divergence,
        penalties=tuple(problem.placements),
        sample_mode=problem.sample_mode,
        scale="raw" if problem.raw else "auto",
        unit=problem.data.scale.unit,
        zero_floor=problem.data.scale.zero_floor,
        n_missing=problem.data.survey.missing,
        dead_components=model.dead_components,
        unobserved={
            mode: np.flatnonzero(weights == 0)
            for mode, (_, weights) in enumerate(slices)
            if not weights.all()
        },
        sample_totals=slices[problem.sample_mode][0],
        axes=axes,
    )
