"""The two innermost loops of the compiled kernels, over one row each, written with vector instructions.

Rows have tens of entries, which is too few for the compiler's own vectorised loops to be entered. These take 32 bytes
at a time and then the rest one by one, so they are quickest on a `padded` width. A processor with narrower registers
splits each instruction. Both matrices must be C-contiguous, and of one type and width.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_BITS = 256
_FAST_MATH = ("reassoc", "contract", "nsz")  # LLVM may reorder sums and fuse products, but must keep NaN and ∞


def padded(width: int, dtype: np.dtype) -> int:
    """The least width from this one on that is a whole number of vectors."""
    return width + -width % (_BITS // 8 // dtype.itemsize)


class _Rows:
    """Emits loops over the same columns of some rows."""

    def __init__(self, context: Any, builder: Any, kinds: tuple[Any, ...], arguments: tuple[Any, ...]) -> None:
        self._builder = builder
        self._starts = []
        for kind, matrix, row in zip(kinds[:4:2], arguments[:4:2], arguments[1:4:2], strict=True):
            array = context.make_array(kind)(context, builder, matrix)
            self._width = builder.extract_value(array.shape, 1)
            self._starts.append(builder.gep(array.data, [builder.mul(row, self._width)]))
        self._entry = context.get_value_type(kinds[0].dtype)
        self._bits = kinds[0].dtype.bitwidth
        self.vector_types = [ir.VectorType(self._entry, lanes) for lanes in (_BITS // self._bits, 1)]

    def loops(self) -> Iterator[tuple[int, list[Any]]]:
        """Within each of the two loops: its place in `vector_types`, and a pointer to such a vector in each row."""
        builder = self._builder
        number = self._width.type
        start = number(0)
        for place, vector in enumerate(self.vector_types):
            step = number(vector.count)
            stop = builder.and_(self._width, number(-vector.count))
            with cgutils.for_range_slice(builder, start, stop, step) as (column, _):
                entries = [builder.gep(row, [column]) for row in self._starts]
                yield place, [builder.bitcast(entry, vector.as_pointer()) for entry in entries]
            start = stop

    def load(self, pointer: Any) -> Any:
        return self._builder.load(pointer, align=self._bits // 8)

    def store(self, value: Any, pointer: Any) -> None:
        self._builder.store(value, pointer, align=self._bits // 8)

    def plus_product(self, total: Any, left: Any, right: Any) -> Any:
        return self._builder.fadd(total, self._builder.fmul(left, right, flags=_FAST_MATH), flags=_FAST_MATH)

    def repeated(self, value: Any, vector: Any) -> Any:
        filled = vector(None)
        for lane in range(vector.count):
            filled = self._builder.insert_element(filled, value, cgutils.int32_t(lane))
        return filled

    def sum_of_lanes(self, vectors: list[Any]) -> Any:
        builder = self._builder
        total = self._entry(0)
        for vector in vectors:
            for lane in range(vector.type.count):
                total = builder.fadd(total, builder.extract_element(vector, cgutils.int32_t(lane)), flags=_FAST_MATH)
        return total


def _are_alike(first: Any, second: Any) -> bool:
    return bool(first.layout == second.layout == "C" and first.dtype == second.dtype)


def _row_dot(_: Any, left: Any, i: Any, right: Any, j: Any) -> tuple[Any, Callable[..., Any]] | None:
    """left[i] · right[j]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: tuple[Any, ...]) -> Any:
        rows = _Rows(context, builder, signature.args, arguments)
        totals = [cgutils.alloca_once_value(builder, vector(None)) for vector in rows.vector_types]
        for place, (first, second) in rows.loops():
            total = rows.plus_product(builder.load(totals[place]), rows.load(first), rows.load(second))
            builder.store(total, totals[place])
        return rows.sum_of_lanes([builder.load(total) for total in totals])

    return (left.dtype(left, types.intp, right, types.intp), emit) if _are_alike(left, right) else None


def _add_row(_: Any, target: Any, i: Any, source: Any, j: Any, factor: Any) -> tuple[Any, Callable[..., Any]] | None:
    """target[i] += factor · source[j]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: tuple[Any, ...]) -> None:
        rows = _Rows(context, builder, signature.args, arguments)
        factors = [rows.repeated(arguments[4], vector) for vector in rows.vector_types]
        for place, (changed, added) in rows.loops():
            rows.store(rows.plus_product(rows.load(changed), factors[place], rows.load(added)), changed)

    signature = types.void(target, types.intp, source, types.intp, target.dtype)
    return (signature, emit) if _are_alike(target, source) else None


row_dot: Callable[..., float] = intrinsic(_row_dot)
add_row: Callable[..., None] = intrinsic(_add_row)
