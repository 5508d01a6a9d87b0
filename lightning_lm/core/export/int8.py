"""An ONNX graph in 8 bits. No input's result depends on the others in its batch."""

import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.errors import import_extra
from lightning_lm.io import storage

log = logging.getLogger(__name__)
CACHE_VERSION = 2  # Raise it when the same weights would give another int8 model.
#: Smaller matrices stay exact: they cost little, and the output layer is among them.
LEAST_SIDE, LEAST_TABLE = 128, 1 << 16
#: Weights have seven bits. Without VNNI, x86 sums pairs of products in 16 bits, which eight would overflow.
LARGEST_WEIGHT = 63


@contextmanager
def quiet() -> Iterator[None]:
    """The exporter and the quantizer narrate to both streams and to the root logger."""
    before, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
        logging.root.handlers = handlers


def cached(key: object, make: Callable[[], bytes]) -> bytes:
    """The int8 model of the weights that `key` stands for. It is made only once."""

    def announce_and_make() -> bytes:
        log.info("Making the int8 model. It is kept for later in %s", storage.cache_folder("int8"))
        return make()

    return storage.cached("int8", (CACHE_VERSION, key), announce_and_make)


def with_int8_products(model: Any) -> Any:
    """Products with a large weight, and look-ups in a large table. The model is changed in place."""
    _rewrite(model.graph, "int8")
    return model


def _rewrite(graph: Any, prefix: str) -> None:
    g, stored = Nodes(prefix), {tensor.name: tensor for tensor in graph.initializer}
    transposed = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "Transpose" and node.input[0] in stored and len(stored[node.input[0]].dims) == 2
    }

    def matrix(name: str) -> np.ndarray:
        if name in transposed:
            return matrix(transposed[name]).T
        array = g.onnx.numpy_helper.to_array(stored[name]) if name in stored else np.empty(0)
        return array if array.ndim == 2 and array.dtype == np.float32 else np.empty((0, 0))

    for number, node in enumerate(graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):  # a loop's body
                _rewrite(attribute.g, f"{prefix}_{number}_")
        by_row = node.op_type == "Gather" and not any(attribute.i for attribute in node.attribute)
        if node.op_type == "MatMul" and min((weight := matrix(node.input[1])).shape) >= LEAST_SIDE:
            _product(g, node.input[0], weight, node.output[0])
        elif by_row and (table := matrix(node.input[0])).size >= LEAST_TABLE and len(table) > 512:
            codes, steps = _rounded(table, 127)
            g.Mul(g.CastLike(g.Gather(codes, node.input[1]), steps), steps, outputs=node.output[0])
        else:
            g.nodes.append(node)
    used = {name for node in g.nodes for name in _inputs(node)}
    nodes = [node for node in g.nodes if node.output[0] in used or node.output[0] not in transposed]
    used = {name for node in nodes for name in _inputs(node)}
    constants = [tensor for tensor in (*graph.initializer, *g.constants) if tensor.name in used]
    graph.CopyFrom(g.onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, constants))


def _inputs(node: Any) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _inputs(inner)


def _rounded(matrix: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers, and each column's step."""
    steps = np.maximum(np.abs(matrix).max(0), 1e-20) / largest
    return np.rint(matrix / steps).astype(np.int8), steps


def _product(g: Nodes, x: str, weight: np.ndarray, output: str) -> None:
    """Each row of x gets its own step. One step for the whole batch costs the mLSTM 1.5 points."""
    codes, steps = _rounded(weight, LARGEST_WEIGHT)
    largest, zero = g.Max(g.ReduceMax(g.Abs(x), [-1]), 1e-20), np.uint8(128)
    sums = g.MatMulInteger(g.QuantizeLinear(g.Div(x, largest), 1 / 127, zero), codes, zero)
    g.Mul(g.Mul(g.Cast(sums, to=g.onnx.TensorProto.FLOAT), steps / 127), largest, outputs=output)


def _convolution_nodes(graph: Any) -> list[str]:
    """The convolutions and what lies between them. Those that read pixels are cheap, and best left exact."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    names, quantized = [], set()
    for node in graph.node:
        is_deep = node.op_type == "Conv" and node.input[1] in shapes and shapes[node.input[1]][1] > 3
        if is_deep or (node.op_type in ("Relu", "MaxPool", "Add") and node.input[0] in quantized):
            names.append(node.name)
            quantized.update(node.output)
    return names


def with_int8_convolutions(model: Any, calibration: Iterable[np.ndarray]) -> Any:
    """Convolutions and LSTMs too. `calibration` has batches of `images`, which set the maps' ranges."""
    onnx, onnxruntime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    from onnxruntime import quantization

    batches = ({"images": images} for images in calibration)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    shared = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    with tempfile.TemporaryDirectory() as folder, quiet():
        plain, half_done, done = (Path(folder, f"{number}.onnx") for number in range(3))
        # The quantizer finds an LSTM's weights only once their reordering has been folded.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(plain)
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        quantization.quantize_dynamic(plain, half_done, op_types_to_quantize=["LSTM"], **shared)
        quantization.quantize_static(
            half_done,
            done,
            Reader(),
            nodes_to_quantize=_convolution_nodes(onnx.load(half_done).graph),
            activation_type=quantization.QuantType.QUInt8,
            **shared,
        )
        return onnx.load(done)
