"""The one `prange` loop, which spreads any kernel over the threads.

A `parallel=True` function takes Numba seconds to compile, and more for all that it calls. So each kernel is
compiled once, serially, and this loop calls it by address. One thread, or a forked child, runs the very
same machine code without the loop.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, prange, typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from nnfactor.kernels import threads
from nnfactor.kernels.intrinsics import call, count_up, flush_denormals, restore_denormals
from nnfactor.kernels.jit import helper, specialize
from nnfactor.plugin import jit

# A frame holds the addresses of a task and of the kernel's body, to which the task hands the arguments.
_TASK, _BODY, _WORKERS, _FAILED, _ARGUMENTS, _FRAME_WORDS = 0, 1, 2, 3, 4, 192


class Call(NamedTuple):
    """One call of a kernel, ready to run. The frame only points at the arguments, so they are held too."""

    frame: np.ndarray
    workers: int
    arguments: tuple[Any, ...]


class Journal(list[Any]):
    """The calls of one `Recording`, which may come after an `upstream` one."""

    upstream: "Journal | None" = None

    def keeps_fresh(self, other: "Journal | None") -> bool:
        """Whether what was computed under `other` is up to date in each replay."""
        return other is self or (other is not None and other is self.upstream)


journal: ContextVar[Journal | None] = ContextVar("journal", default=None)
"""Where this thread's calls are noted, while it makes a `Recording`."""


class Kernel:
    """Decorates `body(worker, workers, *arguments)`, which does one worker's share of a job.

    Call the result as `kernel(workers, *arguments)`. Jobs are cut into tasks by their shape alone, so
    results do not depend on the number of workers.
    """

    def __init__(self, body: Callable[..., None]) -> None:
        self._body = body
        self._addresses: dict[int, int] = {}
        """Of the compiled body, for each task. There is a task for each combination of types."""

    def __call__(self, workers: int, *arguments: Any) -> None:
        frame = np.empty((1, _FRAME_WORDS), np.int64)
        task = self._pack(frame, workers, arguments)
        frame[0, _BODY] = self._addresses.get(task) or self._compile(task, arguments)
        run(frame, workers)
        if (calls := journal.get()) is not None:
            calls.append(Call(frame, workers, arguments))

    @functools.cached_property
    def _pack(self) -> Any:
        # Since Python 3.12, several threads may get here at once. All must go on with the first one's.
        return vars(self).setdefault("_pack", jit(specialize(_pack, self._body.__qualname__)))

    @functools.cached_property
    def _compiled(self) -> Any:
        compiled = jit(specialize(self._body, ""), _nrt=False, no_cpython_wrapper=True)
        return vars(self).setdefault("_compiled", compiled)

    def _compile(self, task: int, arguments: tuple[Any, ...]) -> int:
        """By itself, since Numba would optimise it once more inside any function that named it."""
        kinds = (types.int64, types.int64, *map(typeof, arguments))
        self._compiled.compile(kinds)
        compiled = self._compiled.overloads[kinds]
        self._addresses[task] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        return self._addresses[task]


def run(frames: np.ndarray, workers: int) -> None:
    """Run each row of `frames` in turn. None of them may have more than `workers`."""
    if not (_twin(False)(frames) if workers == 1 else threads.launch(_twin(True), workers, frames)):
        raise RuntimeError("a compiled kernel raised an exception")


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view, so that writable and read-only arrays share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


@helper
def share(worker: int, workers: int, tasks: int) -> range:
    """This worker's run of `tasks` equal tasks."""
    return range(tasks * worker // workers, tasks * (worker + 1) // workers)


@helper
def claim(visits: np.ndarray, worker: int, workers: int, turn: int) -> int:
    """The task for this turn, or -1 if another worker came first. Each takes a turn for every task.

    A worker begins with its own share, which its cache may still hold, and then helps those on slower cores.
    `visits` has a count for each task. They start at zero, and end as multiples of `workers`, for a replay.
    """
    task = (share(worker, workers, len(visits)).start + turn) % len(visits)
    return -1 if count_up(int64(visits.ctypes.data) + 8 * task) % workers else task


@helper
def _work(task: int, worker: int, workers: int, frame: int) -> None:
    before = flush_denormals()
    call(task, (worker, workers, frame))
    restore_denormals(before)


def _spread(frames: np.ndarray) -> bool:
    for row in range(len(frames)):
        task, workers = frames[row, _TASK], frames[row, _WORKERS]
        frame = int64(frames.ctypes.data) + row * frames.strides[0]
        if workers == 1:
            _work(task, int64(0), workers, frame)
        else:
            for worker in prange(workers):
                _work(task, int64(worker), workers, frame)
        if frames[row, _FAILED]:
            return False
    return True


@functools.cache
def _twin(parallel: bool) -> Any:
    return jit(specialize(_spread, str(parallel)), parallel=parallel)


def _pack(frame: np.ndarray, workers: int, arguments: tuple[Any, ...]) -> int:
    task = _as_task(frame.ctypes.data, arguments)
    frame[0, _TASK], frame[0, _WORKERS], frame[0, _FAILED] = task, workers, 0
    return task


@intrinsic
def _as_task(typing_context: Any, frame: Any, arguments: Any) -> Any:
    """Store `arguments` in the frame. Return a C function of (worker, workers, frame) that runs its body."""
    kinds, word = (types.int64, types.int64, *arguments), ir.IntType(64)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        def slot(build: Any, address: Any, index: int, kind: Any) -> Any:
            return build.inttoptr(build.add(address, word(8 * index)), kind.as_pointer())

        packed = values[1].type
        assert context.get_abi_sizeof(packed) <= 8 * (_FRAME_WORDS - _ARGUMENTS)
        builder.store(values[1], slot(builder, values[0], _ARGUMENTS, packed))
        task = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [word] * 3), "task")
        task.linkage = "internal"
        inner = ir.IRBuilder(task.append_basic_block())
        worker, workers, address = task.args
        unpacked = cgutils.unpack_tuple(inner, inner.load(slot(inner, address, _ARGUMENTS, packed)))
        kind = context.call_conv.get_function_type(types.none, kinds).as_pointer()
        body = inner.load(slot(inner, address, _BODY, kind))
        status, _ = context.call_conv.call_function(
            inner, body, types.none, kinds, [worker, workers, *unpacked]
        )
        with inner.if_then(status.is_error, likely=False):
            inner.store(word(1), slot(inner, address, _FAILED, word))
        inner.ret_void()
        return builder.ptrtoint(task, word)

    return types.int64(frame, arguments), emit
