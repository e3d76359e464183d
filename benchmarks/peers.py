"""The rival libraries, each behind two calls: a recorded run from a given start, and its default call.

A recorded run is one call of the library's public function, with early stopping off and the data already in
the layout that it wants. A wrapper round one of its inner functions hands each sweep to the `Recorder`.
"""

import contextlib
import functools
import importlib.util
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import scipy.sparse

from benchmarks.inputs import Task
from benchmarks.trajectory import Recorder

Factors = list[np.ndarray]
# pyttb's default is 1000 outer iterations, which take over an hour on the dense tensors.
PYTTB_SECONDS = 30


class Fit(NamedTuple):
    seconds: float
    factors: Factors
    converged: bool | None


@dataclass(frozen=True)
class Peer:
    name: str
    module: str
    sweeps: int
    """How many it takes in a race."""
    takes: Callable[[Task], bool]
    run: Callable[[Task, Factors, int, int], Recorder]
    """(task, start, sweeps, threads) -> its sweeps."""
    default: Callable[[Task, int], Fit] | None
    """(task, threads) -> its plain call, unless another variant of the library is the default."""
    every_sweep: bool = True
    """Whether a run records every sweep, or only its last."""


def peers_for(task: Task) -> list[Peer]:
    """The installed peers that can fit `task` in its dtype."""
    return [peer for peer in PEERS if peer.takes(task) and importlib.util.find_spec(peer.module)]


@contextlib.contextmanager
def _after(owner: Any, name: str, watch: Callable[..., None]) -> Iterator[None]:
    """Call watch(result, *arguments) after each call of `owner.name`."""
    function = getattr(owner, name)

    def watched(*arguments: Any, **keywords: Any) -> Any:
        result = function(*arguments, **keywords)
        watch(result, *arguments, **keywords)
        return result

    with mock.patch.object(owner, name, watched):
        yield


def _timed(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def _sklearn(solver: str, task: Task, start: Factors, sweeps: int, threads: int) -> Recorder:
    from sklearn.decomposition import _nmf, non_negative_factorization

    def descended(_: float, data: Any, moved: np.ndarray, other: np.ndarray, *rest: Any) -> None:
        if next(halves) % 2:
            clock.record([other, moved])

    def multiplied(h: np.ndarray, data: Any, w: np.ndarray, *rest: Any, **keywords: Any) -> None:
        clock.record([w, h.T])

    w, h, halves = start[0].copy(), start[1].T.copy(), iter(range(2 * sweeps))
    settings = {"init": "custom", "solver": solver, "beta_loss": task.beta, "tol": 0, "max_iter": sweeps}
    with (
        _after(_nmf, "_update_coordinate_descent", descended),
        _after(_nmf, "_multiplicative_update_h", multiplied),
    ):
        clock = Recorder()
        non_negative_factorization(task.data, w, h, task.rank, **settings)
    return clock


def _sklearn_default(solver: str, task: Task, threads: int) -> Fit:
    from sklearn.decomposition import NMF

    model = NMF(task.rank, solver=solver, beta_loss=task.beta, random_state=0)
    seconds, w = _timed(lambda: model.fit_transform(task.data))
    return Fit(seconds, [w, model.components_.T], model.n_iter_ < model.max_iter)


@contextlib.contextmanager
def _torch_data(task: Task, threads: int) -> Iterator[Any]:
    """The transposed data, so that torchnmf updates the rows' factor first, as the others do."""
    import torch

    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    try:
        if task.sparse:
            cells = task.data.T.tocoo()
            yield torch.sparse_coo_tensor(
                torch.tensor(np.array(cells.coords)), cells.data, cells.shape
            ).coalesce()
        else:
            yield torch.from_numpy(task.data.T.copy())
    finally:
        torch.set_flush_denormal(False)


def _torchnmf(task: Task, start: Factors, sweeps: int, threads: int) -> Recorder:
    import torch
    from torchnmf import nmf

    def updated(_: None, first: Any, second: Any, factor: Any, *rest: Any) -> None:
        if factor is model.H:
            clock.record([model.W.detach().numpy(), model.H.detach().numpy()])

    with (
        _torch_data(task, threads) as data,
        _after(nmf, "_double_backward_update", updated),
        _after(nmf, "_sp_double_backward_update", updated),
        # It has no switch for the loss that it finds every ten sweeps, so that goes off the clock.
        _after(nmf.tqdm, "set_postfix", lambda *_, **__: clock.restart()),
    ):
        model = nmf.NMF(data.shape, task.rank)
        model.W.data, model.H.data = (torch.tensor(factor) for factor in start)
        clock = Recorder()
        model.fit(data, task.beta, tol=-math.inf, max_iter=sweeps)
    return clock


def _torchnmf_default(task: Task, threads: int) -> Fit:
    import torch
    from torchnmf.nmf import NMF

    torch.manual_seed(0)
    with _torch_data(task, threads) as data:
        model = NMF(data.shape, task.rank).to(data.dtype)
        seconds, sweeps = _timed(lambda: model.fit(data, task.beta))
    return Fit(seconds, [model.W.detach().numpy(), model.H.detach().numpy()], sweeps < 200)


def _tensorly(function: str, task: Task, start: Factors, sweeps: int, threads: int) -> Recorder:
    from tensorly.decomposition import _nn_cp

    product, products = _nn_cp.unfolding_dot_khatri_rao, iter(range(sweeps * len(start)))

    def watched(tensor: np.ndarray, model: Any, mode: int) -> np.ndarray:
        if next(products) and mode == 0:
            clock.record(model[1])
        return product(tensor, model, mode)

    init = np.ones(task.rank, task.data.dtype), [factor.copy() for factor in start]
    with mock.patch.object(_nn_cp, "unfolding_dot_khatri_rao", watched):
        clock = Recorder()
        clock.record(getattr(_nn_cp, function)(task.data, task.rank, sweeps, init, tol=0).factors)
    return clock


def _tensorly_default(function: str, task: Task, threads: int) -> Fit:
    import tensorly.decomposition

    fit = getattr(tensorly.decomposition, function)
    seconds, (model, errors) = _timed(lambda: fit(task.data, task.rank, random_state=0, return_errors=True))
    return Fit(seconds, weighted(*model), len(errors) < 100)


def _pyttb_data(task: Task) -> Any:
    import pyttb

    if not task.sparse:
        return pyttb.tensor(np.asfortranarray(task.data))
    cells = task.data.tocoo()
    return pyttb.sptensor(np.array(cells.coords, np.int64).T, cells.data[:, None], cells.shape)


@contextlib.contextmanager
def _pyttb_solver() -> Iterator[Callable[..., Any]]:
    """`cp_apr` without its closing log-likelihood, a Python loop over every cell."""
    module = importlib.import_module("pyttb.cp_apr")
    with mock.patch.object(module, "tt_loglikelihood", lambda *_: 0.0):
        yield functools.partial(module.cp_apr, printitn=0)


def _pyttb(task: Task, start: Factors, sweeps: int, threads: int) -> Recorder:
    import pyttb

    def normalized(_: Any, model: Any, mode: int | None = None, **keywords: Any) -> None:
        if mode == len(start) - 1:
            clock.record(weighted(model.weights, model.factor_matrices))

    data, init = _pyttb_data(task), pyttb.ktensor([np.asfortranarray(factor) for factor in start])
    with _pyttb_solver() as cp_apr, _after(pyttb.ktensor, "normalize", normalized):
        clock = Recorder()
        cp_apr(data, task.rank, init=init, maxiters=sweeps, maxinneriters=10, stoptol=0)
    return clock


def _pyttb_default(task: Task, threads: int) -> Fit:
    data = _pyttb_data(task)
    np.random.seed(0)  # noqa: NPY002 (pyttb draws its start from the global state)
    with _pyttb_solver() as cp_apr:
        seconds, (model, _, log) = _timed(lambda: cp_apr(data, task.rank, stoptime=PYTTB_SECONDS))
    return Fit(seconds, weighted(model.weights, model.factor_matrices), bool(log["kktViolations"][-1] < 1e-4))


def _planc_data(task: Task) -> Any:
    return scipy.sparse.csc_matrix(task.data) if task.sparse else np.asfortranarray(task.data)


def _planc(algorithm: str, task: Task, start: Factors, sweeps: int, threads: int) -> Recorder:
    import pyplanc

    data, (w, h) = _planc_data(task), (factor.copy("F") for factor in start)
    clock = Recorder()
    fit = pyplanc.nmf(data, task.rank, sweeps, algorithm, threads, Winit=w, Hinit=h)
    clock.record([fit.W, fit.H])
    return clock


def _planc_default(task: Task, threads: int) -> Fit:
    import pyplanc

    data = _planc_data(task)
    seconds, fit = _timed(lambda: pyplanc.nmf(data, task.rank, ncores=threads))
    return Fit(seconds, [fit.W.copy(), fit.H.copy()], None)


def weighted(weights: np.ndarray, factors: Factors) -> Factors:
    """The same model without weights."""
    return [factors[0] * weights.astype(np.float64), *factors[1:]]


def _matrix(task: Task) -> bool:
    return task.data.ndim == 2


def _squares(task: Task) -> bool:
    return _matrix(task) and task.beta == 2


def _dense_squares(task: Task) -> bool:
    return not task.sparse and task.beta == 2


def _double_counts(task: Task) -> bool:
    return task.beta == 1 and task.data.dtype == np.float64


def _double_squares(task: Task) -> bool:
    return _squares(task) and task.data.dtype == np.float64


def _variant(name: str, *functions: Callable[..., Any]) -> list[Any]:
    return [functools.partial(function, name) for function in functions]


PEERS = [
    Peer("scikit-learn cd", "sklearn", 200, _squares, *_variant("cd", _sklearn, _sklearn_default)),
    Peer("scikit-learn mu", "sklearn", 200, _matrix, *_variant("mu", _sklearn, _sklearn_default)),
    Peer("torchnmf", "torchnmf", 200, _matrix, _torchnmf, _torchnmf_default),
    *(
        Peer(
            f"TensorLy {name}", "tensorly", 100, _dense_squares, *_variant(call, _tensorly, _tensorly_default)
        )
        for name, call in (("HALS", "non_negative_parafac_hals"), ("MU", "non_negative_parafac"))
    ),
    Peer("pyttb", "pyttb", 10, _double_counts, _pyttb, _pyttb_default),
    *(
        Peer(
            f"pyplanc {name}", "pyplanc", 30, _double_squares, functools.partial(_planc, name), default, False
        )
        for name, default in (("hals", None), ("admm", None), ("anlsbpp", _planc_default))
    ),
]
