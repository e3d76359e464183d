"""Matrix products on small views, a tile of registers at a time. They are exact to the edge of any shape.

The last axis of every operand must have unit stride, except that of `multiply`'s `left`.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nnfactor.kernels.simd import INDEX, TILE_VECTORS, Operand, Prefetcher, Vectors

TILE_ROWS = 4


def on_arrays(generate: Callable[..., None], *kinds: Any) -> Any:
    """The signature and code generator of an intrinsic on arrays and, perhaps, memory to prefetch."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        generate(
            *(
                Operand(context, builder, kind, value)
                if isinstance(kind, types.Array)
                else Prefetcher(builder, value)
                for kind, value in zip(kinds, values, strict=True)
            )
        )

    return types.void(*kinds), emit


def _emit_multiply(
    out: Operand, left: Operand, right: Operand, upcoming: Prefetcher | None = None, *, add: bool
) -> None:
    simd, build = Vectors(right.contiguous()), out.contiguous().builder
    for columns, mask in simd.spans(out.shape[1], (TILE_VECTORS, 1)):
        for rows, height in simd.blocks(out.shape[0], (TILE_ROWS, 1)):
            sums = simd.registers(height, len(columns))
            with cgutils.for_range(build, left.shape[1]) as inner:
                if upcoming:
                    upcoming.step()
                lefts = [simd.splat(build.load(left.at(row, inner.index))) for row in rows]
                simd.accumulate(sums, lefts, [simd.load(right.at(inner.index, j), mask) for j in columns])
            for row, totals in zip(rows, sums, strict=True):
                for column, total in zip(columns, totals, strict=True):
                    target, value = out.at(row, column), build.load(total)
                    simd.store(build.fadd(value, simd.load(target, mask)) if add else value, target, mask)


@intrinsic
def multiply(typing_context: Any, out: Any, left: Any, right: Any) -> Any:
    """out = left @ right."""
    return on_arrays(functools.partial(_emit_multiply, add=False), out, left, right)


@intrinsic
def add_product(typing_context: Any, out: Any, left: Any, right: Any, upcoming: Any) -> Any:
    """out += left @ right."""
    return on_arrays(functools.partial(_emit_multiply, add=True), out, left, right, upcoming)


def _emit_dots(out: Operand, left: Operand, right: Operand, upcoming: Prefetcher) -> None:
    simd, build = Vectors(left.contiguous()), right.contiguous().builder
    for columns, width in simd.blocks(out.contiguous().shape[1], (TILE_ROWS, 1)):
        for rows, height in simd.blocks(out.shape[0], (TILE_VECTORS, 1)):
            sums = simd.registers(height, width)
            for (inner,), mask in simd.spans(left.shape[1], (1,)):
                upcoming.step()
                lefts = [simd.load(left.at(row, inner), mask) for row in rows]
                simd.accumulate(sums, lefts, [simd.load(right.at(j, inner), mask) for j in columns])
            for row, totals in zip(rows, sums, strict=True):
                result = ir.VectorType(out.element, width)
                dots = build.fpext(simd.totals([build.load(total) for total in totals]), result)
                target = build.bitcast(out.at(row, columns[0]), result.as_pointer())
                simd.store(build.fadd(dots, build.load(target, align=out.itemsize)), target)


@intrinsic
def add_dots(typing_context: Any, out: Any, left: Any, right: Any, upcoming: Any) -> Any:
    """out += left @ right.T, where `out` may be float64 beside float32 operands."""
    return on_arrays(_emit_dots, out, left, right, upcoming)


def _row(table: Operand, picks: Operand, position: Any) -> Any:
    return table.builder.sext(table.builder.load(picks.at(position)), INDEX)


def _emit_picked_dots(out: Operand, vector: Operand, table: Operand, picks: Operand) -> None:
    simd, build = Vectors(table.contiguous()), out.contiguous().builder
    vectors = build.udiv(vector.contiguous().shape[0], INDEX(simd.lanes))
    for positions, count in simd.blocks(picks.contiguous().shape[0], (8, 2, 1)):
        rows = [_row(table, picks, position) for position in positions]
        sums = simd.registers(1, count)
        with cgutils.for_range(build, vectors) as inner:
            column = build.mul(inner.index, INDEX(simd.lanes))
            simd.accumulate(
                sums, [simd.load(vector.at(column))], [simd.load(table.at(i, column)) for i in rows]
            )
        simd.store(simd.totals([build.load(total) for total in sums[0]]), out.at(positions[0]))


@intrinsic
def picked_dots(typing_context: Any, out: Any, vector: Any, table: Any, picks: Any) -> Any:
    """out = table[picks] @ vector, for rows padded to whole vectors."""
    return on_arrays(_emit_picked_dots, out, vector, table, picks)


def _emit_picked_sum(out: Operand, weights: Operand, table: Operand, picks: Operand) -> None:
    simd, build = Vectors(table.contiguous()), weights.contiguous().builder
    for vectors, width in simd.blocks(build.udiv(out.contiguous().shape[0], INDEX(simd.lanes)), (4, 3, 2, 1)):
        columns = [build.mul(vector, INDEX(simd.lanes)) for vector in vectors]
        # Even and odd picks have their own sums, so that each need not wait for the one before.
        sums = simd.registers(2, width)
        for positions, _ in simd.blocks(picks.contiguous().shape[0], (2, 1)):
            for totals, position in zip(sums, positions, strict=False):
                row, weight = _row(table, picks, position), simd.splat(build.load(weights.at(position)))
                simd.accumulate([totals], [weight], [simd.load(table.at(row, j)) for j in columns])
        for column, even, odd in zip(columns, *sums, strict=True):
            total = build.fadd(build.load(even), build.load(odd))
            simd.store(build.fadd(total, simd.load(out.at(column))), out.at(column))


@intrinsic
def add_picked_sum(typing_context: Any, out: Any, weights: Any, table: Any, picks: Any) -> Any:
    """out += weights @ table[picks], for rows padded to whole vectors."""
    return on_arrays(_emit_picked_sum, out, weights, table, picks)
