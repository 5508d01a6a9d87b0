"""Steps of torch's own optimizers on bf16 weights, with no update lost to rounding."""

import copy
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim import Optimizer

from lightning_lm.errors import UserError
from lightning_lm.plugins.optim.fused_adam import FusedAdam
from lightning_lm.plugins.optim.muon import Muon
from lightning_lm.plugins.optim.rounding import part_size, parts_in_fp32, rounding_bits
from lightning_lm.torch_internals import add_to_each, layout_of, local_shard, shard_like

#: Each value's update depends on its own gradient, its own state and the step count, so tensors can be cut.
_ELEMENTWISE = (
    optim.Adadelta,
    optim.Adagrad,
    optim.Adam,
    optim.Adamax,
    optim.AdamW,
    optim.RAdam,
    optim.RMSprop,
    optim.SGD,
)


def check_optimizer(optimizer: Optimizer) -> None:
    if isinstance(optimizer, FusedAdam | Muon) or type(optimizer) in _ELEMENTWISE:
        return
    if any(param.dtype == torch.bfloat16 for group in optimizer.param_groups for param in group["params"]):
        kind, known = type(optimizer), ", ".join(each.__name__ for each in _ELEMENTWISE)
        raise UserError(
            f"In mode 'bf16_true', {kind.__module__}.{kind.__name__} could lose small updates to rounding. "
            f"Use mode 'bf16', or FusedAdam, Muon or torch's {known}."
        )


def step_without_loss(optimizer: Optimizer, step_number: int, **kwargs: Any) -> Any:
    """`optimizer.step()`, in which a copy of one of torch's optimizers updates the bf16 weights in fp32."""
    if type(optimizer) not in _ELEMENTWISE:
        return optimizer.step(**kwargs)
    hidden: dict[Tensor, Tensor] = {}

    @torch.no_grad()
    def update_and_hide(*_: Any) -> None:
        twin = copy.copy(optimizer)  # without its hooks
        for group in optimizer.param_groups:
            alike = defaultdict(list)
            for param in group["params"]:
                if param.dtype == torch.bfloat16 and param.grad is not None:
                    alike[layout_of(param)].append(param)
            for params in alike.values():
                _update(optimizer, twin, group, params, step_number)
                for param in params:
                    hidden[param], param.grad = param.grad, None

    try:
        with optimizer.register_step_pre_hook(update_and_hide):  # after the hooks that may edit gradients
            return optimizer.step(**kwargs)
    finally:
        for param, grad in hidden.items():
            param.grad = grad


def _update(
    optimizer: Optimizer, twin: Optimizer, group: dict[str, Any], params: list[Any], step_number: int
) -> None:
    device, states = params[0].device, [optimizer.state[param] for param in params]
    if not all(states):
        first = _initial_state(twin, group, device)
        for param, state in zip(params, states, strict=True):
            for name in (name for name in first if name not in state):
                state[name] = (
                    first[name].clone() if name == "step" else torch.full_like(param, first[name].item())
                )
    names = [name for name in states[0] if name != "step"]
    rows = [
        [shard_like(param.grad, param), local_shard(param), *(local_shard(state[name]) for name in names)]
        for param, state in zip(params, states, strict=True)
    ]
    counts = [state["step"] for state in states if "step" in state]
    size, bits = part_size(optimizer, device), rounding_bits(step_number, device)
    for owners, (grads, weights, *moments) in parts_in_fp32(rows, size, bits):
        twin.param_groups, twin.state = [{**group, "params": weights}], defaultdict(dict)
        for index, weight in enumerate(weights):
            weight.grad = grads[index]
            twin.state[weight] = {name: column[index] for name, column in zip(names, moments, strict=True)}
            if counts:
                twin.state[weight]["step"] = counts[owners[index]].clone()
        twin.step()
    if counts:
        add_to_each(counts, 1)


def _initial_state(twin: Optimizer, group: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    """An optimizer makes its state only in a step. One on a zero with no gradient leaves it as it began."""
    zero = torch.zeros((), dtype=torch.float32, device=device)
    zero.grad = torch.zeros_like(zero)
    twin.param_groups, twin.state = [{**group, "params": [zero]}], defaultdict(dict)
    twin.step()
    return {name: value.zero_() if name == "step" else value for name, value in twin.state[zero].items()}
