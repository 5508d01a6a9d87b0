"""A function of tensors as an ONNX model, by torch's exporter."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_lm.core.export.int8 import quiet
from lightning_lm.core.export.nodes import OPSET
from lightning_lm.errors import UserError, import_extra


class _Traced(nn.Module):
    def __init__(self, weights: nn.Module, function: Callable[..., Any], names: Sequence[str]) -> None:
        super().__init__()
        self.weights, self.names, self.training = weights, names, False
        self.function = lambda batch: function(batch)  # or a module would be registered twice

    def forward(self, tensors: tuple[Tensor, ...]) -> Any:
        return self.function(dict(zip(self.names, tensors, strict=True)))


def trace(
    weights: nn.Module,
    function: Callable[[dict[str, Tensor]], Any],
    example: Mapping[str, Tensor],
    axes: Mapping[str, Mapping[int, Any]],
    outputs: Sequence[str],
) -> Any:
    """`weights` holds what `function` uses. `axes` names the sizes of each input that may vary."""
    import_extra("onnxscript", "onnx")
    try:
        with quiet(), torch.no_grad():
            program = torch.onnx.export(
                _Traced(weights, function, list(example)),
                (tuple(example.values()),),
                input_names=list(example),
                output_names=list(outputs),
                dynamic_shapes=(tuple(axes[name] for name in example),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().splitlines()[0][:300]
        raise UserError(f"torch cannot turn this model's code into an ONNX graph: {reason}") from error
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # Their notes hold stack traces, with the paths of this machine.
        del node.metadata_props[:]
    return model
