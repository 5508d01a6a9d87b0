"""Muon (Jordan et al., 2024) for matrices and Adam for everything else, as one optimizer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.plugins.optim.adam_kernels import Operands, adam_update
from lightning_lm.plugins.optim.fused_adam import check_betas
from lightning_lm.plugins.optim.rounding import fp32_copies, rounding_bits
from lightning_lm.torch_internals import (
    add_to_each,
    gathered_like,
    layout_of,
    local_shard,
    matmul,
    multiply_each,
    shard_like,
)

#: On a GPU, so many values of like matrices are updated at once, since a small product costs only its launch.
_BATCHED_VALUES = 2**23


def orthogonalized(matrices: Tensor) -> Tensor:
    """About U Vᵀ for each U S Vᵀ in [B, M, N]: five Newton-Schulz steps take each singular value to near 1.

    Torch's own Muon works in bf16, which most CPUs only emulate.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices.mT if tall else matrices).float()
    x = x / (torch.linalg.matrix_norm(x, keepdim=True) + 1e-12)
    # TF32's rounding gives x xᵀ negative eigenvalues, which each step multiplies by 12. A restart drops them.
    x = _newton_schulz(_newton_schulz(x, steps=2), steps=3)
    return (x.mT if tall else x).to(matrices.dtype)


def _newton_schulz(x: Tensor, steps: int) -> Tensor:
    """Each step is x ← P x with P a polynomial in x xᵀ, so the steps need only the small side."""
    gram, eye = _product(x, x.mT), torch.eye(x.shape[1], dtype=x.dtype, device=x.device)
    total = eye
    for step in range(steps):
        factor = _product(gram, gram).mul_(2.0315).add_(gram, alpha=-4.775).add_(eye, alpha=3.4445)
        total = _product(factor, total) if step else factor
        if step < steps - 1:
            gram = _product(_product(factor, gram), factor)
    return _product(total, x)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return matmul(a[0], b[0])[None] if a.is_cpu and len(a) == 1 else a @ b


class Muon(torch.optim.Optimizer):
    """A matrix moves along its orthogonalized Nesterov momentum, scaled so that Adam's `lr` suits it.

    A kernel counts as a matrix with a row for each output. Vectors, and matrices with a side below 16,
    get AdamW. Weights may be sharded, and bf16 weights are rounded stochastically.

    Args:
        momentum: Of the matrices.
        betas: Of AdamW, as is `eps`.
        weight_decay: Decoupled, for all parameters.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.95,
        betas: Sequence[float] = (0.9, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        check_at_least(0.0, lr=lr, momentum=momentum, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        if momentum >= 1:
            raise UserError(f"momentum must be below 1, not {momentum!r}.")
        settings = {"lr": lr, "momentum": momentum, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**settings, "betas": tuple(betas)})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            alike = defaultdict(list)
            for param in group["params"]:
                if param.grad is not None:
                    shape = param.shape if _is_matrix(param) else None
                    alike[shape, self._count_step(param), param.dtype, layout_of(param)].append(param)
            for (shape, step, _, (device, _)), params in alike.items():
                count = len(params)
                if shape is not None:
                    count = 1 if device.type == "cpu" else max(1, _BATCHED_VALUES // shape.numel())
                for start in range(0, len(params), count):
                    self._update(params[start : start + count], step, group)
        return loss

    def _count_step(self, param: Any) -> int:
        if param.grad.is_sparse:
            raise UserError("Muon needs dense gradients. Give sparse ones to torch.optim.SparseAdam.")
        if param.dtype == torch.float16:
            raise UserError("Muon's moments would underflow in fp16. Use ScaledPrecision('fp16_master').")
        if not (state := self.state[param]):
            state.update({name: torch.zeros_like(param) for name in _moments(param)})
        state["step"] = state.get("step", 0) + 1
        return state["step"]

    def _update(self, params: list[Tensor], step: int, group: dict[str, Any]) -> None:
        """Matrices of one shape, or vectors."""
        first, count = params[0], len(params)
        read = [shard_like(param.grad, param) for param in params]
        moments = (self.state[param][name] for name in _moments(first) for param in params)
        written = list(map(local_shard, (*params, *moments)))
        with (
            fp32_copies(read, written, rounding_bits(step, first.device))
            if first.dtype == torch.bfloat16
            else nullcontext(read + written)
        ) as tensors:
            grads, weights, means, squares = (tensors[n * count : (n + 1) * count] for n in range(4))
            if group["weight_decay"]:
                multiply_each(weights, 1 - group["lr"] * group["weight_decay"])
            if squares:
                _adam(grads, weights, means, squares, step, group)
            else:
                add_to_each(weights, _muon(first, grads, means, group["momentum"]), alpha=-group["lr"])


def _is_matrix(param: Tensor) -> bool:
    return param.ndim > 1 and min(param.shape[0], param.shape[1:].numel()) >= 16


def _moments(param: Tensor) -> tuple[str, ...]:
    return ("exp_avg",) if _is_matrix(param) else ("exp_avg", "exp_avg_sq")


def _muon(like: Tensor, grads: list[Tensor], means: list[Tensor], momentum: float) -> list[Tensor]:
    """Of a sharded matrix, every rank orthogonalizes the whole and keeps its own part."""
    ahead = (
        grad.lerp(mean.lerp_(grad, 1 - momentum), momentum) for grad, mean in zip(grads, means, strict=True)
    )
    matrices = torch.stack([gathered_like(each, like) for each in ahead]).flatten(2)
    with torch.autocast(like.device.type, enabled=False):
        updates = orthogonalized(matrices) * (0.2 * max(matrices.shape[1:]) ** 0.5)
    return [shard_like(update.reshape(like.shape), like) for update in updates]


def _adam(
    grads: list[Tensor],
    weights: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    step: int,
    group: dict[str, Any],
) -> None:
    steps = [torch.tensor(float(step), device="cpu")] * len(grads)
    settings = {**group, "bias_correction": True, "weight_decay": 0.0}
    adam_update(Operands(grads, weights, means, squares, steps), settings, decoupled=True, fused=False)
