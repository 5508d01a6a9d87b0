"""ONNX export, and the int8 path that runs the first three stages in ONNX Runtime."""

import hashlib
import io
import logging
import random
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lightning_lm.errors import import_extra
from lightning_lm.io import storage
from lightning_lm.models.scene_text.network import SceneTextNetwork
from lightning_lm.models.scene_text.preprocess import to_batch
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import manual_words

log = logging.getLogger(__name__)

CALIBRATION_IMAGES = 64
CACHE_VERSION = 1  # Raise it when the same weights would give another int8 model.


class _Traced(nn.Module):
    def __init__(self, network: nn.Module, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.function = network, function

    def forward(self, images: Tensor) -> Tensor:
        return self.function(images)


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter and the quantizer narrate to stdout and to the root logger."""
    before, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
        logging.root.handlers = handlers


def to_onnx(network: SceneTextNetwork, function: Callable[[Tensor], Tensor], output: str) -> Any:
    """`function` of a batch of images, as an ONNX model."""
    import_extra("onnxscript", "onnx")
    shape = network.preprocess
    images = torch.zeros(2, shape.in_channels, shape.height, shape.width).to(next(network.parameters()))
    axes = {0: "batch", 3: "width"} if shape.any_width else {0: "batch"}
    with _quiet(), torch.no_grad():
        program = torch.onnx.export(
            _Traced(network, function).eval(),
            (images,),
            input_names=["images"],
            output_names=[output],
            dynamic_shapes=(axes,),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


class Int8Encoder:
    """`network.encode` with 8-bit convolutions and LSTMs, on the CPU. The model is made once and cached."""

    def __init__(self, network: SceneTextNetwork) -> None:
        onnxruntime = import_extra("onnxruntime", "onnx")
        digest = hashlib.sha256(
            f"{network} {network.preprocess} {CACHE_VERSION} {onnxruntime.__version__}".encode()
        )
        for tensor in network.state_dict().values():
            digest.update(tensor.cpu().numpy().tobytes())
        path = storage.cache_folder("int8") / f"{digest.hexdigest()[:32]}.onnx"
        if not path.exists():
            log.info("Making the int8 model. It is kept for later in %s", path.parent)
            storage.write_bytes(path, _quantize(network))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # The head needs the cores next.
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def __call__(self, images: Tensor) -> Tensor:
        return torch.from_numpy(
            self.session.run(None, {"images": images.float().cpu().contiguous().numpy()})[0]
        )


def _calibration(network: SceneTextNetwork) -> Iterator[dict[str, Any]]:
    """Synthetic words, the same on every machine, so that no reading depends on earlier inputs."""
    shape, rng = network.preprocess, random.Random(0)
    words = SyntheticWords(Charset(PRINTABLE), shape.height, shape.mode, bundled_fonts(), manual_words())
    for _ in range(CALIBRATION_IMAGES // 8):
        images = [shape(words.sample(rng)[0], fixed_width=True) for _ in range(8)]
        yield {"images": to_batch(images).contiguous().numpy()}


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


def _quantize(network: SceneTextNetwork) -> bytes:
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    batches = _calibration(network)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(batches, None)

    # Seven-bit weights: without VNNI, x86 sums pairs of products in 16 bits, which eight would overflow.
    shared = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    with tempfile.TemporaryDirectory() as folder, _quiet():
        plain, half_done, done = (Path(folder, f"{number}.onnx") for number in range(3))
        # The quantizer finds an LSTM's weights only once their reordering has been folded.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(plain)
        model = to_onnx(network, network.encode, "frames").SerializeToString()
        onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        quantization.quantize_dynamic(plain, half_done, op_types_to_quantize=["LSTM"], **shared)
        quantization.quantize_static(
            half_done,
            done,
            Reader(),
            nodes_to_quantize=_convolution_nodes(onnx.load(half_done).graph),
            activation_type=quantization.QuantType.QUInt8,
            **shared,
        )
        return done.read_bytes()
