"""Using a trained text detector."""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_lm.core.export.exportable import Exportable
from lightning_lm.core.export.exported import Exported
from lightning_lm.core.export.tracing import trace
from lightning_lm.errors import UserError
from lightning_lm.models.text_detector.exported import ExportedDetector
from lightning_lm.models.text_detector.lines import LineFinder
from lightning_lm.models.text_detector.network import core_probabilities
from lightning_lm.models.text_detector.paddle import OnnxNetwork, finder_of, network_of
from lightning_lm.models.text_detector.regions import STRIDE, Finder
from lightning_lm.models.text_detector.settings import TextDetectorSettings


class TextDetectorPredictor(LineFinder, Exportable):
    exported_class = ExportedDetector

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> nn.Module:
        return network_of(TextDetectorSettings.of(arguments))

    def finder(self) -> Finder:
        return finder_of(self.network, self._logits)

    @torch.inference_mode()
    def _logits(self, images: Tensor) -> Tensor:
        if isinstance(self.network, OnnxNetwork):
            return self.forward(images)
        with self.autocast():
            return self.forward(images.to(next(self.network.parameters())))

    def exported(self) -> Exported:
        if isinstance(self.network, OnnxNetwork):
            raise UserError("This detector is another program's ONNX file, which runs only as it is.")
        return super().exported()

    def onnx_model(self) -> Any:
        return trace(
            self.whole,
            lambda batch: core_probabilities(self.forward(batch["images"])),
            {"images": torch.zeros(2, 3, 2 * STRIDE, 3 * STRIDE)},
            {"images": {0: "batch", 2: "height", 3: "width"}},
            ["probabilities"],
        )
