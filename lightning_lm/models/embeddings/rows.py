"""Rows of float32 as single values in numba kernels, held in vector registers.

A row's length is part of its type, so a kernel is compiled once for each size of vector, fully unrolled. In a
kernel, rows take + - * / with one another and with numbers.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from lightning_lm.tasks.words.kernels import address, intrinsic

LANES = 16
_FLOAT, _FAST = ir.FloatType(), ("contract", "reassoc")


def as_rows(array: np.ndarray) -> np.ndarray:
    """A contiguous float32 [rows, size] as the flat array of records that `load` and `store` take."""
    return array.reshape(-1).view([("row", np.float32, (array.shape[1],))])


def scratch_rows(count: int, size: int) -> np.ndarray:
    """Rows that each start a cache line, and so load twice as fast."""
    stride = -(-size // LANES) * LANES * 4
    memory = np.zeros(count * stride + 64, np.uint8)
    kind = np.dtype({"names": ["row"], "formats": [(np.float32, (size,))], "itemsize": stride})
    return memory[-memory.ctypes.data % 64 :][: count * stride].view(kind)


class Row(types.Type):
    def __init__(self, size: int) -> None:
        super().__init__(f"Row({size})")
        # LLVM would take apart a vector whose length is no power of two.
        self.widths = [LANES] * (size // LANES) + [width for width in (8, 4, 2, 1) if size & width]

    @property
    def struct(self) -> Any:
        return ir.LiteralStructType([ir.VectorType(_FLOAT, width) for width in self.widths])


@register_model(Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Row) -> None:
        super().__init__(manager, kind, kind.struct)


def _row_of(array: Any) -> Row:
    return Row(array.dtype.typeof("row").shape[0])


def _joined(builder: Any, row: Row, parts: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, list(parts), row.struct)


def _parts(context: Any, builder: Any, row: Row, kind: Any, value: Any) -> list[Any]:
    """The vectors of a row, or of a number that is repeated to fill one."""
    if isinstance(kind, Row):
        return [builder.extract_value(value, number) for number in range(len(row.widths))]
    number = context.cast(builder, value, kind, types.float32)
    single = builder.insert_element(ir.VectorType(_FLOAT, 1)(None), number, cgutils.int32_t(0))
    return [builder.shuffle_vector(single, single, _indices([0] * width)) for width in row.widths]


def _indices(numbers: list[int]) -> Any:
    return ir.VectorType(cgutils.int32_t, len(numbers))(numbers)


def _pointers(builder: Any, row: Row, start: Any) -> list[Any]:
    offsets = (cgutils.int32_t(4 * sum(row.widths[:number])) for number in range(len(row.widths)))
    pairs = zip(offsets, row.struct.elements, strict=True)
    return [builder.bitcast(builder.gep(start, [offset]), part.as_pointer()) for offset, part in pairs]


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(
        builder.module, kind, f"llvm.{name}.v{values[-1].type.count}f32"
    )
    return builder.call(function, values, fastmath=_FAST)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    row = _row_of(array)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _pointers(builder, row, address(context, builder, array, *values, index))
        return _joined(builder, row, (builder.load(pointer, align=4) for pointer in pointers))

    return row(array, index), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    row = _row_of(array)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = _pointers(builder, row, address(context, builder, array, *values[:2], index))
        for part, pointer in zip(_parts(context, builder, row, value, values[2]), pointers, strict=True):
            builder.store(part, pointer, align=4)

    return types.none(array, index, value), generate


@intrinsic
def zero(typing: Any, array: Any) -> Any:
    row = _row_of(array)
    return row(array), lambda *_: row.struct(None)


@intrinsic
def total(typing: Any, row: Any) -> Any:
    """The sum of a row's numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result, *others = _parts(context, builder, row, row, values[0])
        for part in others:
            if (width := part.type.count) < row.widths[0]:  # filled up with zeros
                lanes = [min(lane, width) for lane in range(row.widths[0])]
                part = builder.shuffle_vector(part, part.type(None), _indices(lanes))
            result = builder.fadd(result, part, flags=_FAST)
        return _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(-0.0), result)

    return types.float32(row), generate


@intrinsic
def sqrt(typing: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = _parts(context, builder, row, row, values[0])
        return _joined(builder, row, (_call(builder, "sqrt", part.type, part) for part in parts))

    return row(row), generate


def _elementwise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        row = left if isinstance(left, Row) else right

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sides = (_parts(context, builder, row, *side) for side in zip((left, right), values, strict=True))
            return _joined(builder, row, (emit(builder, *pair) for pair in zip(*sides, strict=True)))

        return row(left, right), generate

    return apply


minimum = _elementwise(lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
copysign = _elementwise(lambda builder, x, y: _call(builder, "copysign", x.type, x, y))


def _overload(function: Any, instruction: str) -> None:
    apply = _elementwise(lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_FAST))

    @overload(function, jit_options={"forceinline": True})
    def choose(x, y):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda x, y: apply(x, y)) if isinstance(x, Row) or isinstance(y, Row) else None


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")
