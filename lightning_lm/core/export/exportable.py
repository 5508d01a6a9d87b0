"""A task's other runners: its ONNX graph, which is checked against the model, and that graph in 8 bits.

Given an export, nothing here imports torch.
"""

import hashlib
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from lightning_lm.core.export import int8 as quantization
from lightning_lm.core.loading import load_export
from lightning_lm.errors import UserError, check_choice, import_extra
from lightning_lm.io import storage
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import INT8_KEY, Graph, card_metadata

if TYPE_CHECKING:
    from lightning_lm.core.runner import TorchRunner

log = logging.getLogger(__name__)
TOLERANCE = 2e-3
LARGEST_FILE = 2**31 - 1  # protobuf's limit


class Exportable(Protocol):
    card: Card

    @property
    def runner(self) -> "TorchRunner | Graph": ...

    def probe(self) -> np.ndarray:
        """The outputs for some fixed inputs of several sizes, by which an export is checked."""

    def onnx_model(self) -> tuple[Any, dict[str, str]]:
        """The graph, and the metadata that another runtime needs for its inputs and output."""

    def quantize(self, model: Any) -> Any:
        """That graph in 8 bits."""


def onnx_graph(task: Exportable) -> Graph:
    if isinstance(task.runner, Graph):
        return task.runner
    onnx = import_extra("onnx", "onnx")
    if sum(tensor.nbytes for tensor in task.runner.module.state_dict().values()) > LARGEST_FILE:
        raise UserError("This model has over 2 GB of weights, which is more than one ONNX file holds.")
    with task.runner.exporting():
        (model, metadata), wanted = task.onnx_model(), task.probe()
    onnx.helper.set_model_props(model, metadata | card_metadata(task.card))
    graph = Graph(model.SerializeToString(), "The export")
    try:
        np.testing.assert_allclose(load_export(graph).probe(), wanted, TOLERANCE, TOLERANCE, equal_nan=False)
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise UserError(
            "The ONNX graph does not give the model's results, so it was not kept. Code of your own may "
            f"depend on the input's size, or lie outside forward. {' '.join(str(error).split())[:300]}"
        ) from error
    return graph


def _quantized(task: Exportable, graph: Graph) -> bytes:
    onnx = import_extra("onnx", "onnx")
    model = task.quantize(onnx.load_from_string(graph.content))
    onnx.helper.set_model_props(model, {**graph.metadata, INT8_KEY: "true"})
    return model.SerializeToString()


def int8_graph(task: Exportable) -> Graph:
    """It is made once, and then found in the cache."""
    runner = task.runner
    if not isinstance(runner, Graph):
        return cached_int8("whole", runner, task.card, lambda: _quantized(task, onnx_graph(task)))
    if INT8_KEY in runner.metadata:
        return runner
    key = hashlib.sha256(runner.content).hexdigest()
    return Graph(quantization.cached(key, lambda: _quantized(task, runner)), threads=runner.threads)


def cached_int8(part: str, runner: "TorchRunner", card: Card, make: Callable[[], bytes]) -> Graph:
    from lightning_lm.store.folder import weights_digest

    if card.model_class or card.objects:  # a user's code, which no digest would cover
        return Graph(make())
    key = repr((part, runner.module, card, weights_digest(runner.module.state_dict())))
    return Graph(quantization.cached(key, make))


def write_onnx(task: Exportable, output: storage.Location, int8: bool) -> None:
    check_choice("value of int8", int8, (True, False))
    graph = onnx_graph(task)
    if int8 and INT8_KEY not in graph.metadata:
        exact, graph = graph, Graph(_quantized(task, graph), "The int8 export")
        change = np.abs(load_export(graph).probe() - load_export(exact).probe())
        log.info("On a few trial inputs, int8 changes an output by at most %.2g.", change.max())
    storage.write_bytes(output, graph.content)
