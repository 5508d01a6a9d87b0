"""Muon (Jordan et al., 2024) for matrices and Adam for everything else, as one optimizer."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor


def orthogonalized(matrix: Tensor) -> Tensor:
    """About U Vᵀ, for matrix = U S Vᵀ: five Newton-Schulz steps take each singular value to near 1.

    Torch's own Muon works in bf16, which most CPUs only emulate.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix).float()
    x = x / (x.norm() + 1e-12)
    gram, eye = x @ x.T, torch.eye(len(x), device=x.device)
    total = eye
    for step in range(5):  # x ← P x with P a polynomial in x xᵀ, so the steps need only the small side
        factor = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315).add_(eye, alpha=3.4445)
        total = factor @ total if step else factor
        if step < 4:
            gram = factor @ gram @ factor
    x = total @ x
    return (x.T if tall else x).to(matrix.dtype)


class Muon(torch.optim.Optimizer):
    """A matrix moves along its orthogonalized Nesterov momentum, scaled so that Adam's `lr` suits it."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, settings)

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    is_matrix = weight.ndim > 1 and min(len(weight), weight[0].numel()) >= 16
                    update = (self._muon if is_matrix else self._adam)(weight.grad, self.state[weight], group)
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])
        return loss

    @staticmethod
    def _muon(grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        mean = state.setdefault("exp_avg", torch.zeros_like(grad)).lerp_(grad, 1 - group["momentum"])
        matrix = grad.lerp(mean, group["momentum"]).flatten(1)
        with torch.autocast(grad.device.type, enabled=False):
            return orthogonalized(matrix).reshape(grad.shape) * (0.2 * max(matrix.shape) ** 0.5)

    @staticmethod
    def _adam(grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        (first, second), step = group["betas"], state.get("step", 0) + 1
        state["step"] = step
        mean = state.setdefault("exp_avg", torch.zeros_like(grad)).lerp_(grad, 1 - first)
        square = state.setdefault("exp_avg_sq", torch.zeros_like(grad)).lerp_(grad * grad, 1 - second)
        return mean / (1 - first**step) / ((square / (1 - second**step)).sqrt() + group["eps"])
