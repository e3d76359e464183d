"""Portable vectors for code generators: LLVM lowers them to AVX-512, AVX2, SSE or NEON."""

import ctypes
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, codegen, config

from nnfactor.kernels.intrinsics import call_llvm

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(
    ","
)
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# A tile of 4 x TILE_VECTORS sums must stay in registers beside its operands: 32 of them, or 16.
TILE_VECTORS = 4 if {"+avx512f", "+neon"} & set(_FEATURES) else 3
# Bytes after each row of a scratch array. Rows a power of two apart would compete for the same cache sets.
PADDING = 64

INDEX = ir.IntType(64)
_INT32 = ir.IntType(32)

# Once it has freed a block this large, glibc reuses the arrays that a sweep frees instead of unmapping them.
np.empty(31 * 2**20, np.uint8)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, memory, -ctypes.addressof(ctypes.c_char.from_buffer(memory.data)) % 64)


class Operand:
    """An array argument of an intrinsic."""

    def __init__(self, context: Any, builder: Any, array_type: Any, value: Any) -> None:
        array = context.make_array(array_type)(context, builder, value)
        self.builder, self.data = builder, array.data
        self.element = context.get_data_type(array_type.dtype)
        self.itemsize = array_type.dtype.bitwidth // 8
        self.shape = cgutils.unpack_tuple(builder, array.shape)
        self.strides = cgutils.unpack_tuple(builder, array.strides)

    def at(self, *index: Any) -> Any:
        """A pointer to one element."""
        offset = INDEX(0)
        for position, stride in zip(index, self.strides, strict=True):
            offset = self.builder.add(offset, self.builder.mul(position, stride))
        address = self.builder.gep(self.builder.bitcast(self.data, cgutils.voidptr_t), [offset])
        return self.builder.bitcast(address, self.element.as_pointer())

    def contiguous(self) -> "Operand":
        """Promise that the last axis has unit stride."""
        self.strides[-1] = INDEX(self.itemsize)
        return self


class Vectors:
    """Emits loops and arithmetic on full-width vectors of one operand's element type."""

    def __init__(self, like: Operand) -> None:
        self.builder, self.itemsize = like.builder, like.itemsize
        self.lanes = VECTOR_BYTES // like.itemsize
        self.type = ir.VectorType(like.element, self.lanes)
        self._suffix = f"v{self.lanes}f{8 * like.itemsize}.p0"

    def blocks(self, count: Any, sizes: Iterable[int]) -> Iterator[tuple[list[Any], int]]:
        """Cover range(count) by a loop for each size in turn. Yields the block's indices, and its size."""
        build, done = self.builder, INDEX(0)
        for size in sizes:
            stop = build.sub(count, build.urem(build.sub(count, done), INDEX(size)))
            with cgutils.for_range_slice(build, done, stop, INDEX(size)) as (start, _):
                yield [build.add(start, INDEX(step)) for step in range(size)], size
            done = stop

    def spans(self, count: Any, widths: Iterable[int]) -> Iterator[tuple[list[Any], Any]]:
        """Cover range(count) by runs of vectors. Yields where each vector starts, and a ragged end's mask."""
        build, lanes = self.builder, INDEX(self.lanes)
        for vectors, _ in self.blocks(build.udiv(count, lanes), widths):
            yield [build.mul(vector, lanes) for vector in vectors], None
        rest = build.urem(count, lanes)
        with build.if_then(build.icmp_unsigned("!=", rest, INDEX(0))):
            positions = _constants(range(self.lanes))
            yield (
                [build.sub(count, rest)],
                build.icmp_signed("<", positions, self.splat(build.trunc(rest, _INT32))),
            )

    def splat(self, scalar: Any) -> Any:
        single = self.builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
        return self.builder.shuffle_vector(single, single, _constants([0] * self.lanes))

    def load(self, pointer: Any, mask: Any = None) -> Any:
        if mask is None:
            return self.builder.load(
                self.builder.bitcast(pointer, self.type.as_pointer()), align=self.itemsize
            )
        name = f"llvm.masked.load.{self._suffix}"
        return call_llvm(self.builder, name, self.type, pointer, _INT32(self.itemsize), mask, self.type(None))

    def store(self, vector: Any, pointer: Any, mask: Any = None) -> None:
        if mask is None:
            self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), self.itemsize)
        else:
            name = f"llvm.masked.store.{self._suffix}"
            call_llvm(self.builder, name, ir.VoidType(), vector, pointer, _INT32(self.itemsize), mask)

    def registers(self, rows: int, columns: int) -> list[list[Any]]:
        """A tile of sums, all zero, which LLVM keeps in registers."""
        zero: Callable[[], Any] = lambda: cgutils.alloca_once_value(self.builder, self.type(None))  # noqa: E731
        return [[zero() for _ in range(columns)] for _ in range(rows)]

    def accumulate(self, sums: list[list[Any]], lefts: list[Any], rights: list[Any]) -> None:
        """sums[i][j] += lefts[i] * rights[j]."""
        build, fused = self.builder, ("contract",)
        for row, left in zip(sums, lefts, strict=True):
            for total, right in zip(row, rights, strict=True):
                build.store(
                    build.fadd(build.load(total), build.fmul(left, right, flags=fused), flags=fused), total
                )

    def totals(self, vectors: list[Any]) -> Any:
        """The sum of each vector's lanes, as one short vector. Neighbours share their shuffles."""
        build, width = self.builder, self.lanes
        while width > 1 or len(vectors) > 1:
            pairs = (
                list(zip(vectors[::2], vectors[1::2], strict=True))
                if len(vectors) > 1
                else [(vectors[0],) * 2]
            )
            lanes = range(vectors[0].type.count * min(len(vectors), 2))
            if width == 1:
                vectors = [build.shuffle_vector(a, b, _constants(lanes)) for a, b in pairs]
                continue
            low, high = (
                _constants(i for i in lanes if (i % width < width // 2) == side) for side in (True, False)
            )
            vectors = [
                build.fadd(build.shuffle_vector(a, b, low), build.shuffle_vector(a, b, high))
                for a, b in pairs
            ]
            width //= 2
        return vectors[0]


def prefetch(builder: Any, pointer: Any) -> None:
    """Ask for the cache line at `pointer`, which need not be valid."""
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))


class Prefetcher:
    """Fetches rows of memory a cache line at a time, from a tuple (address, bytes in a row, row stride).

    A product steps it once per turn of its inner loop, so the next tile of data arrives behind arithmetic.
    """

    def __init__(self, builder: Any, rows: Any) -> None:
        address, self.length, self.stride = cgutils.unpack_tuple(builder, rows)
        self.builder = builder
        self.row, self.offset = (cgutils.alloca_once_value(builder, start) for start in (address, INDEX(0)))

    def step(self) -> None:
        build = self.builder
        row, offset = build.load(self.row), build.load(self.offset)
        prefetch(build, build.inttoptr(build.add(row, offset), cgutils.voidptr_t))
        finished = build.icmp_signed(">=", offset, self.length)
        build.store(build.select(finished, build.add(row, self.stride), row), self.row)
        build.store(build.select(finished, INDEX(0), build.add(offset, INDEX(64))), self.offset)


def _constants(values: Iterable[int]) -> Any:
    listed = list(values)
    return ir.VectorType(_INT32, len(listed))(listed)
