"""Keeping torch's recurrent layers out of autocast where it would run them wrongly.

On CUDA, autocast runs cuDNN's recurrent layers in fp16 whatever dtype it was asked for, and bf16 training
has no loss scale to keep their gradients from underflow. On a CPU without the instructions, it sends an LSTM
to a kernel that refuses it.
"""

from functools import cache, partial
from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn


def guard_recurrent_layers(module: nn.Module) -> list[nn.RNNBase]:
    """Gives each a `forward` of its own. Returns them, so that it can be deleted again."""
    layers = [
        each for each in module.modules() if isinstance(each, nn.RNNBase) and "forward" not in vars(each)
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_forward, layer)  # unlike a closure, it follows a copy of the layer
    return layers


def _forward(layer: nn.RNNBase, *args: Any, **kwargs: Any) -> Any:
    weight, forward = next(layer.parameters()), partial(type(layer).forward, layer)
    if not _misled_by_autocast(layer, kind := weight.device.type):
        return forward(*args, **kwargs)
    args, kwargs = apply_to_collection(
        (args, kwargs), Tensor, lambda x: x.to(weight.dtype) if x.is_floating_point() else x
    )
    with torch.autocast(kind, enabled=False):
        return forward(*args, **kwargs)


def _misled_by_autocast(layer: nn.RNNBase, kind: str) -> bool:
    if not torch.is_autocast_enabled(kind):
        return False
    if kind == "cuda":
        return torch.get_autocast_dtype(kind) == torch.bfloat16
    return (
        kind == "cpu" and isinstance(layer, nn.LSTM) and not _onednn_runs_lstm(torch.get_autocast_dtype(kind))
    )


@cache
def _onednn_runs_lstm(dtype: torch.dtype) -> bool:
    try:
        with torch.random.fork_rng([]), torch.enable_grad(), torch.autocast("cpu", dtype):
            nn.LSTM(1, 1)(torch.zeros(1, 1, 1))
    except RuntimeError:
        return False
    return True
