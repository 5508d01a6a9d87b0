"""Another program's DBNet in ONNX, taken as PaddleOCR makes them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lightning_lm.errors import UserError, import_extra
from lightning_lm.models.text_detector.network import TextDetectorNetwork, core_probabilities
from lightning_lm.models.text_detector.regions import Finder
from lightning_lm.models.text_detector.settings import TextDetectorSettings
from lightning_lm.tasks.pictures.boxes import size_of
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, Region

UNCLIP = 1.6


class OnnxNetwork(nn.Module):
    """RGB [batch, 3, H, W] from -1 to 1, to probabilities [batch, 1, H, W], on the CPU."""

    def __init__(self, graph: bytes) -> None:
        super().__init__()
        onnxruntime = import_extra("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.enable_cpu_mem_arena = False  # or it keeps the memory of every size that it has seen
        try:
            self.session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
            shape = tuple(self(torch.zeros(1, 3, 64, 96)).shape)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise UserError(_not_a_dbnet(" ".join(str(error).split())[:200])) from error
        if shape != (1, 1, 64, 96):
            raise UserError(_not_a_dbnet(f"For [1, 3, 64, 96] it gives {list(shape)}."))

    def forward(self, images: Tensor) -> Tensor:
        # PaddleOCR's networks read BGR.
        inputs = {self.session.get_inputs()[0].name: images.flip(1).float().cpu().contiguous().numpy()}
        return torch.from_numpy(self.session.run(None, inputs)[0])


def _not_a_dbnet(reason: str) -> str:
    return (
        f"The ONNX file is no DBNet, which maps pictures [1, 3, H, W] of any size to [1, 1, H, W]. {reason}"
    )


@dataclass(frozen=True)
class PaddleFinder(Finder):
    edge: float = 0.3
    least_score: float = 0.5

    def __call__(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]:
        return self.finest(image, max_pixels)[0]

    def margin(self, box: np.ndarray, area: int) -> float:
        """DBNet's u A / L."""
        width, height = size_of(box)
        return UNCLIP * width * height / (2 * (width + height))


def network_of(settings: TextDetectorSettings) -> nn.Module:
    return TextDetectorNetwork(settings) if settings.onnx is None else OnnxNetwork(settings.onnx)


def finder_of(network: nn.Module, forward: Callable[[Tensor], Tensor]) -> Finder:
    """`forward` calls the network, on a batch that is on the CPU."""
    if isinstance(network, OnnxNetwork):
        return PaddleFinder(lambda images: forward(torch.from_numpy(images)).numpy())
    return Finder(lambda images: core_probabilities(forward(torch.from_numpy(images))).cpu().numpy())
