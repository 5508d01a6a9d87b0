"""Muon (Jordan et al., 2024) for matrices and Adam for everything else, as one optimizer."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.plugins.optim.fused_adam import check_betas
from lightning_lm.plugins.optim.rounding import fp32_copies, rounding_bits
from lightning_lm.torch_internals import gathered_like, local_shard, shard_like


def orthogonalized(matrix: Tensor) -> Tensor:
    """About U Vᵀ, for matrix = U S Vᵀ: five Newton-Schulz steps take each singular value to near 1.

    Torch's own Muon works in bf16, which most CPUs only emulate.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix).float()
    x = x / (x.norm() + 1e-12)
    # TF32's rounding gives x xᵀ negative eigenvalues, which each step multiplies by 12. A restart drops them.
    x = _newton_schulz(_newton_schulz(x, steps=2), steps=3)
    return (x.T if tall else x).to(matrix.dtype)


def _newton_schulz(x: Tensor, steps: int) -> Tensor:
    """Each step is x ← P x with P a polynomial in x xᵀ, so the steps need only the small side."""
    gram, eye = x @ x.T, torch.eye(len(x), dtype=x.dtype, device=x.device)
    total = eye
    for step in range(steps):
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(eye, alpha=3.4445)
        total = factor @ total if step else factor
        if step < steps - 1:
            gram = factor @ gram @ factor
    return total @ x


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
            for param in group["params"]:
                if param.grad is not None:
                    self._update(param, param.grad, group)
        return loss

    def _update(self, param: Tensor, grad: Tensor, group: dict[str, Any]) -> None:
        if grad.is_sparse:
            raise UserError("Muon needs dense gradients. Give sparse ones to torch.optim.SparseAdam.")
        if param.dtype == torch.float16:
            raise UserError("Muon's moments would underflow in fp16. Use ScaledPrecision('fp16_master').")
        is_matrix = param.ndim > 1 and min(param.shape[0], param.shape[1:].numel()) >= 16
        names, state = ("exp_avg",) if is_matrix else ("exp_avg", "exp_avg_sq"), self.state[param]
        if not state:
            state.update({name: torch.zeros_like(param) for name in names})
        step = state["step"] = state.get("step", 0) + 1
        read, written = (
            [shard_like(grad, param)],
            [local_shard(param), *(local_shard(state[n]) for n in names)],
        )
        with (
            fp32_copies(read, written, rounding_bits(step, param.device))
            if param.dtype == torch.bfloat16
            else nullcontext(read + written)
        ) as (grad, weight, mean, *square):
            if is_matrix:
                update = _muon(param, grad, mean, group["momentum"])
            else:
                update = _adam(grad, mean, square[0], step, group)
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _muon(param: Tensor, grad: Tensor, mean: Tensor, momentum: float) -> Tensor:
    """Of a sharded matrix, every rank orthogonalizes the whole and keeps its own part."""
    mean.lerp_(grad, 1 - momentum)
    matrix = gathered_like(grad.lerp(mean, momentum), param).flatten(1)
    with torch.autocast(grad.device.type, enabled=False):
        update = orthogonalized(matrix).reshape(param.shape) * (0.2 * max(matrix.shape) ** 0.5)
    return shard_like(update, param)


def _adam(grad: Tensor, mean: Tensor, square: Tensor, step: int, group: dict[str, Any]) -> Tensor:
    first, second = group["betas"]
    mean.lerp_(grad, 1 - first)
    square.lerp_(grad * grad, 1 - second)
    return mean / (1 - first**step) / ((square / (1 - second**step)).sqrt() + group["eps"])
