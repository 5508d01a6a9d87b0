"""A model that ONNX Runtime runs. Nothing here imports torch."""

import hashlib
from functools import cached_property
from typing import Any, Self

import numpy as np

from lightning_lm.core.export import int8
from lightning_lm.core.prediction import BasePredictor
from lightning_lm.errors import UserError, check_choice, import_extra
from lightning_lm.io import storage
from lightning_lm.store.graphs import INT8_KEY, Graph


class OnnxPredictor(BasePredictor):
    """What a model and its export have in common."""

    def probe(self) -> np.ndarray:
        """The outputs for some fixed inputs of several sizes, by which an export is checked."""
        raise NotImplementedError

    @property
    def in_int8(self) -> Any:
        """This model as an export in 8 bits."""
        raise NotImplementedError

    def at_precision(self, int8: bool) -> Self:
        check_choice("value of int8", int8, (True, False))
        return self.in_int8 if int8 else self


class Exported(OnnxPredictor):
    def __init__(self, graph: Graph) -> None:
        self.graph, self.card = graph, graph.card

    def quantize(self, model: Any) -> Any:
        return int8.with_int8_products(model)

    def int8_content(self) -> bytes:
        onnx = import_extra("onnx", "onnx")
        model = self.quantize(onnx.load_from_string(self.graph.content))
        onnx.helper.set_model_props(model, {**self.graph.metadata, INT8_KEY: "true"})
        return model.SerializeToString()

    @cached_property
    def in_int8(self) -> Self:
        if INT8_KEY in self.graph.metadata:
            return self
        content = int8.cached(hashlib.sha256(self.graph.content).hexdigest(), self.int8_content)
        return type(self)(Graph(content, threads=self.graph.threads))

    def export_onnx(self, output: storage.Location, *, int8: bool = False) -> None:
        storage.write_bytes(output, self.at_precision(int8).graph.content)

    def cannot(self, action: str) -> UserError:
        return UserError(f"An export cannot {action}. Use the model that it came from.")
