"""Matrix products in compiled code, for a few rows at a time and weights that are packed once.

A weight [N, K] is packed as panels [N / P, K, P], where P is two vectors. A tile keeps some rows of one
panel's result in vector registers.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from lightning_lm.models.mlstm.vector_code import FLOAT, INT, INT32, Function, Value, compiled

LANES = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
#: The rows of a whole tile, by a vector's lanes: AVX-512 has 32 registers, and AVX2 has 16.
ROWS = {16: 8, 8: 6}
#: Whether compiled code can call on torch's own threads.
HAS_OPENMP = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "GOMP_parallel")


def packed(weight: np.ndarray, lanes: int) -> np.ndarray:
    return aligned(weight.reshape(-1, 2 * lanes, weight.shape[1]).transpose(0, 2, 1))


def aligned(array: np.ndarray) -> np.ndarray:
    """A contiguous copy that starts on a cache line, so that no vector lies across two."""
    buffer = np.empty(array.nbytes + 64, np.uint8)
    copy = buffer[-buffer.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[:] = array
    return copy


def _tile(code: Function, rows: int, depth: int, x: Value, panel: Value, ahead: Value, pace: Value) -> Any:
    """x[:rows] @ panel, as two vectors for each row. Each term prefetches at `ahead + term * pace`."""
    chains = max(1, 4 // rows)  # Few rows sum every second or fourth term apart, to hide the latency.
    sums, lanes = [code.vector(0)] * (chains * rows * 2), code.lanes
    with code.loop(0, depth, chains, sums) as start:
        terms, inputs = panel + start * (2 * lanes), x + start
        if chains == 1:
            (ahead + start * pace).prefetch()
        for chain in range(chains):
            weights = [terms[(2 * chain + half) * lanes].cast("fpext", FLOAT) for half in (0, 1)]
            for row in range(rows):
                value = (inputs + (row * depth + chain)).spread()
                for half in (0, 1):
                    sums[(chain * rows + row) * 2 + half] += value * weights[half]
    totals = [sum(sums[place + 2 * rows :: 2 * rows], sums[place]) for place in range(2 * rows)]
    return [totals[2 * row : 2 * row + 2] for row in range(rows)]


def write_product(module: Any, lanes: int, depth: int, stored: Any) -> Function:
    """out[:rows, :columns] = (x[:rows] @ W.T) * scale, for the panels of a W in fp32 or fp16.

    The weights outgrow the L2 cache, so the tiles of one panel share out the prefetching of the next.
    Going `backwards` (1, else 0) at every second call starts on the panels that are still in the cache.
    """
    with Function(module, f"product_{stored}", lanes, [FLOAT, stored, FLOAT, FLOAT], 4) as code:
        x, panels, scale, out, rows, columns, stride, backwards = code.arguments
        with code.loop(0, columns, 2 * lanes) as place:
            column, row = place + backwards * (columns - 2 * lanes - place * 2), code.number(0)
            panel = panels + column * depth
            following = panel + (backwards * -2 + 1) * (2 * lanes * depth)
            for size in (ROWS[lanes], 4, 2, 1):
                with code.loop(row, rows - (size - 1), size) as row:
                    ahead = following + row * (2 * lanes * depth) // rows
                    pace = code.number(2 * lanes * size) // rows
                    for below, halves in enumerate(
                        _tile(code, size, depth, x + row * depth, panel, ahead, pace)
                    ):
                        for half, total in enumerate(halves):
                            own = column + half * lanes
                            out[(row + below) * stride + own] = total * scale[own]
    return code


@cache
def _threaded(depth: int, lanes: int) -> Callable[..., None]:
    """`run("product", job)`, in which each of torch's threads takes a share of the panels."""
    module = ir.Module()
    product = write_product(module, lanes, depth, FLOAT)
    with Function(module, "share", lanes, [INT], 0) as share:
        builder, fields = share.builder, [(share.arguments[0] + number).first() for number in range(7)]
        x, panels, scale, out = (
            Value(share, builder.inttoptr(each.raw, FLOAT.as_pointer())) for each in fields[:4]
        )
        rows, columns, backwards = fields[4:]
        own, threads = (
            Value(share, builder.sext(share.call_c(name, INT32), INT))
            for name in ("omp_get_thread_num", "omp_get_num_threads")
        )
        start, stop = (columns // (2 * lanes) * each // threads * (2 * lanes) for each in (own, own + 1))
        arrays = (x, panels + start * depth, scale + start, out + start)
        share.call(product, *arrays, rows, stop - start, columns, backwards)
    with Function(module, "product", lanes, [INT], 1) as code:
        job, count = code.arguments
        code.call_c(
            "GOMP_parallel", ir.VoidType(), share.raw, job.raw, code.builder.trunc(count.raw, INT32), INT32(0)
        )
    return compiled(module)


def repeated(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """x -> x @ weight.T, in fp32. Both sides of the weight are multiples of `2 * LANES`."""
    columns, depth = weight.shape
    panels = weight.unflatten(0, (-1, 2 * LANES)).transpose(1, 2).contiguous()
    run, turns, threads, scale = (
        _threaded(depth, LANES),
        cycle((0, 1)),
        torch.get_num_threads(),
        weight.new_ones(columns),
    )

    def product(x: Tensor) -> Tensor:
        assert x.shape[1] == depth and x.dtype == torch.float32  # The kernel checks nothing.
        x, out = x.contiguous(), x.new_empty(len(x), columns)
        addresses = (each.data_ptr() for each in (x, panels, scale, out))
        run("product", (ctypes.c_int64 * 7)(*addresses, len(x), columns, next(turns)), threads)
        return out

    return product
