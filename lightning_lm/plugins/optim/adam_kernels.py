"""One Adam update of tensors that are alike, on torch's kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam

from lightning_lm.torch_internals import fused_adam_kernel

FUSED_DEVICES = ("cpu", "cuda", "mps", "xpu")
_DENSE_LAYOUTS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


class Operands(NamedTuple):
    grads: Sequence[Tensor]
    weights: Sequence[Tensor]
    means: Sequence[Tensor]
    squares: Sequence[Tensor]
    steps: Sequence[Tensor]  # they count this step already


def laid_out_alike(weight: Tensor, grad: Tensor, moment: Tensor) -> bool:
    """Fused kernels walk raw memory, so all their operands must be dense and in one order."""
    if weight.is_contiguous():
        return grad.is_contiguous() and moment.is_contiguous()
    return any(
        all(tensor.is_contiguous(memory_format=layout) for tensor in (weight, grad, moment))
        for layout in _DENSE_LAYOUTS
    )


def adam_update(operands: Operands, group: dict[str, Any], decoupled: bool, fused: bool) -> None:
    grads, weights, means, squares, steps = map(list, operands)
    if not group["bias_correction"]:
        # torch's kernels always divide by 1 - beta ** step, which is exactly 1 for a large enough count.
        steps = [torch.full_like(steps[0], 1e30)] * len(steps)
    lr, (beta1, beta2) = group["lr"], group["betas"]
    if isinstance(lr, Tensor):
        lr = lr.item() if lr.is_cpu else lr.to(steps[0].device, torch.float32)
    settings = {"lr": lr, "beta1": beta1, "beta2": beta2, "amsgrad": False, "maximize": False}
    settings |= {"eps": group["eps"], "weight_decay": group["weight_decay"]}
    if fused:
        fused_adam_kernel(decoupled)(weights, grads, means, squares, [], steps, **settings)
        return
    adam(
        weights,
        grads,
        means,
        squares,
        [],
        [step - 1 for step in steps],
        foreach=False if isinstance(lr, Tensor) else None,
        capturable=not steps[0].is_cpu,
        decoupled_weight_decay=decoupled,
        has_complex=weights[0].is_complex(),
        **settings,
    )
