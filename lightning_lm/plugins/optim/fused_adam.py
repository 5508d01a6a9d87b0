"""Adam on the fastest kernel at hand, with one state layout for all of them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adam import adam

from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.plugins.optim.apex import BUILD_COMMAND, ApexAdam, apex_status
from lightning_lm.torch_internals import add_to_each

log = logging.getLogger(__name__)

_FUSED_DEVICES = ("cpu", "cuda", "mps", "xpu")
_DENSE_LAYOUTS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
_MOMENTS = ("exp_avg", "exp_avg_sq")
_APEX_ORDER = (
    "self",
    "params",
    "lr",
    "bias_correction",
    "betas",
    "eps",
    "adam_w_mode",
    "weight_decay",
    "amsgrad",
    "set_grad_none",
    "capturable",
    "master_weights",
)
P = ParamSpec("P")


class UnsupportedOption(UserError, RuntimeError):
    """Also a RuntimeError, which is what Apex raises."""


def _also_in_apex_order(constructor: Callable[P, None]) -> Callable[P, None]:
    """Apex's third argument is a bool where torch's is a pair, so a call shows which order it follows."""

    @wraps(constructor)
    def construct(*args: Any, **kwargs: Any) -> None:
        if len(args) > 3 and isinstance(args[3], bool):
            constructor(**dict(zip(_APEX_ORDER, args, strict=False)), **kwargs)  # type: ignore[call-arg]
        else:
            constructor(*args, **kwargs)

    return construct


class FusedAdam(Optimizer):
    """Adam with one kernel for the whole update. It takes the arguments of Apex's `FusedAdam`.

    With the defaults it computes what `torch.optim.AdamW` computes, and keeps the same state.

    Args:
        backend: "apex", "torch", or "auto" for Apex where its CUDA extension works.
        bias_correction: Whether the moments are divided by 1 - beta ** step. A group may have its own.
        adam_w_mode: True decouples the weight decay. False adds it to the gradient, like `torch.optim.Adam`.
        set_grad_none: Whether `zero_grad()` drops the gradients, or fills them with zeros.
        amsgrad: True is refused, as it is by Apex.
        capturable: True is refused: a step cannot be captured in a CUDA graph.
        master_weights: True is refused. `ScaledPrecision("fp16_master")` keeps master weights.
    """

    @_also_in_apex_order
    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        backend: str = "auto",
        *,
        bias_correction: bool = True,
        adam_w_mode: bool = True,
        amsgrad: bool = False,
        set_grad_none: bool = True,
        capturable: bool = False,
        master_weights: bool = False,
    ) -> None:
        if amsgrad:
            raise UnsupportedOption("FusedAdam has no AMSGrad variant. For amsgrad, use torch.optim.AdamW.")
        if master_weights:
            raise UnsupportedOption("FusedAdam has no master_weights. Use ScaledPrecision('fp16_master').")
        if capturable:
            raise UnsupportedOption(
                "FusedAdam is not capturable. In a CUDA graph, use torch.optim.AdamW(fused=True, "
                "capturable=True). Loss scaling works without this argument."
            )
        check_choice("FusedAdam backend", backend, ("auto", "apex", "torch"))
        check_at_least(0.0, lr=lr, eps=eps, weight_decay=weight_decay)
        if not isinstance(betas, Sequence) or len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise UserError(f"betas must be two numbers from 0 up to but not including 1, not {betas!r}.")
        defaults = {"lr": lr, "betas": tuple(map(float, betas)), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "bias_correction": bias_correction})
        self.adam_w_mode = adam_w_mode
        self.set_grad_none = set_grad_none
        devices = (param.device for group in self.param_groups for param in group["params"])
        self.backend = _choose_backend(backend, next(devices, torch.device("cpu")))
        self._apex = ApexAdam()

    def __getstate__(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("backend", "adam_w_mode", "set_grad_none")}
        return {**super().__getstate__(), **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also the last stage of `load_state_dict`, which accepts the state of Apex's own FusedAdam."""
        super().__setstate__(state)
        self._apex = ApexAdam()
        # AdamW's state lacks these settings, and so does what version 0.1 saved or pickled.
        vars(self).setdefault("adam_w_mode", True)
        vars(self).setdefault("set_grad_none", True)
        self.defaults.setdefault("bias_correction", True)
        for group in self.param_groups:
            group.setdefault("bias_correction", True)
            group_steps = group.pop("step", 0)
            for param in group["params"]:
                if moments := self.state.get(param):
                    moments["step"] = torch.tensor(
                        float(moments.get("step", group_steps)), dtype=torch.float32
                    )

    def state_dict(self) -> dict[str, Any]:
        """AdamW's state, and for each group the step count that Apex's FusedAdam reads."""
        saved = super().state_dict()
        for group in saved["param_groups"]:
            counts = [saved["state"].get(index, {}).get("step", 0) for index in group["params"]]
            group["step"] = max(map(int, counts), default=0)
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the state of this class, of `torch.optim.AdamW` or of Apex's FusedAdam."""
        super().load_state_dict(state_dict)
        # torch has rounded the moments to their parameter's dtype.
        for group, saved_group in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for param, index in zip(group["params"], saved_group["params"], strict=True):
                if param.dtype == torch.float16 and (saved := state_dict["state"].get(index)):
                    for name in _MOMENTS:
                        self.state[param][name] = saved[name].to(param.device, torch.float32)

    def zero_grad(self, set_to_none: bool | None = None) -> None:
        """Without an argument, `set_grad_none` decides."""
        super().zero_grad(self.set_grad_none if set_to_none is None else set_to_none)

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
                    self._apex.update(params, self.state, group, self.adam_w_mode)
                elif kernel == "widened":
                    self._update_in_fp32(params, group)
                else:
                    self._update(params, [self.state[param] for param in params], group, kernel == "fused")
        return loss

    def _prepare(self, param: Tensor, grad: Tensor) -> str:
        """Make the parameter's state ready, and name the kernel that can update it."""
        if grad.is_sparse:
            raise UserError("FusedAdam needs dense gradients. Give sparse ones to torch.optim.SparseAdam.")
        state = self.state[param]
        if not state:
            state["step"] = torch.zeros((), dtype=torch.float32, device="cpu")
            for name in _MOMENTS:
                state[name] = torch.zeros_like(param)
        if param.dtype == torch.float16:
            kernel = "widened"
            for name in _MOMENTS:
                state[name] = state[name].float()
        elif not _can_fuse(param, grad, state["exp_avg"]):
            kernel = "plain"
        else:
            kernel = "apex" if self.backend == "apex" and param.dtype == torch.float32 else "fused"
        # torch's fused kernel reads the count on the device; the others would stall to fetch it from there.
        state["step"] = state["step"].to(param.device if kernel == "fused" else "cpu")
        return kernel

    def _update_in_fp32(self, params: list[Tensor], group: dict[str, Any]) -> None:
        """As Apex does for fp16 parameters: in fp16, the second moment of a gradient below 0.005 is zero."""
        for param in params:
            wide = param.float()
            wide.grad = param.grad.float()  # type: ignore[union-attr]
            self._update([wide], [self.state[param]], group, fused=False)
            param.copy_(wide)

    def _update(
        self, params: list[Tensor], states: list[dict[str, Tensor]], group: dict[str, Any], fused: bool
    ) -> None:
        steps = [state["step"] for state in states]
        if not group["bias_correction"]:
            # torch's kernels always divide by 1 - beta ** step, which is exactly 1 for a large enough count.
            add_to_each(steps, 1)
            steps = [torch.full_like(step, 1e30) for step in steps]
        adam(
            params,
            [param.grad for param in params],  # type: ignore[misc]
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            steps,
            decoupled_weight_decay=self.adam_w_mode,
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
