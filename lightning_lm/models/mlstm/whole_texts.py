"""Whole texts through one layer in one compiled loop, for inference in fp32 on a CPU.

`ByteNetwork.read` is the plain twin. Threads share the texts out, and never wait for each other in a step.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from lightning_lm.io.kernel_cache import cached_njit
from lightning_lm.models.mlstm.kernels import forward_step, mix_step
from lightning_lm.models.mlstm.layer import MLSTM
from lightning_lm.models.mlstm.tiles import packed, product

#: The bytes that a thread reads in one call. Between calls, Python sees Ctrl-C and shows progress.
BYTES_PER_CALL = 1 << 15
_prepared: WeakKeyDictionary[Any, tuple[list[int], tuple[Any, ...]]] = WeakKeyDictionary()


@cached_njit(nogil=True)
def _checksum(bits: Any) -> int:
    total = np.uint64(0)
    for place in range(len(bits)):
        total += np.uint64(bits[place]) * np.uint64(np.uint32(2 * place + 1))
    return total  # type: ignore[return-value]


def _weights(rnn: MLSTM, embedding: Tensor) -> tuple[Any, ...]:
    """Packed once. A checksum finds a change, since an optimizer may write where autograd does not see it."""
    layer = rnn.layers[0]
    sums = [_checksum(p.detach().numpy().ravel().view(np.uint32)) for p in (embedding, *layer.parameters())]
    known = _prepared.get(layer)
    if known is None or known[0] != sums:
        cell = rnn.bind(embedding).first
        assert cell is not None
        # Weight norm stays apart as a scale, so that weights that were stored in fp16 are still exact in it.
        matrices = [
            (*packed(matrix.detach().numpy()), layer.scale(name).numpy())
            for name, matrix in (("w_mhh", layer.w_mhh), ("w_hh", layer.w_hh))
        ]
        known = _prepared[layer] = sums, (cell.factor_table.numpy(), cell.gate_table.numpy(), *matrices)
    return known[1]


@cached_njit(nogil=True)
def _read(weights: Any, ids: Any, lengths: Any, totals: Any, pools_c: bool) -> None:
    """`ids` [steps, B], with the longest text first. `totals` [5, B, H] are h, c, and a sum, max and min."""
    factor_table, gate_table, to_factor, to_gates = weights
    live, units = len(lengths), totals.shape[2]
    u, z = np.empty((live, units), np.float32), np.empty((live, 4 * units), np.float32)
    m, gates, before = np.empty_like(u), np.empty_like(z), np.empty_like(u)
    for step in range(len(ids)):
        while lengths[live - 1] <= step:
            live -= 1
        h, c = totals[0][:live], totals[1][:live]
        product(h, to_factor, u, step % 2 == 1)
        mix_step(u[:live], factor_table, ids[step], m)
        product(m[:live], to_gates, z, step % 2 == 1)
        for row in range(live):  # one at a time, so that its gates stay in the first cache
            for j in range(units):
                before[0, j] = c[row, j]
            forward_step(z[row:], gate_table, ids[step][row:], before, gates, c[row : row + 1], h[row:])
            state = c[row] if pools_c else h[row]
            total, largest, least = totals[2, row], totals[3, row], totals[4, row]
            for j in range(units):
                total[j] += state[j]
                largest[j] = state[j] if state[j] > largest[j] else largest[j]
                least[j] = state[j] if state[j] < least[j] else least[j]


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
    weights, texts, sizes = _weights(rnn, embedding), values.numpy(), lengths.numpy()
    if texts.min() < 0 or texts.max() > 255:  # The kernel checks no index.
        raise IndexError("A byte is from 0 to 255.")
    order, threads = np.argsort(-sizes, kind="stable"), min(torch.get_num_threads(), len(sizes))
    result = np.zeros((len(sizes), len(pooling), rnn.hidden_size), np.float32)
    shares = [order[first::threads] for first in range(threads)]
    totals = [np.zeros((5, len(rows), rnn.hidden_size), np.float32) for rows in shares]
    for own in totals:
        own[3], own[4] = -np.inf, np.inf

    def read(share: int, start: int, stop: int) -> None:
        rows = shares[share]
        ids = texts[rows, start : min(stop, sizes[rows[0]])].T.astype(np.int64, order="C")
        _read(weights, ids + (len(embedding) - 256), sizes[rows] - start, totals[share], state == "c")

    longest, span = int(sizes.max()), max(1, BYTES_PER_CALL // len(shares[0]))
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, longest, span):
            others = [pool.submit(read, share, start, start + span) for share in range(1, threads)]
            read(0, start, start + span)
            for other in others:
                other.result()
            progress(min(span, longest - start))
    for rows, (h, c, total, largest, least) in zip(shares, totals, strict=True):
        mean = total / np.maximum(sizes[rows, None], 1)
        pools = {"last": c if state == "c" else h, "mean": mean, "max": largest, "min": least}
        result[rows] = np.stack([pools[name] for name in pooling], 1)
    result[sizes == 0] = 0
    return torch.from_numpy(result).flatten(1)
