"""Writing an ONNX graph node by node, for what a tracer cannot follow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lightning_lm.errors import import_extra
from lightning_lm.io.memory import is_instance

OPSET = 20
Shape = Sequence[str | int]


class Nodes:
    """`g.Add(a, b)` appends a node and gives its output's name. Arrays and numbers become constants."""

    def __init__(self, prefix: str = "main") -> None:
        self.onnx, self.prefix = import_extra("onnx", "onnx"), prefix
        self.nodes: list[Any] = []
        self.inputs: list[Any] = []
        self.constants: list[Any] = []

    def input(self, name: str, dtype: type, shape: Shape) -> str:
        self.inputs.append(self._typed(name, dtype, shape))
        return name

    def _typed(self, name: str, dtype: type, shape: Shape) -> Any:
        helper = self.onnx.helper
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    def name_of(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value.detach().cpu() if is_instance(value, "torch", "Tensor") else value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        name = f"{self.prefix}_constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, operator: str) -> Any:
        def add(*inputs: Any, outputs: int | str = 1, **attributes: Any) -> Any:
            stem = f"{self.prefix}{len(self.nodes)}"
            names = [outputs] if isinstance(outputs, str) else [f"{stem}_{n}" for n in range(outputs)]
            self.nodes.append(
                self.onnx.helper.make_node(operator, list(map(self.name_of, inputs)), names, **attributes)
            )
            return names[0] if len(names) == 1 else names

        return add

    def include(self, model: Any) -> None:
        """Take over a traced model's inputs and nodes. Its outputs keep their names."""
        self.inputs += model.graph.input
        self.nodes += model.graph.node
        self.constants += model.graph.initializer

    def graph(self, outputs: Mapping[str, Shape]) -> Any:
        typed = [self._typed(name, np.float32, shape) for name, shape in outputs.items()]
        return self.onnx.helper.make_graph(self.nodes, self.prefix, self.inputs, typed, self.constants)

    def model(self, outputs: Mapping[str, Shape]) -> Any:
        opsets = [self.onnx.helper.make_opsetid("", OPSET)]
        return self.onnx.helper.make_model_gen_version(self.graph(outputs), opset_imports=opsets)
