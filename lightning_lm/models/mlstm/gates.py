"""The arithmetic of one step between its matrix products, in place.

B rows, H units, gates in the order i, f, g, o.

    mix(u, table, index, m)                             m = u * table[index]
    forward(z, table, index, c_before, gates, c, h)     fills gates [B, 4H], c and h [B, H]
        from the pre-activations z + table[index]
    advance(gates, c_before, c, h)                      fills c and h from the gates
    backward(gates, c_before, c, dh, dc)                turns gates into the gradient of z,
        and dc into the gradient of c_before
    unmix(dm, u, table, index, du, d_table)             fills du, adds to d_table, and turns u into m
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Gates(NamedTuple):
    mix: Callable[..., None]
    forward: Callable[..., None]
    advance: Callable[..., None]
    backward: Callable[..., None]
    unmix: Callable[..., None]


def _mix(u: Tensor, table: Tensor, index: Tensor, m: Tensor) -> None:
    torch.mul(u, table.index_select(0, index), out=m)


def _unmix(dm: Tensor, u: Tensor, table: Tensor, index: Tensor, du: Tensor, d_table: Tensor) -> None:
    factor = table.index_select(0, index)
    torch.mul(dm, factor, out=du)
    d_table.index_add_(0, index, dm * u)
    u *= factor


def _advance(gates: Tensor, c_before: Tensor, c: Tensor, h: Tensor) -> None:
    i, f, g, o = gates.chunk(4, 1)
    torch.addcmul(f * c_before, i, g, out=c)
    torch.mul(o, c.tanh(), out=h)


def _plain_forward(
    z: Tensor, table: Tensor, index: Tensor, c_before: Tensor, gates: Tensor, c: Tensor, h: Tensor
) -> None:
    z += table.index_select(0, index)
    torch.sigmoid(z, out=gates).chunk(4, 1)[2].copy_(z.chunk(4, 1)[2].tanh())
    _advance(gates, c_before, c, h)


def _plain_backward(gates: Tensor, c_before: Tensor, c: Tensor, dh: Tensor, dc: Tensor) -> None:
    i, f, g, o = gates.chunk(4, 1)
    squashed = c.tanh()
    total = dc + dh * o * (1 - squashed * squashed)
    di, df = total * g * i * (1 - i), total * c_before * f * (1 - f)
    dg, do = total * i * (1 - g * g), dh * squashed * o * (1 - o)
    dc.copy_(total * f)
    gates.copy_(torch.cat([di, df, dg, do], 1))


PLAIN = Gates(_mix, _plain_forward, _advance, _plain_backward, _unmix)
# Loading the compiled kernels takes about half a second, which a short text would never win back.
_WORTH_COMPILED = {"training": 1 << 15, "inference": 1 << 19}


def gates_for(like: Tensor, elements: int, training: bool) -> Gates:
    """The fastest implementation for a window of `elements` state values."""
    large = elements >= _WORTH_COMPILED["training" if training else "inference"]
    if like.device.type == "cpu" and like.dtype == torch.float32 and large:
        from lightning_lm.models.mlstm import kernels

        return Gates(*(getattr(kernels, name) for name in Gates._fields))
    return PLAIN
