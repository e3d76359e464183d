"""`factorize`: checks a request, runs it and reports on it."""

import contextlib
import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from nnfactor import _arguments as arguments
from nnfactor.fit.checkpoint import Checkpoint
from nnfactor.fit.progress import Progress
from nnfactor.fit.request import check_request
from nnfactor.fit.several import Starts, Sweep, peek_seed
from nnfactor.fit.stability import best_of
from nnfactor.fit.tuning import choose_shrinkage
from nnfactor.kernels.threads import limit_threads
from nnfactor.plugin import Divergence
from nnfactor.result.factorization import Factorization

MAX_ITER = 2000
TOL = 1e-5


class ConvergenceWarning(UserWarning):
    """A fit ran out of sweeps."""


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
    shrinkage: float | str = "auto",
    fixed: Mapping[int, Any] | None = None,
    init: Any = "auto",
    solver: str = "auto",
    scale: str = "auto",
    max_iter: int = MAX_ITER,
    tol: float = TOL,
    n_init: int = 1,
    random_state: int | np.random.Generator | None = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
    callback: Callable[[Sweep], bool | None] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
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
    shrinkage : "auto" or float
        How strongly each factor's rows are drawn towards their mean, which keeps the model sensible in
        missing cells. "auto" is 0 unless the observed cells are too few for the rank, and is then chosen on
        held-out cells. At 0 it still shrinks the rows of slices with very few cells, after the last sweep.
        `solver="mu"` and `scale="raw"` turn it off.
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
    n_init : int
        The number of starts: the first as `init` says, the others random. The one with the lowest objective
        is returned, with the `stability` of its components across the others.
    random_state : int, Generator or None
        None draws a fresh seed.
    n_threads : int, optional
        By default, as many as Numba has.
    progress : bool, optional
        By default a bar appears on a terminal or in a notebook after two seconds.
    callback : function of a `Sweep`, optional
        Called after each sweep. Returning True stops the fit, and any starts still to come.
    checkpoint : path, optional
        Where the fit's state is saved as it goes. If the file exists, the same call resumes from it.
    """
    n_init, rng = arguments.whole_number(n_init, "n_init"), arguments.generator(random_state)
    request = check_request(
        data,
        rank,
        n_init=n_init,
        divergence=divergence,
        penalty=penalty,
        labels=labels,
        sample_mode=sample_mode,
        mask=mask,
        cell_weights=cell_weights,
        shrinkage=shrinkage,
        fixed=fixed,
        init=init,
        solver=solver,
        scale=scale,
        max_iter=max_iter,
        tol=tol,
    )
    bar = Progress(progress, n_init * max_iter)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function or None, not {callback!r}")
    if not isinstance(checkpoint, str | os.PathLike | None):
        raise TypeError(f"checkpoint must be the path of a file or None, not {checkpoint!r}")

    work = request.given.work(request.settings["rank"])
    with limit_threads(arguments.threads(n_threads), work), contextlib.ExitStack() as stack:
        prepared, keeper = request.prepare(), None
        if checkpoint is not None:
            seeds = {"n_init": n_init, "random_state": None if random_state is None else peek_seed(rng)}
            keeper = stack.enter_context(Checkpoint(checkpoint, prepared, {**request.settings, **seeds}))
        problem = request.problem(prepared)
        show = stack.enter_context(bar).show
        saved = keeper.shrinkage if keeper else None
        strength = choose_shrinkage(problem, show) if saved is None else saved
        starts = Starts(request, replace(problem, shrinkage=strength), n_init, rng, callback, keeper)
        fit = best_of(starts.fits(show))
    if not (fit.converged or starts.stopped or tol == 0):
        warnings.warn(
            f"the fit has not converged after max_iter={max_iter} sweeps; raise max_iter or tol",
            ConvergenceWarning,
            stacklevel=2,
        )
    for finding in fit.findings():
        warnings.warn(finding, stacklevel=2)
    return fit
