"""Records the kernel calls that a function makes, to make them again without the Python in between.

A recording reads and writes the very arrays that it was made on. So all that the function computes from its
inputs must be computed by kernels or under `in_numpy`, and it must not branch on their values.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from nnfactor.kernels.parallel import Call, Journal, journal, run

Result = TypeVar("Result")


class Recording(Generic[Result]):
    """Its first call is `function(*arguments)`. Later ones refill that result from the inputs' values.

    It may reuse the work of a recording that it comes `after`, if that runs whenever their inputs change.
    """

    def __init__(
        self, function: Callable[..., Result], *arguments: Any, after: "Recording[Any] | None" = None
    ) -> None:
        self._function, self._calls = functools.partial(function, *arguments), Journal()
        self._calls.upstream = after._calls if after else None
        self._steps: list[Callable[[], None]] = []

    def __call__(self) -> Result:
        if not self._calls:
            self._result = _with_journal(self._calls, self._function)
            return self._result
        if not self._steps:
            self._steps = list(_joined(self._calls))
        for step in self._steps:
            step()
        return self._result


def in_numpy(outputs: Sequence[np.ndarray], function: Callable[..., Any], *arguments: Any) -> None:
    """Broadcast each result of `function(*arguments)`, found in any way, into one of the `outputs`."""

    def fill() -> None:
        for output, result in zip(outputs, function(*arguments), strict=True):
            output[...] = result

    _with_journal(None, fill)
    if (calls := journal.get()) is not None:
        calls.append(fill)


def _with_journal(calls: Journal | None, function: Callable[[], Result]) -> Result:
    token = journal.set(calls)
    try:
        return function()
    finally:
        journal.reset(token)


def _joined(calls: Journal) -> Iterator[Callable[[], None]]:
    """Each run of kernel calls becomes a single call of compiled code."""
    for compiled, group in itertools.groupby(calls, lambda call: isinstance(call, Call)):
        if compiled:
            frames, workers, _ = zip(*group, strict=True)
            yield functools.partial(run, np.concatenate(frames), max(workers))
        else:
            yield from group
