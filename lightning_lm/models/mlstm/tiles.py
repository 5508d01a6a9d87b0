"""Matrix products inside a numba kernel, for a few rows at a time and weights that are packed once.

A weight [N, K] is packed as panels [N / PANEL, K, PANEL], in fp32 or as the bits of fp16. A tile keeps some
rows of one panel's result in vector registers. Numba's own loops would store them after every step.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
LANES, ROWS = (16, 12) if "+avx512f" in _FEATURES else (8, 6)  # for 32 registers, or for 16
PANEL = 2 * LANES


def packed(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Panels in fp32, and in fp16 if that loses nothing and the CPU can widen it. Else those are empty."""
    wide = weight.reshape(-1, PANEL, weight.shape[1]).transpose(0, 2, 1)
    with np.errstate(over="ignore"):
        narrow = wide.astype(np.float16)
    exact = "+f16c" in _FEATURES and np.array_equal(narrow, wide)
    return _aligned(wide), _aligned(narrow.view(np.uint16)[: len(narrow) if exact else 0])


def _aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, so that no vector lies across two."""
    buffer = np.empty(array.nbytes + 64, np.uint8)
    copy = buffer[-buffer.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def _tile(rows: int) -> Any:
    """out[:rows, :PANEL] = (x[:rows] @ panel) * scale. `out` starts at the tile, and has `stride` columns."""
    chains = max(1, 4 // rows)  # Few rows sum every second or fourth term apart, to hide the latency.

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        x, panel, scale, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], arguments, strict=False)
        )
        stride, depth, number = arguments[4], builder.extract_value(x.shape, 1), arguments[4].type
        vector = ir.VectorType(ir.FloatType(), LANES)
        stored = vector if signature.args[1].dtype == types.float32 else ir.VectorType(ir.HalfType(), LANES)
        fma = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f32"
        )

        def at(array: Any, row: Any, columns: Any, column: Any, kind: Any) -> Any:
            pointer = builder.gep(array.data, [builder.add(builder.mul(row, columns), column)])
            return builder.bitcast(pointer, kind.as_pointer())

        zero, first_lane = vector([0.0] * LANES), ir.VectorType(ir.IntType(32), LANES)([0] * LANES)
        sums = {key: cgutils.alloca_once_value(builder, zero) for key in np.ndindex(chains, rows, 2)}
        with cgutils.for_range_slice(builder, number(0), depth, number(chains)) as (start, _):
            for chain, row, half in sums:
                k = builder.add(start, number(chain))
                weights = builder.load(at(panel, k, number(PANEL), number(half * LANES), stored), align=2)
                weights = weights if stored is vector else builder.fpext(weights, vector)
                value = builder.load(at(x, number(row), depth, k, ir.FloatType()))
                spread = builder.shuffle_vector(
                    builder.insert_element(zero, value, number(0)), zero, first_lane
                )
                total = sums[chain, row, half]
                builder.store(builder.call(fma, [spread, weights, builder.load(total)]), total)
        for row, half in np.ndindex(rows, 2):
            total, column = builder.load(sums[0, row, half]), number(half * LANES)
            for chain in range(1, chains):
                total = builder.fadd(total, builder.load(sums[chain, row, half]))
            total = builder.fmul(total, builder.load(at(scale, number(0), stride, column, vector), align=4))
            builder.store(total, at(out, number(row), stride, column, vector), align=4)

    @intrinsic
    def tile(context: Any, x: Any, panel: Any, scale: Any, out: Any, stride: Any) -> Any:
        return types.void(x, panel, scale, out, stride), generate

    return tile


_full, _four, _two, _one = map(_tile, (ROWS, 4, 2, 1))


@njit(nogil=True)
def _panels(x: Any, panels: Any, scale: Any, out: Any, backwards: bool) -> None:
    rows, columns, flat = len(x), len(scale), out.ravel()
    for place in range(len(panels)):
        number = len(panels) - 1 - place if backwards else place
        panel, own, row = panels[number], scale[number * PANEL :], 0
        while row < rows:
            left, target = rows - row, flat[row * columns + number * PANEL :]
            if left >= ROWS:
                _full(x[row:], panel, own, target, columns)
                row += ROWS
            elif left >= 4:
                _four(x[row:], panel, own, target, columns)
                row += 4
            elif left >= 2:
                _two(x[row:], panel, own, target, columns)
                row += 2
            else:
                _one(x[row:], panel, own, target, columns)
                row += 1


@njit(nogil=True)
def product(x: Any, weight: Any, out: Any, backwards: bool = False) -> None:
    """out = (x @ W.T) * scale, where `weight` is (*packed(W), scale). K is a multiple of 4.

    Going `backwards` at every second call starts on the panels that are still in the cache.
    """
    wide, narrow, scale = weight
    if len(x) <= ROWS and len(narrow):  # Few rows wait for memory, and not for the arithmetic.
        _panels(x, narrow, scale, out, backwards)
    else:
        _panels(x, wide, scale, out, backwards)
