"""The arithmetic between the two products of a step on a GPU: the plain twin of `triton_gates.py`.

B rows, H units. u, m, z and `low`, and their gradients, have the dtype of the products, so that nothing is
cast between a kernel and a product. `keep` [B, 1] is 0 where the state is reset before this step.

    mix(u, table, index, keep, m)                           m = keep * u * table[index]
    cell(z, table, index, keep, c_before, c, h, low)        the LSTM cell on z + table[index]; low = h
    cell_backward(z, table, index, keep, c_before, dh, dh_out, dc, dc_out)
        takes the gradients from the next step (dh, dc) and from the outputs, and turns z into its own
        gradient and dc into that of c_before
    unmix(dm, u, table, index, keep, du)
        fills du, and turns dm into the gradient of table[index] and u into m
"""

import logging
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_lm.models.mlstm import gates

log = logging.getLogger(__name__)


class Kernels(NamedTuple):
    name: str
    mix: Callable[..., None]
    cell: Callable[..., None]
    cell_backward: Callable[..., None]
    unmix: Callable[..., None]


def _mix(u: Tensor, table: Tensor, index: Tensor, keep: Tensor, m: Tensor) -> None:
    torch.mul(u, table.index_select(0, index).mul_(keep), out=m)


def _cell(
    z: Tensor, table: Tensor, index: Tensor, keep: Tensor, c_before: Tensor, c: Tensor, h: Tensor, low: Tensor
) -> None:
    wide = z.to(c.dtype, copy=True)
    gates.PLAIN.forward(wide, table, index, c_before * keep, torch.empty_like(wide), c, h)
    low.copy_(h)


def _cell_backward(
    z: Tensor,
    table: Tensor,
    index: Tensor,
    keep: Tensor,
    c_before: Tensor,
    dh: Tensor,
    dh_out: Tensor,
    dc: Tensor,
    dc_out: Tensor,
) -> None:
    wide, c_before = z.to(dc.dtype, copy=True), c_before * keep
    activated, c = torch.empty_like(wide), torch.empty_like(dc)
    gates.PLAIN.forward(wide, table, index, c_before, activated, c, torch.empty_like(c))
    gates.PLAIN.backward(activated, c_before, c, dh + dh_out, dc.add_(dc_out))
    z.copy_(activated)
    dc.mul_(keep)


def _unmix(dm: Tensor, u: Tensor, table: Tensor, index: Tensor, keep: Tensor, du: Tensor) -> None:
    factor = table.index_select(0, index).mul_(keep)
    torch.mul(dm, factor, out=du)
    dm.mul_(u * keep)
    u.mul_(factor)


PLAIN = Kernels("plain", _mix, _cell, _cell_backward, _unmix)
_refused: set[tuple[torch.device, torch.dtype]] = set()


def triton_kernels() -> Kernels:
    from lightning_lm.models.mlstm import triton_gates as fused

    return Kernels("Triton", fused.mix, fused.cell, fused.cell_backward, fused.unmix)


def kernels_for(device: torch.device, dtype: torch.dtype, units: int) -> Kernels:
    """Triton's, if they can be built for this card and give the plain path's results."""
    if dtype == torch.float64 or os.environ.get("LIGHTNING_LM_TRITON") == "0" or (device, dtype) in _refused:
        return PLAIN
    try:
        return _checked(device, dtype, units)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton may lack a compiler, a header, a driver or support for the card.
        _refused.add((device, dtype))
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        log.warning("The mLSTM runs without its Triton kernels, and so more slowly: %s.", reason)
        return PLAIN


@cache
def _checked(device: torch.device, dtype: torch.dtype, units: int) -> Kernels:
    fused = triton_kernels()
    for name in Kernels._fields[1:]:
        ours, plain = (trial_arguments(name, device, dtype, units) for _ in range(2))
        getattr(fused, name)(*ours)
        getattr(PLAIN, name)(*plain)
        for got, wanted in zip(ours, plain, strict=True):
            tolerance = 2 * torch.finfo(dtype).eps + 1e-5
            if not torch.allclose(got.float(), wanted.float(), tolerance, tolerance, equal_nan=True):
                raise ArithmeticError(f"the kernel '{name}' differs from the plain path in {dtype}")
    return fused


def trial_arguments(kernel: str, device: torch.device, dtype: torch.dtype, units: int) -> list[Tensor]:
    """Three rows, of which one is reset. The last one's first operand holds an infinity and a NaN."""
    generator = torch.Generator().manual_seed(0)

    def random(kind: torch.dtype, blocks: int = 1) -> Tensor:
        return torch.randn(3, blocks * units, generator=generator, dtype=torch.float32, device="cpu").to(kind)

    wide = torch.float32
    rows = [torch.tensor([2, 0, 2]), torch.tensor([[1.0], [0.0], [1.0]], dtype=wide)]
    entering = [random(dtype, 4), random(wide, 4), *rows, random(wide)]
    arguments = {
        "mix": [random(dtype), random(wide), *rows, random(dtype)],
        "cell": [*entering, random(wide), random(wide), random(dtype)],
        "cell_backward": [*entering, random(dtype), random(wide), random(wide), random(wide)],
        "unmix": [random(dtype), random(dtype), random(wide), *rows, random(dtype)],
    }[kernel]
    arguments[0][-1, 0], arguments[0][-1, -1] = torch.inf, torch.nan
    return [tensor.to(device) for tensor in arguments]
