"""The operations that XLNet spends its time in, each on the fastest route that the device has."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

#: torch's function, and oneDNN's name and algorithm for it.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], str, str]] = {
    "gelu": (F.gelu, "gelu", "none"),
    "gelu_tanh": (partial(F.gelu, approximate="tanh"), "gelu", "tanh"),
    "relu": (F.relu, "relu", ""),
    "silu": (F.silu, "swish", ""),
}


def _eager_on_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and not (torch.compiler.is_compiling() or torch.jit.is_tracing())


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Dense(nn.Linear):
    """A linear layer and its activation. Without gradients, oneDNN does both a sixth faster than BLAS."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True, activation: str | None = None) -> None:
        super().__init__(inputs, outputs, bias)
        self.activation = activation

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.02)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        function, name, algorithm = ACTIVATIONS[self.activation] if self.activation else (None, "none", "")
        in_fp32 = x.dtype == self.weight.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if in_fp32 and not torch.is_grad_enabled() and _eager_on_cpu(x) and _has_onednn():
            return torch.ops.mkldnn._linear_pointwise.default(x, self.weight, self.bias, name, [], algorithm)
        y = super().forward(x)
        return function(y) if function else y


def dropout(x: Tensor, rate: float) -> Tensor:
    """On a CPU the cost is in the random numbers, so each one of 64 bits serves four elements."""
    if not rate or not _eager_on_cpu(x):
        return F.dropout(x, rate) if rate else x
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    levels = min(round(rate * 2**16), 2**16 - 1)
    kept = bits.view(torch.int16)[: x.numel()].view(x.shape) >= levels - 2**15
    return (x * kept).mul_(2**16 / (2**16 - levels))


def attend(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, rate: float) -> Tensor:
    """softmax(query . key / sqrt(D) + bias) . value, with dropout at `rate` on the weights."""
    if not (_eager_on_cpu(query) and (rate or bias.requires_grad)):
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
