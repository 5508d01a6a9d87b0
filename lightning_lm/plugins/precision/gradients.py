"""Putting the loss scale on gradients, taking it off, and measuring them.

Of sharded gradients each rank handles its own part, so a flag or a peak holds for that part alone.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from lightning_lm.torch_internals import check_and_unscale, gathered, local_shard, multiply_each


def gradients_of(params: Iterable[Tensor]) -> list[Tensor]:
    return [grad for param in params if (grad := param.grad) is not None]


@torch.no_grad()
def rescale(params: Iterable[Tensor], scale: float) -> None:
    """Undo `widen` and `unscale`, so that another backward pass can add to the gradients."""
    for param in params:
        if (grad := param.grad) is None:
            continue
        if scale != 1:
            local_shard(grad).mul_(scale)
        if grad.dtype != param.dtype:
            param.grad = grad.to(param.dtype)


def widen(params: Iterable[Tensor]) -> None:
    """Give fp16 parameters fp32 gradients, which can be unscaled without underflow."""
    for param in params:
        if param.grad is not None and param.grad.dtype == torch.float16:
            # `.grad =` insists on the parameter's dtype and `.data =` does not. The old tensor may be DDP's.
            param.grad = grad = param.grad.detach()
            grad.data = grad.float()


@torch.no_grad()
def unscale(grads: Iterable[Tensor], scale: float, device: torch.device) -> Tensor:
    """Divide by `scale` in place. Returns a scalar on `device`: 0 if all values are finite, else 1."""
    overflow = torch.zeros((), dtype=torch.float32, device=device)
    by_device, in_bf16 = defaultdict(list), []
    for grad in map(local_shard, grads):
        if grad.is_sparse or grad.dtype not in (torch.float32, torch.bfloat16):
            overflow.masked_fill_(~is_finite(grad.div_(scale)).to(device), 1)
        elif grad.dtype == torch.bfloat16 and not grad.is_cpu:  # CUDA's kernel below does not take it
            in_bf16.append(grad)
        else:
            by_device[grad.device, grad.dtype].append(grad)
    if in_bf16:
        if scale != 1:
            multiply_each(in_bf16, 1 / scale)
        overflow.masked_fill_(~get_total_norm(in_bf16).isfinite().to(device), 1)
    for (place, _), group in by_device.items():
        overflow = overflow.to(place)
        inverse = torch.full((), 1 / scale, dtype=torch.float32, device=place)
        check_and_unscale(group, overflow, inverse)
    return overflow.to(device)


@torch.no_grad()
def unscale_and_clip(grads: list[Tensor], scale: float, max_norm: float, device: torch.device) -> Tensor:
    """`unscale` and `clip_grad_norm_` with one write instead of two. The norm shows any overflow."""
    norm = _total_norm(grads, device) / scale
    factor = (max_norm / (norm + 1e-6)).clamp(max=1.0) / scale
    for place in {grad.device for grad in grads}:  # the factor stays a tensor, so that no GPU is waited for
        multiply_each([local_shard(grad) for grad in grads if grad.device == place], factor.to(place))
    return (~norm.isfinite()).float()


def _total_norm(grads: list[Tensor], device: torch.device) -> Tensor:
    """The norm over all ranks' shards. torch takes it only of tensors that are on one mesh, or on none."""
    by_mesh = defaultdict(list)
    for grad in grads:
        by_mesh[getattr(grad, "device_mesh", None)].append(grad)
    norms = [gathered(get_total_norm(group)).to(device, torch.float32) for group in by_mesh.values()]
    return reduce(torch.hypot, norms) if norms else torch.zeros((), device=device)


def is_finite(grad: Tensor) -> Tensor:
    return _values(grad).isfinite().all()


@torch.no_grad()
def peak(grads: Iterable[Tensor], device: torch.device) -> Tensor:
    """The largest magnitude among the gradients, as a scalar on `device`."""
    extremes = [torch.zeros((), device=device)]
    for values in map(_values, grads):
        if values.numel():
            extremes.extend(extreme.to(device) for extreme in values.aminmax())
    return torch.stack(extremes).abs().max().float()


@torch.no_grad()
def mark_overflow(grads: Iterable[Tensor]) -> None:
    """Turn infinities into NaN, which clipping by value cannot hide."""
    for grad in grads:
        if not grad.is_sparse:
            _values(grad).nan_to_num_(torch.nan, torch.nan, torch.nan)


def _values(grad: Tensor) -> Tensor:
    values = grad.coalesce().values() if grad.is_sparse else local_shard(grad)
    return torch.view_as_real(values) if values.is_complex() else values
