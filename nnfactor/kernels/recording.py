"""Records the kernel calls that a function makes, to make them again without the Python in between.

A recording reads and writes the very arrays that it was made on. So all that the function computes from its
inputs must be computed by kernels or under `in_numpy`, and it must not branch on their values.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from nnfactor.kernels.parallel import Call, journal, run

Result = TypeVar("Result")


class Recording(Generic[Result]):
    """Calls `function`. Each `replay` refills the arrays of its `result` from what its inputs hold then."""

    def __init__(self, function: Callable[[], Result]) -> None:
        self._calls: list[Any] = []
        self.result = _with_journal(self._calls, function)

    def replay(self) -> None:
        for step in self._steps:
            step()

    @functools.cached_property
    def _steps(self) -> list[Callable[[], None]]:
        return list(_joined(self._calls))


def in_numpy(function: Callable[..., tuple[np.ndarray, ...]], *arguments: Any) -> tuple[np.ndarray, ...]:
    """`function(*arguments)`, which computes arrays in any way, such that a recording calls it again."""
    if (calls := journal.get()) is None:
        return function(*arguments)
    results = tuple(map(np.array, _with_journal(None, functools.partial(function, *arguments))))

    def again() -> None:
        for result, fresh in zip(results, function(*arguments), strict=True):
            result[...] = fresh

    calls.append(again)
    return results


def _with_journal(calls: list[Any] | None, function: Callable[[], Result]) -> Result:
    token = journal.set(calls)
    try:
        return function()
    finally:
        journal.reset(token)


def _joined(calls: list[Any]) -> Iterator[Callable[[], None]]:
    """Each run of kernel calls becomes a single call of compiled code."""
    for compiled, group in itertools.groupby(calls, lambda call: isinstance(call, Call)):
        if compiled:
            frames, workers, _ = zip(*group, strict=True)
            yield functools.partial(run, np.concatenate(frames), max(workers))
        else:
            yield from group
