"""Runs the starts of one problem: side by side where one alone cannot keep the cores busy, else in turn."""

import copy
import functools
import math
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace

import numpy as np

from nnfactor.data.dense import Dense
from nnfactor.data.sparse import Sparse
from nnfactor.fit.checkpoint import Checkpoint
from nnfactor.fit.request import Request
from nnfactor.kernels.threads import available_threads, limit_threads
from nnfactor.result.factorization import Factorization
from nnfactor.solve.problem import Problem
from nnfactor.solve.run import Run

# Multiply-adds in a pass over the data, for each thread. With less than the first, a sweep is mostly Python,
# and threads fight over the interpreter's lock. With more than the second, the kernels spread one start well.
_LEAST_WORK, _AMPLE_WORK = 200_000, 10_000_000
_POLL_S = 0.1


class Sweep:
    """What a callback is told after each sweep."""

    def __init__(self, start: int, run: Run, result: Callable[[], Factorization]) -> None:
        self.start = start
        """Which of the `n_init` starts took it, from 0."""
        self.n_iter = run.state.n_iter
        self.loss = run.state.point.loss * run.problem.data.loss_unit
        self.objective = run.history[-1]
        self.result = result
        """Builds this start's `Factorization` so far, when called during the callback."""


class Starts:
    """Start 0 begins as the request says, from `rng`. The others begin at random, each from its own seed."""

    def __init__(
        self,
        request: Request,
        problem: Problem,
        count: int,
        rng: np.random.Generator,
        callback: Callable[[Sweep], bool | None] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self._request, self._problem, self._count, self._rng = request, problem, count, rng
        self._callback, self._checkpoint = callback, checkpoint
        self._seed = peek_seed(rng) if count > 1 else 0
        self._sweeps, self._objectives = [0] * count, [math.inf] * count
        self.stopped = False

    def fits(self, show: Callable[[int, float], None]) -> list[Factorization]:
        """Run them. `show` is told, on this thread, the sweeps taken or spared and the lowest objective."""

        def report() -> None:
            show(sum(self._sweeps), min(self._objectives))

        if (workers := self._workers()) == 1:
            return [self._fit(start, report) for start in range(self._count) if not self.stopped]
        return self._side_by_side(workers, report)

    def _workers(self) -> int:
        data = self._problem.data
        # A callback sees every sweep in order, on the caller's thread. Blocks are read for one start only.
        if self._count == 1 or self._callback or not isinstance(data.storage, Dense | Sparse):
            return 1
        work, threads = (data.storage.size + sum(data.shape)) * self._problem.rank, available_threads()
        workers = max(min(threads, work // _LEAST_WORK), 1)
        # With few starts, cores would idle while the last one ends.
        return workers if work <= _AMPLE_WORK * threads and self._count >= 2 * workers else 1

    def _side_by_side(self, workers: int, report: Callable[[], None]) -> list[Factorization]:
        def alone(start: int) -> Factorization:
            with limit_threads(1):
                return self._fit(start, lambda: None)

        pool = ThreadPoolExecutor(workers, "nnfactor")
        try:
            futures = [pool.submit(alone, start) for start in range(self._count)]
            pending = set(futures)
            while pending:
                done, pending = wait(pending, _POLL_S, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                report()
            return [future.result() for future in futures]
        except BaseException:
            self.stopped = True
            raise
        finally:
            pool.shutdown(cancel_futures=True)

    def _fit(self, start: int, report: Callable[[], None]) -> Factorization:
        run, checkpoint = self._begin(start), self._checkpoint
        result = functools.partial(self._request.result, run)
        for _ in run:
            if checkpoint:
                checkpoint.note(start, run)
            self._sweeps[start], self._objectives[start] = run.state.n_iter, run.history[-1]
            report()
            if self._callback and self._callback(Sweep(start, run, lambda: result("it is still running"))):
                self.stopped = True
            if self.stopped:
                return result("the callback stopped it")
        self._sweeps[start] = run.problem.max_iter
        return result(f"it reached max_iter={run.problem.max_iter}")

    def _begin(self, start: int) -> Run:
        problem, rng = self._problem, self._rng
        if start:
            problem, rng = replace(problem, init="random"), np.random.default_rng([self._seed, start])
        return Run(problem, rng, self._checkpoint.saved(start) if self._checkpoint else None)


def peek_seed(rng: np.random.Generator) -> int:
    """A seed that follows from the state of `rng`, which stays as it is."""
    return int(copy.deepcopy(rng).integers(2**63))
