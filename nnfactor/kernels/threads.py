"""How many threads a kernel may use, and what keeps its launch safe in any host process."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numba
from threadpoolctl import ThreadpoolController

# Multiply-adds, or their like in time, below which another thread costs more than it saves.
WORK_PER_THREAD = 200_000

_requested: ContextVar[int | None] = ContextVar("n_threads", default=None)


class _Process:
    """What the threads of this process share. A forked child starts afresh."""

    def __init__(self, serial: bool) -> None:
        self.serial = serial
        self.launch_lock = threading.Lock()
        self._blas_lock = threading.Lock()
        self._fits = 0
        self._blas_threads: list[int] = []

    def hold_blas(self) -> None:
        """The limit is process-wide, so the first of overlapping fits sets it and the last lifts it."""
        with self._blas_lock:
            if self._fits == 0:
                self._blas_threads = [library.num_threads for library in _blas()]
                for library in _blas():
                    library.set_num_threads(1)
            self._fits += 1

    def release_blas(self) -> None:
        with self._blas_lock:
            self._fits -= 1
            if self._fits == 0:
                for library, before in zip(_blas(), self._blas_threads, strict=True):
                    library.set_num_threads(before)


_process = _Process(serial=False)


def _after_fork() -> None:
    """GNU OpenMP kills a child that uses the pool its parent started, so such a child runs serially."""
    global _process
    try:
        numba.threading_layer()
    except ValueError:
        _process = _Process(serial=False)
    else:
        _process = _Process(serial=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def available_threads() -> int:
    """The threads that the calling thread's kernels may use."""
    if _process.serial:
        return 1
    requested = _requested.get()
    return numba.get_num_threads() if requested is None else min(requested, numba.config.NUMBA_NUM_THREADS)


def workers_for(work: float) -> int:
    """The threads worth starting for `work` multiply-adds."""
    worthwhile = int(work // WORK_PER_THREAD)
    return 1 if worthwhile < 2 else min(worthwhile, available_threads())


def launch(parallel_kernel: Any, workers: int, *arguments: Any) -> Any:
    """Run one parallel kernel at a time: Numba's workqueue layer aborts on concurrent launches."""
    with _process.launch_lock:
        before = numba.get_num_threads()
        if workers == before:
            return parallel_kernel(*arguments)
        numba.set_num_threads(workers)
        try:
            return parallel_kernel(*arguments)
        finally:
            numba.set_num_threads(before)


@contextlib.contextmanager
def limit_threads(n_threads: int | None, work: float = math.inf) -> Iterator[None]:
    """Give this thread's kernels at most `n_threads`, and hold BLAS to one: its idle threads spin.

    It starts none for products of very little `work`, in multiply-adds.
    """
    process, token = _process, _requested.set(n_threads or _requested.get())
    if holding := work > WORK_PER_THREAD:
        process.hold_blas()
    try:
        yield
    finally:
        _requested.reset(token)
        if holding:
            process.release_blas()


@functools.cache
def _blas() -> list[Any]:
    """Used directly, as threadpoolctl's `limit` takes as long as two small sweeps."""
    return ThreadpoolController().select(user_api="blas").lib_controllers
