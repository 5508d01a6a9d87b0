"""Matrix products in compiled code, for a few rows at a time and weights that are packed once.

A weight [N, K] is packed as panels [N / P, K, P], where P is two vectors. A tile keeps some rows of one
panel's result in vector registers.
"""

from typing import Any

import numpy as np

from lightning_lm.models.mlstm.vector_code import FLOAT, Function, Value

#: The rows of a whole tile, by a vector's lanes: AVX-512 has 32 registers, and AVX2 has 16.
ROWS = {16: 12, 8: 6}


def packed(weight: np.ndarray, lanes: int) -> np.ndarray:
    return aligned(weight.reshape(-1, 2 * lanes, weight.shape[1]).transpose(0, 2, 1))


def aligned(array: np.ndarray) -> np.ndarray:
    """A contiguous copy that starts on a cache line, so that no vector lies across two."""
    buffer = np.empty(array.nbytes + 64, np.uint8)
    copy = buffer[-buffer.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def _tile(code: Function, rows: int, depth: int, x: Value, panel: Value) -> list[list[Value]]:
    """x[:rows] @ panel, as two vectors for each row."""
    chains = max(1, 4 // rows)  # Few rows sum every second or fourth term apart, to hide the latency.
    sums, lanes = [code.vector(0)] * (chains * rows * 2), code.lanes
    with code.loop(0, depth, chains, sums) as start:
        terms, inputs = panel + start * (2 * lanes), x + start
        for chain in range(chains):
            weights = [terms[(2 * chain + half) * lanes].cast("fpext", FLOAT) for half in (0, 1)]
            for row in range(rows):
                value = (inputs + (row * depth + chain)).spread()
                for half in (0, 1):
                    sums[(chain * rows + row) * 2 + half] += value * weights[half]
    totals = [sum(sums[place + 2 * rows :: 2 * rows], sums[place]) for place in range(2 * rows)]
    return [totals[2 * row : 2 * row + 2] for row in range(rows)]


def write_product(module: Any, lanes: int, depth: int, stored: Any) -> Function:
    """out[:rows] = (x[:rows] @ W.T) * scale, for the panels of a W [columns, depth] in fp32 or fp16.

    Going `backwards` (1, else 0) at every second call starts on the panels that are still in the cache.
    """
    with Function(module, f"product_{stored}", lanes, [FLOAT, stored, FLOAT, FLOAT], 3) as code:
        x, panels, scale, out, rows, columns, backwards = code.arguments
        with code.loop(0, columns, 2 * lanes) as place:
            column, row = place + backwards * (columns - 2 * lanes - place * 2), code.number(0)
            panel = panels + column * depth
            for size in (ROWS[lanes], 4, 2, 1):
                with code.loop(row, rows - (size - 1), size) as row:
                    for below, halves in enumerate(_tile(code, size, depth, x + row * depth, panel)):
                        for half, total in enumerate(halves):
                            own = column + half * lanes
                            out[(row + below) * columns + own] = total * scale[own]
    return code
