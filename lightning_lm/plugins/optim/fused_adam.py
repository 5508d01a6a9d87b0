"""Adam on the fastest kernel at hand, with one state layout for all of them."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, wraps
from itertools import compress
from typing import Any, ParamSpec

import torch
import torch.distributed as dist
from torch import Tensor
from torch.optim import Optimizer

from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.plugins.optim.adam_kernels import FUSED_DEVICES, Operands, adam_update, laid_out_alike
from lightning_lm.plugins.optim.apex import BUILD_COMMAND, ApexAdam, apex_status
from lightning_lm.plugins.optim.rounding import part_size, parts_in_fp32, rounding_bits
from lightning_lm.torch_internals import (
    add_to_each,
    copy_each,
    is_sharded,
    layout_of,
    local_shard,
    shard_like,
)

log = logging.getLogger(__name__)

_HALF = (torch.float16, torch.bfloat16)
_HOST = torch.device("cpu")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_OPTIONS = {"adam_w_mode": True, "set_grad_none": True, "capturable": False, "master_weights": False}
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


def check_betas(betas: Sequence[float]) -> None:
    if not isinstance(betas, Sequence) or len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise UserError(f"betas must be two numbers from 0 up to but not including 1, not {betas!r}.")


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

    It computes what `torch.optim.AdamW` computes, and keeps the same state. As in Apex, `weight_decay` is 0
    by default. bf16 weights and their moments are updated in fp32 and rounded stochastically.

    Args:
        lr: A number, or a tensor that may be changed in place.
        backend: "apex", "torch", or "auto" for Apex where its CUDA extension works.
        bias_correction: Whether the moments are divided by 1 - beta ** step. A group may have its own.
        adam_w_mode: True decouples the weight decay. False adds it to the gradient, like `torch.optim.Adam`.
        set_grad_none: Whether `zero_grad()` drops the gradients, or fills them with zeros.
        amsgrad: True is refused, as it is by Apex.
        capturable: Keeps the learning rate and the step counts on the GPU, so a CUDA graph can hold a step.
        master_weights: Keeps an fp32 copy and fp32 moments of each fp16 or bf16 parameter in its state.
    """

    @_also_in_apex_order
    def __init__(
        self,
        params: Iterable[Any],
        lr: float | Tensor = 1e-3,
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
        if capturable and backend == "apex":
            raise UnsupportedOption("A capturable FusedAdam uses torch's kernel. Leave out backend='apex'.")
        check_choice("FusedAdam backend", backend, ("auto", "apex", "torch"))
        number = lr.item() if isinstance(lr, Tensor) and lr.numel() == 1 else lr
        check_at_least(0.0, lr=number, eps=eps, weight_decay=weight_decay)
        check_betas(betas)
        defaults = {"lr": lr, "betas": tuple(map(float, betas)), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**defaults, "bias_correction": bias_correction})
        self.adam_w_mode = adam_w_mode
        self.set_grad_none = set_grad_none
        self.capturable = capturable
        self.master_weights = master_weights
        devices = (param.device for group in self.param_groups for param in group["params"])
        self.backend = _choose_backend("torch" if capturable else backend, next(devices, _HOST))
        self._apex = ApexAdam()

    def __getstate__(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in ("backend", *_OPTIONS)}
        return {**super().__getstate__(), **options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Also the last stage of `load_state_dict`, which accepts the state of Apex's own FusedAdam."""
        super().__setstate__(state)
        self._apex = ApexAdam()
        # AdamW's state lacks these settings, and so does what version 0.1 saved or pickled.
        vars(self).update(_OPTIONS | vars(self))
        self.defaults.setdefault("bias_correction", True)
        for group in self.param_groups:
            group.setdefault("bias_correction", True)
            group_steps = group.pop("step", 0)
            for param in group["params"]:
                if moments := self.state.get(param):
                    if not self.master_weights:
                        moments.pop("master_param", None)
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
                if self._moment_dtype(param.dtype) != param.dtype and (
                    saved := state_dict["state"].get(index)
                ):
                    for name in self.state[param].keys() - {"step"}:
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
            alike = defaultdict(list)
            for param in group["params"]:
                if param.grad is not None:
                    alike[param.dtype, layout_of(param)].append(param)
            for (dtype, (device, _)), params in alike.items():
                if self.capturable:  # a graph reads it at each replay, and schedulers fill it in place
                    group["lr"] = torch.as_tensor(group["lr"], dtype=torch.float32, device=device)
                if dtype in _HALF:
                    self._update_half(params, group, device)
                else:
                    self._update(params, group, device)
        return loss

    def _update(self, params: list[Tensor], group: dict[str, Any], device: torch.device) -> None:
        dtype = params[0].dtype
        has_kernel = device.type in FUSED_DEVICES and dtype.is_floating_point
        with_apex = self.backend == "apex" and dtype == torch.float32 and not is_sharded(params[0])
        on_device = self.capturable or (has_kernel and not with_apex)
        rows = self._rows(params, device if on_device else _HOST)
        dense = [has_kernel and laid_out_alike(row[1], row[0], row[2]) for row in rows]
        if with_apex and any(dense):
            self._apex.update(list(compress(params, dense)), self.state, group, self.adam_w_mode)
        for fused in set(dense) - {True} if with_apex else set(dense):
            chosen = [row for row, is_dense in zip(rows, dense, strict=True) if is_dense == fused]
            operands = Operands(*zip(*chosen, strict=True))
            add_to_each(list(operands.steps), 1)
            adam_update(operands, group, self.adam_w_mode, fused)

    def _update_half(self, params: list[Tensor], group: dict[str, Any], device: torch.device) -> None:
        fused = device.type in FUSED_DEVICES
        rows = self._rows(params, device if fused else _HOST)
        grads, weights, means, squares, steps = zip(*rows, strict=True)
        add_to_each(steps, 1)
        # The kernel takes the learning rate from the host, so no graph could follow a schedule.
        in_one_pass = means[0].dtype == torch.bfloat16 and not self.capturable and device.type == "cuda"
        if (
            in_one_pass
            and all(map(laid_out_alike, weights, grads, means))
            and (kernel := bf16_kernel(device))
        ):
            kernel(Operands(grads, weights, means, squares, steps), group, self.adam_w_mode)
            return
        targets = tuple(map(self._master, params)) if self.master_weights else weights
        bits = rounding_bits(steps[0], device) if means[0].dtype == torch.bfloat16 else None
        rows = list(zip(grads, targets, means, squares, strict=True))
        for owners, columns in parts_in_fp32(rows, part_size(self, device), bits):
            operands = Operands._make([*columns, [steps[index] for index in owners]])
            adam_update(operands, group, self.adam_w_mode, fused)
        if self.master_weights:
            copy_each(weights, targets)

    def _rows(self, params: list[Any], count_on: torch.device) -> list[tuple[Tensor, ...]]:
        """This rank's `Operands`, parameter by parameter. Only fused kernels read counts on a GPU."""
        rows, dtype, sharded = [], self._moment_dtype(params[0].dtype), is_sharded(params[0])
        for param in params:
            grad, state = param.grad, self.state[param]
            if grad.is_sparse:
                raise UserError(
                    "FusedAdam needs dense gradients. Give sparse ones to torch.optim.SparseAdam."
                )
            if not state:
                state["step"] = torch.zeros((), dtype=torch.float32, device=count_on)
                state.update({name: torch.zeros_like(param, dtype=dtype) for name in _MOMENTS})
            elif state["step"].device != count_on or state["exp_avg"].dtype != dtype:
                state["step"] = state["step"].to(count_on)
                state.update({name: state[name].to(dtype) for name in _MOMENTS})
            row = (grad, param, state["exp_avg"], state["exp_avg_sq"], state["step"])
            rows.append((shard_like(grad, param), *map(local_shard, row[1:])) if sharded else row)
        return rows

    def _moment_dtype(self, dtype: torch.dtype) -> torch.dtype:
        """In fp16, the second moment of a gradient below 0.005 would be zero."""
        widened = dtype == torch.float16 or (dtype == torch.bfloat16 and self.master_weights)
        return torch.float32 if widened else dtype

    def _master(self, param: Tensor) -> Tensor:
        """The fp32 copy, after taking over edits to the weight, such as clamping or loading."""
        state = self.state[param]
        if "master_param" not in state:
            state["master_param"] = param.float()
        master, weight = local_shard(state["master_param"]), local_shard(param)
        return torch.where(master.to(weight.dtype) == weight, master, weight, out=master)


@cache
def bf16_kernel(device: torch.device) -> Callable[[Operands, dict[str, Any], bool], None] | None:
    """Triton's update, if it can be built for this GPU and takes Adam's first step, which is -lr."""
    if os.environ.get("LIGHTNING_LM_TRITON") == "0":
        return None
    try:
        from lightning_lm.plugins.optim import triton_adam

        values = torch.tensor([[1.0], [2.0], [0.0], [0.0]], dtype=torch.bfloat16, device=device).repeat(1, 8)
        group = {"lr": 1.0, "betas": (0.5, 0.5), "eps": 0.0, "weight_decay": 0.0, "bias_correction": True}
        step = torch.ones(1, dtype=torch.float32, device=device)
        triton_adam.adam_update(Operands._make([each] for each in (*values, step)), group, True)
        torch.testing.assert_close(values[1], values[0])
    except Exception as error:  # Triton may be absent, or lack a compiler or support for the GPU.
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        log.warning("FusedAdam updates bf16 weights without Triton, and so more slowly: %s.", reason)
        return None
    return triton_adam.adam_update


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
    say("FusedAdam uses torch's %s kernel: %s.", "fused" if device.type in FUSED_DEVICES else "plain", reason)
    return "torch"
