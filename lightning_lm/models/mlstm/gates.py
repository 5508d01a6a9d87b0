"""One step of the LSTM cell, forward and backward, in place. B rows, H units, gates in the order i, f, g, o.

forward(z, table, index, c_before, gates, c, h)     fills gates [B, 4H], c and h [B, H]
    from the pre-activations z + table[index]
backward(gates, c_before, c, dh, dc)                turns gates into the gradient of z,
    and dc into the gradient of c_before
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Gates(NamedTuple):
    forward: Callable[..., None]
    backward: Callable[..., None]


def _plain_forward(
    z: Tensor, table: Tensor, index: Tensor, c_before: Tensor, gates: Tensor, c: Tensor, h: Tensor
) -> None:
    z += table.index_select(0, index)
    i, f, g, o = torch.sigmoid(z, out=gates).chunk(4, 1)
    g.copy_(z.chunk(4, 1)[2].tanh())
    torch.addcmul(f * c_before, i, g, out=c)
    torch.mul(o, c.tanh(), out=h)


def _plain_backward(gates: Tensor, c_before: Tensor, c: Tensor, dh: Tensor, dc: Tensor) -> None:
    i, f, g, o = gates.chunk(4, 1)
    squashed = c.tanh()
    total = dc + dh * o * (1 - squashed * squashed)
    di, df = total * g * i * (1 - i), total * c_before * f * (1 - f)
    dg, do = total * i * (1 - g * g), dh * squashed * o * (1 - o)
    dc.copy_(total * f)
    gates.copy_(torch.cat([di, df, dg, do], 1))


def _cuda_forward(
    z: Tensor, table: Tensor, index: Tensor, c_before: Tensor, gates: Tensor, c: Tensor, h: Tensor
) -> None:
    results = torch.ops.aten._thnn_fused_lstm_cell(table.index_select(0, index), z, c_before)
    for target, result in zip((h, c, gates), results, strict=True):
        target.copy_(result)


def _cuda_backward(gates: Tensor, c_before: Tensor, c: Tensor, dh: Tensor, dc: Tensor) -> None:
    dz, dc_before, _ = torch.ops.aten._thnn_fused_lstm_cell_backward_impl(dh, dc, c_before, c, gates, False)
    gates.copy_(dz)
    dc.copy_(dc_before)


PLAIN = Gates(_plain_forward, _plain_backward)
CUDA = Gates(_cuda_forward, _cuda_backward)
# Loading the compiled kernels takes about half a second, which a short text would never win back.
_WORTH_COMPILED = {"training": 1 << 15, "inference": 1 << 19}


def gates_for(like: Tensor, elements: int, training: bool) -> Gates:
    """The fastest implementation for a window of `elements` state values."""
    if like.is_cuda:
        return CUDA
    large = elements >= _WORTH_COMPILED["training" if training else "inference"]
    if like.device.type == "cpu" and like.dtype == torch.float32 and large:
        from lightning_lm.models.mlstm import kernels

        return Gates(kernels.forward, kernels.backward)
    return PLAIN
