"""Whole texts through one layer in one compiled loop, for inference in fp32 on a CPU.

`ByteNetwork.read` is the plain twin. Threads share out the texts, or the units if the texts are few.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from lightning_lm.models.mlstm.layer import MLSTM
from lightning_lm.models.mlstm.tiles import LANES, ROWS, aligned, packed, write_product
from lightning_lm.models.mlstm.vector_code import FEATURES, FLOAT, HALF, INT, INT32, Function, Value, compiled
from lightning_lm.torch_internals import on_torch_threads

#: The bytes that a thread reads in one call. Between calls, Python sees Ctrl-C and shows progress.
BYTES_PER_CALL = 1 << 15
#: So few texts wait for the weights, of which a thread with `UNITS_PER_THREAD` or more caches its own part.
FEW_TEXTS, UNITS_PER_THREAD = 3, 128
_prepared: WeakKeyDictionary[Any, tuple[bytes, list[np.ndarray], int]] = WeakKeyDictionary()


def _exp(x: Value) -> Value:
    """As `kernels._exp`: 2^n exp(r), where the lowest bits of `shifted` are the exponent field of 2^n."""
    x = x.bounded(">", -60).bounded("<", 60)
    shifted = x * 1.4426950408889634 + 12583039
    n = shifted - 12583039
    r, series = x - n * 0.693359375 + n * 2.1219444005469057e-4, x.code.vector(1 / 5040)
    for power in reversed(range(7)):
        series = series * r + 1 / math.factorial(power)
    return series * (shifted.cast("bitcast", INT32) * (1 << 23)).cast("bitcast", FLOAT)


def _sigmoid(x: Value) -> Value:
    return x.code.vector(1) / (_exp(x * -1) + 1)


def _tanh(x: Value) -> Value:
    e = _exp(x * -2)
    return (x.code.vector(1) - e) / (e + 1)


def _write_read(module: ir.Module, units: int, lanes: int) -> None:
    """Step t reads the bytes `ids[t]` of the first `lives[t]` texts. See `features` for the arguments."""
    wide, narrow = (write_product(module, lanes, units, stored) for stored in (FLOAT, HALF))
    arrays = [FLOAT, FLOAT, FLOAT, HALF] * 2 + [INT, INT, INT, FLOAT, FLOAT, FLOAT]
    with Function(module, "read", lanes, arrays, 6) as code:
        factor_table, *to_factor = code.arguments[:4]
        gate_table, *to_gates = code.arguments[4:8]
        ids, lives, tally, totals, m, z = code.arguments[8:14]
        steps, texts, narrow_rows, pooled_state, parts, own = code.arguments[14:]
        h, c, total, largest, least = (totals + texts * (part * units) for part in range(5))

        def units_of(part: Value) -> list[Value]:
            return [each * (units // (2 * lanes)) // parts * (2 * lanes) for each in (part, part + 1)]

        def product(x: Value, weight: list[Value], out: Value, stride: int, first: Value) -> None:
            scale, in_fp32, in_fp16 = weight
            rest = scale + first, out + first, live, stop - start, stride, backwards
            few_rows = code.builder.icmp_signed("<=", live.raw, narrow_rows.raw)
            with code.builder.if_else(few_rows) as (few, many):
                with few:
                    code.call(narrow, x, in_fp16 + first * units, *rest)
                with many:
                    code.call(wide, x, in_fp32 + first * units, *rest)

        with code.loop(0, steps) as step:
            live, now, backwards = (lives + step).first(), ids + step * texts, step % 2
            with code.shared(tally, step * 2, own, parts) as part:
                start, stop = units_of(part)
                product(h, to_factor, m, units, start)
                with code.loop(0, live) as row:
                    factor = factor_table + (now + row).first() * units
                    with code.loop(start, stop, lanes) as j:
                        m[row * units + j] *= factor[j]
            with code.shared(tally, step * 2 + 1, own, parts) as part:
                start, stop = units_of(part)
                with code.loop(0, 4) as turn:
                    product(m, to_gates, z, 4 * units, (turn + backwards * (turn * -2 + 3)) * units + start)
                with code.loop(0, live) as row:
                    sums, looked_up = z + row * (4 * units), gate_table + (now + row).first() * (4 * units)
                    with code.loop(start, stop, lanes) as j:
                        i, f, g = (sums[j + gate * units] + looked_up[j + gate * units] for gate in range(3))
                        c[row * units + j] = _sigmoid(f) * c[row * units + j] + _sigmoid(i) * _tanh(g)
                    with code.loop(start, stop, lanes) as j:
                        o, place = sums[j + 3 * units] + looked_up[j + 3 * units], row * units + j
                        h[place] = _sigmoid(o) * _tanh(c[place])
                        state = totals[pooled_state * texts * units + place]
                        total[place] += state
                        largest[place] = largest[place].bounded(">", state)
                        least[place] = least[place].bounded("<", state)


def _write_checksum(module: ir.Module, lanes: int) -> None:
    """Adds an array's bits to Fletcher's two sums, lane by lane."""
    with Function(module, "checksum", lanes, [INT32, INT], 1) as code:
        bits, out, count = code.arguments
        sums = [out[0], out[lanes]]
        with code.loop(0, count, lanes, sums) as place:
            sums[0] += bits[place].cast("zext", INT)
            sums[1] += sums[0]
        out[0], out[lanes] = sums


@cache
def _kernels(units: int, lanes: int) -> Callable[..., None]:
    assert units % (2 * lanes) == 0
    module = ir.Module()
    _write_read(module, units, lanes)
    _write_checksum(module, lanes)
    return compiled(module)


def _weights(rnn: MLSTM, embedding: Tensor) -> tuple[list[np.ndarray], int]:
    """Packed once. A checksum finds a change, since an optimizer may write where autograd does not see it.

    Also gives the most rows that take the weights in fp16, if that loses nothing: few rows wait for memory.
    """
    layer, sums, run = rnn.layers[0], np.zeros(2 * LANES, np.int64), _kernels(rnn.hidden_size, LANES)
    for weight in map(
        Tensor.contiguous, layer.parameters()
    ):  # Each has a side of H, and so is whole vectors.
        run("checksum", weight.data_ptr(), sums, weight.nbytes // 4)
    key, known = sums.tobytes() + embedding.detach().numpy().tobytes(), _prepared.get(layer)
    if known is None or known[0] != key:
        cell, arrays, exact = rnn.bind(embedding).first, [], "+f16c" in FEATURES
        assert cell is not None
        for table, name in ((cell.factor_table, "w_mhh"), (cell.gate_table, "w_hh")):
            # Weight norm stays apart as a scale, so that weights that were stored in fp16 are still exact.
            matrix = getattr(layer, name).detach().float()
            exact = exact and torch.equal(matrix.half().float(), matrix)
            arrays += [aligned(each.float().numpy()) for each in (table, layer.scale(name))]
            arrays += [packed(each.numpy(), LANES) for each in (matrix, matrix.half())]
        known = _prepared[layer] = key, arrays, ROWS[LANES] if exact else 0
    return known[1:]


def features(
    rnn: MLSTM,
    embedding: Tensor,
    values: Tensor,
    lengths: Tensor,
    state: str,
    pooling: Sequence[str],
    progress: Callable[[int], object],
) -> Tensor:
    """[B, H * poolings] of padded bytes [B, T]. `progress` hears how far the longest text has advanced."""
    (weights, narrow_rows), texts, sizes = _weights(rnn, embedding), values.numpy(), lengths.numpy()
    if texts.min() < 0 or texts.max() > 255:  # The kernel checks no index.
        raise IndexError("A byte is from 0 to 255.")
    order, threads = np.argsort(-sizes, kind="stable"), torch.get_num_threads()
    parts = max(1, min(threads, rnn.hidden_size // UNITS_PER_THREAD)) if len(sizes) <= FEW_TEXTS else 1
    teams = min(threads // parts, len(sizes))
    result = np.zeros((len(sizes), len(pooling), rnn.hidden_size), np.float32)
    run = _kernels(rnn.hidden_size, LANES)
    shares = [order[first::teams] for first in range(teams)]
    # For each share, h, c, and a sum, a maximum and a minimum; then room for m, and for the four gates.
    starts = np.array([0, 0, 0, -np.inf, np.inf, 0, 0, 0, 0, 0], np.float32)[:, None, None]
    totals = [aligned(np.broadcast_to(starts, (len(starts), len(rows), rnn.hidden_size))) for rows in shares]

    def calls(rows: np.ndarray, own: np.ndarray, start: int, stop: int) -> list[Callable[[], None]]:
        ids = texts[rows, start : min(stop, sizes[rows[0]])].T.astype(np.int64, order="C")
        ids += len(embedding) - 256
        lives = (np.arange(start, start + len(ids))[:, None] < sizes[rows]).sum(1, dtype=np.int64)
        arrays = *weights, ids, lives, np.zeros((parts + 1, 8), np.int64), own, own[5], own[6:]
        numbers = *ids.shape, narrow_rows, int(state == "c"), parts
        return [partial(run, "read", *arrays, *numbers, part) for part in range(parts)]

    longest, span = int(sizes.max()), max(1, BYTES_PER_CALL // len(shares[0]))
    for start in range(0, longest, span):
        each_share = (calls(*share, start, start + span) for share in zip(shares, totals, strict=True))
        on_torch_threads([call for own in each_share for call in own])
        progress(min(span, longest - start))
    for rows, (h, c, total, largest, least, *_) in zip(shares, totals, strict=True):
        mean = total / np.maximum(sizes[rows, None], 1)
        pools = {"last": c if state == "c" else h, "mean": mean, "max": largest, "min": least}
        result[rows] = np.stack([pools[name] for name in pooling], 1)
    result[sizes == 0] = 0
    return torch.from_numpy(result).flatten(1)
