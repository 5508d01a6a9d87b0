"""Adam on the fastest kernel at hand, with one state layout for all of them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw

from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.plugins.optim.apex import BUILD_COMMAND, ApexAdam, apex_status

log = logging.getLogger(__name__)

_FUSED_DEVICES = ("cpu", "cuda", "mps", "xpu")
_DENSE_LAYOUTS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


class FusedAdam(Optimizer):
    """Adam with decoupled weight decay, one kernel for the whole update.

    Args:
        backend: "apex", "torch", or "auto" for Apex where its CUDA extension works. Both compute what
            `torch.optim.AdamW` computes and save the state that it saves.
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        backend: str = "auto",
    ) -> None:
        check_choice("FusedAdam backend", backend, ("auto", "apex", "torch"))
        check_at_least(0.0, lr=lr, eps=eps, weight_decay=weight_decay)
        if not isinstance(betas, Sequence) or len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise UserError(f"betas must be two numbers from 0 up to but not including 1, not {betas!r}.")
        defaults = {"lr": lr, "betas": tuple(map(float, betas)), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults)
        devices = (param.device for group in self.param_groups for param in group["params"])
        self.backend = _choose_backend(backend, next(devices, torch.device("cpu")))
        self._apex = ApexAdam()

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "backend": self.backend}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also the last stage of `load_state_dict`, which accepts the state of Apex's own FusedAdam."""
        super().__setstate__(state)
        self._apex = ApexAdam()
        for group in self.param_groups:
            group_steps = group.pop("step", 0)
            for param in group["params"]:
                if moments := self.state.get(param):
                    moments["step"] = torch.tensor(
                        float(moments.get("step", group_steps)), dtype=torch.float32
                    )

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for group in self.param_groups:
            by_kernel = defaultdict(list)
            for param in group["params"]:
                if param.grad is not None:
                    by_kernel[self._prepare(param, param.grad)].append(param)
            for kernel, params in by_kernel.items():
                if kernel == "apex":
                    self._apex.update(params, self.state, group)
                else:
                    self._update(params, group, fused=kernel == "fused")
        return loss

    def _prepare(self, param: Tensor, grad: Tensor) -> str:
        """Make the parameter's state ready, and name the kernel that can update it."""
        if grad.is_sparse:
            raise UserError("FusedAdam needs dense gradients. Give sparse ones to torch.optim.SparseAdam.")
        state = self.state[param]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            state["exp_avg"] = torch.zeros_like(param)
            state["exp_avg_sq"] = torch.zeros_like(param)
        if not _can_fuse(param, grad, state["exp_avg"]):
            kernel = "plain"
        else:
            kernel = "apex" if self.backend == "apex" and param.dtype == torch.float32 else "fused"
        # torch's fused kernel reads the count on the device; the others would stall to fetch it from there.
        state["step"] = state["step"].to(param.device if kernel == "fused" else "cpu")
        return kernel

    def _update(self, params: list[Tensor], group: dict[str, Any], fused: bool) -> None:
        states = [self.state[param] for param in params]
        adamw(
            params,
            [param.grad for param in params],  # type: ignore[misc]
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            fused=fused or None,
            has_complex=not fused and any(param.is_complex() for param in params),
            amsgrad=False,
            maximize=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
        )


def _can_fuse(param: Tensor, grad: Tensor, moment: Tensor) -> bool:
    """Fused kernels walk raw memory, so all their operands must be dense and laid out alike."""
    if param.device.type not in _FUSED_DEVICES or not param.is_floating_point():
        return False
    for layout in _DENSE_LAYOUTS:
        if param.is_contiguous(memory_format=layout):
            return grad.is_contiguous(memory_format=layout) and moment.is_contiguous(memory_format=layout)
    return False


def _choose_backend(wanted: str, device: torch.device) -> str:
    say = log.debug if dist.is_available() and dist.is_initialized() and dist.get_rank() else log.info
    reason = "as asked" if wanted == "torch" else f"the parameters are on {device.type}, and Apex needs CUDA"
    if wanted == "apex" or (wanted == "auto" and device.type == "cuda"):
        status = apex_status(device)
        if status.usable:
            say("FusedAdam uses Apex's kernel.")
            return "apex"
        if wanted == "apex":
            raise UserError(
                f"FusedAdam cannot use backend 'apex' on {device.type}: {status}. "
                f"Use backend 'auto', or build Apex for a CUDA device with: {BUILD_COMMAND}"
            )
        reason = str(status)
    say(
        "FusedAdam uses torch's %s kernel: %s.", "fused" if device.type in _FUSED_DEVICES else "plain", reason
    )
    return "torch"
