"""The linear and deep classifier heads in NVIDIA's checkpoints."""

import logging
from typing import Any

import torch
from torch import Tensor

from lightning_lm.errors import UserError

log = logging.getLogger(__name__)


def convert_head(
    head: dict[str, Any], options: dict[str, Any], hidden_size: int, layers: int
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The head's weights and the classifier's arguments. `options` are the script's, where it saved them."""
    linears, slope = _deep(head["sd"]) if "sd" in head else ([_linear(head)], None)
    heads = int(options.get("heads_per_class") or 1) if "sd" in head else 1
    weight, bias = linears[-1]
    outputs, softmax = len(weight) // heads, "sd" in head and bool(options.get("use_softmax"))
    names = [str(name) for name in options.get("classes") or options.get("non_binary_cols") or ()]
    names = names[:outputs] if len(names) >= outputs else [f"class_{number}" for number in range(outputs)]
    task = "multiclass" if softmax else "multilabel"
    if outputs == 1:  # one sigmoid is a softmax over the logits (0, z)
        linears[-1] = torch.cat([torch.zeros_like(weight), weight]), torch.cat([torch.zeros_like(bias), bias])
        task, names = "binary", ["negative", "positive"]

    thresholds = None if softmax or head.get("thresholds") is None else torch.as_tensor(head["thresholds"])
    arguments = {
        "labels": names,
        "task": task,
        "thresholds": None if thresholds is None else thresholds.float().flatten().tolist(),
        "neutral": bool(head.get("double_threshold") or head.get("dual_threshold")),
        "head_sizes": [len(weight) for weight, _ in linears[:-1]],
        "heads": heads,
        **_features(options, linears[0][0].shape[1], hidden_size, layers),
    }
    weights = {} if slope is None else {"slope.weight": slope}
    for number, (weight, bias) in enumerate(linears):
        weights |= {f"head.{number}.weight": weight, f"head.{number}.bias": bias}
    return weights, arguments


def _linear(head: dict[str, Any]) -> tuple[Tensor, Tensor]:
    weight = head["weight"].float().view(1, -1)
    if head.get("neurons") is not None:  # the original reads only these features
        kept = torch.as_tensor(head["neurons"]).flatten().long()
        weight = torch.zeros_like(weight).index_copy(1, kept, weight[:, kept])
    return weight, head["bias"].float().view(1)


def _deep(state: dict[str, Tensor]) -> tuple[list[tuple[Tensor, Tensor]], Tensor | None]:
    places = sorted(
        int(name.split(".")[1]) for name in state if name.startswith("model.") and name.endswith(".bias")
    )
    linears = [(state[f"model.{n}.weight"].float(), state[f"model.{n}.bias"].float()) for n in places]
    if len(linears) > 1 and "nonlinearity.weight" not in state:
        raise UserError("This classifier's head has an activation other than PReLU, which is not supported.")
    return linears, state["nonlinearity.weight"].float() if len(linears) > 1 else None


def _features(options: dict[str, Any], width: int, hidden_size: int, layers: int) -> dict[str, Any]:
    pooling = ["last", *(name for name in ("max", "min", "mean") if options.get(f"concat_{name}"))]
    all_layers = bool(options.get("all_layers", layers > 1 and width == layers * hidden_size))
    if width != hidden_size * len(pooling) * (layers if all_layers else 1):
        raise UserError(
            f"The head reads {width} features of {hidden_size} units, and the file does not say how they "
            "were pooled. Fit a new head on its language model with recipe=mlstm_transfer."
        )
    if not options:
        log.info("The file holds no options, so the original's default is assumed: the cell state (state=c).")
    return {"state": "h" if options.get("get_hidden") else "c", "pooling": pooling, "all_layers": all_layers}
