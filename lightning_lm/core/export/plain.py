"""The `forward` of any LightningModule as an ONNX graph, traced on its `example_input_array`."""

import inspect
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lightning_lm.core.export.exportable import LARGEST_FILE, TOLERANCE
from lightning_lm.core.export.tracing import trace
from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph, card_metadata

log = logging.getLogger(__name__)


def _tensors(output: Any, name: str = "output") -> dict[str, Tensor]:
    """A graph's outputs are flat. A dict's keys name them."""
    if isinstance(output, Mapping):
        parts = [_tensors(part, str(key)) for key, part in output.items()]
    elif isinstance(output, list | tuple):
        parts = [_tensors(part, f"{name}_{number}") for number, part in enumerate(output)]
    else:
        return {name: output} if isinstance(output, Tensor) else {}
    return {key: tensor for part in parts for key, tensor in part.items()}


def _example(module: LightningModule) -> dict[str, Any]:
    """By the names of `forward`'s arguments. As in Lightning, a tuple or a dict holds several."""
    example = module.example_input_array
    if example is None:
        raise UserError(f"Set self.example_input_array in {type(module).__name__}: an input of its forward.")
    if isinstance(example, Mapping):
        return dict(example)
    positional = example if isinstance(example, list | tuple) else [example]
    try:
        return dict(inspect.signature(module.forward).bind(*positional).arguments)
    except TypeError as error:
        raise UserError(f"example_input_array does not fit forward: {error}.") from error


def write_module_onnx(module: LightningModule, card: Card, output: storage.Location) -> None:
    """Each size of an input may vary, unless the module's code fixes it."""
    onnx, example = import_extra("onnx", "onnx"), _example(module)
    inputs = {name: value for name, value in example.items() if isinstance(value, Tensor)}
    if not inputs or len(_tensors(list(example.values()))) != len(inputs):
        raise UserError("For an export, forward must take each tensor as an argument with a name of its own.")
    if sum(tensor.nbytes for tensor in module.state_dict().values()) > LARGEST_FILE:
        raise UserError("This model has over 2 GB of weights, which is more than one ONNX file holds.")

    def forward(tensors: dict[str, Tensor]) -> tuple[Tensor, ...]:
        return tuple(_tensors(module(**example | tensors)).values())

    with torch.no_grad():
        wanted = _tensors(module(**example))
    axes = {name: dict.fromkeys(range(value.ndim), torch.export.Dim.AUTO) for name, value in inputs.items()}
    model = trace(
        module, forward, inputs, axes, [f"output_{name}" if name in inputs else name for name in wanted]
    )
    onnx.helper.set_model_props(model, card_metadata(replace(card, arguments={})))
    graph = Graph(model.SerializeToString(), "The export")
    try:
        found = graph.session.run(None, {name: inputs[name].numpy() for name in graph.inputs})
        for ours, theirs in zip(found, wanted.values(), strict=True):
            np.testing.assert_allclose(ours, theirs.numpy(), TOLERANCE, TOLERANCE)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise UserError(
            "The ONNX graph does not give the module's results, so it was not kept. Does forward draw random "
            f"numbers? {' '.join(str(error).split())[:300]}"
        ) from error
    storage.write_bytes(output, graph.content)
    log.info("Inputs: %s", ", ".join(f"{each.name} {each.shape}" for each in graph.session.get_inputs()))
