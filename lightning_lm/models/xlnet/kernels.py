"""The operations that XLNet spends its time in, each on the fastest route that the device has."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from llvmlite.binding import get_host_cpu_name
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lightning_lm.torch_internals import has_onednn_linear, onednn_linear

#: torch's function, and oneDNN's name and algorithm for it.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], str, str]] = {
    "gelu": (F.gelu, "gelu", "none"),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), "gelu", "tanh"),
    "relu": (F.relu, "relu", ""),
    "silu": (F.silu, "swish", ""),
}
#: oneDNN generates code for each new shape, which a smaller layer does not repay.
ONEDNN_WEIGHTS = 2**17
#: Without AVX-512, MKL is the faster.
ONEDNN_INFERENCE = torch.backends.cpu.get_cpu_capability() == "AVX512"
#: Training multiplies by transposes. MKL does that faster too, except on AMD's CPUs, where it keeps to AVX2.
ONEDNN_TRAINING = ONEDNN_INFERENCE and get_host_cpu_name().startswith("znver")


def _eager_on_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and not (torch.compiler.is_compiling() or torch.jit.is_tracing())


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    """activation(x @ weight.T + bias) by oneDNN, which does not know autograd."""
    name, algorithm = ACTIVATIONS[activation][1:] if activation else ("none", "")
    return onednn_linear(x, weight, bias, name, algorithm)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted, rows = ctx.saved_tensors, ctx.needs_input_grad, gradient.flatten(0, -2)
        return (
            _product(gradient, weight.T) if wanted[0] else None,
            _product(rows.T, x.flatten(0, -2).T) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class Dense(nn.Linear):
    """A linear layer. In fp32 on some CPUs, oneDNN beats torch's BLAS."""

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def uses_onednn(self, x: Tensor) -> bool:
        in_fp32 = x.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        faster = ONEDNN_TRAINING if torch.is_grad_enabled() else ONEDNN_INFERENCE
        faster = faster and self.weight.numel() >= ONEDNN_WEIGHTS
        return in_fp32 and faster and _eager_on_cpu(x) and has_onednn_linear()

    def forward(self, x: Tensor) -> Tensor:
        return _Linear.apply(x, self.weight, self.bias) if self.uses_onednn(x) else super().forward(x)


def activated(layer: nn.Module, x: Tensor, activation: str) -> Tensor:
    """The activation of `layer(x)`. It is no part of the layer, since an adapter adds its term before it."""
    if isinstance(layer, Dense) and not torch.is_grad_enabled() and layer.uses_onednn(x):
        return _product(x, layer.weight, layer.bias, activation)
    return ACTIVATIONS[activation][0](layer(x))


def dropout(x: Tensor, rate: float) -> Tensor:
    """On a CPU the cost is in the random numbers, so each one of 64 bits serves four elements."""
    if not rate or not _eager_on_cpu(x):
        return F.dropout(x, rate) if rate else x
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    levels = min(round(rate * 2**16), 2**16 - 1)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= levels - 2**15
    return (x * kept.view(torch.uint8)).mul_(2**16 / (2**16 - levels))  # bool is slower to widen


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float) -> Tensor:
    """softmax(query . key / sqrt(D) + bias) . value, with dropout at `rate` on the weights."""
    in_bf16 = query.dtype == torch.bfloat16 and ONEDNN_TRAINING  # The fused kernel multiplies with MKL.
    if not (_eager_on_cpu(query) and (rate or bias.requires_grad or in_bf16)):
        return F.scaled_dot_product_attention(query, key, value, bias, rate)
    # torch's fused CPU kernel has no dropout and no gradient for a bias, and its fallback makes more passes.
    q, k, v, b = (tensor.flatten(0, 1) for tensor in (query, key, value, bias))
    weights = torch.baddbmm(b, q, k.mT, alpha=q.shape[-1] ** -0.5).softmax(-1)
    return (dropout(weights, rate) @ v).unflatten(0, query.shape[:2])


def recomputed(layer: nn.Module, x: Tensor, *others: Any) -> Tensor:
    """`layer(x, *others)`, keeping nothing but its inputs for the backward pass."""
    if x.device.type != "xla":
        return checkpoint(layer, x, *others, use_reentrant=False)
    from torch_xla.utils.checkpoint import checkpoint as with_barrier  # or XLA merges the two computations

    return with_barrier(layer.__call__, x.requires_grad_(), *others)
