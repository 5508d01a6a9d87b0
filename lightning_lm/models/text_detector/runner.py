"""Running a detector's network in torch."""

from typing import Any

import torch
from torch import Tensor

from lightning_lm.core.export.tracing import trace
from lightning_lm.core.runner import TorchRunner
from lightning_lm.errors import UserError
from lightning_lm.models.text_detector.network import core_probabilities
from lightning_lm.models.text_detector.paddle import OnnxNetwork, finder_of
from lightning_lm.models.text_detector.regions import STRIDE, Finder


class DetectorRunner(TorchRunner):
    def finder(self) -> Finder:
        return finder_of(self.network, self._logits)

    @torch.inference_mode()
    def _logits(self, images: Tensor) -> Tensor:
        if isinstance(self.network, OnnxNetwork):
            return self.module(images)
        with self.autocast():
            return self.module(images.to(next(self.network.parameters())))

    def onnx_model(self) -> Any:
        if isinstance(self.network, OnnxNetwork):
            raise UserError("This detector is another program's ONNX file, which runs only as it is.")
        return trace(
            self.module,
            lambda batch: core_probabilities(self.module(batch["images"])),
            {"images": torch.zeros(2, 3, 2 * STRIDE, 3 * STRIDE)},
            {"images": {0: "batch", 2: "height", 3: "width"}},
            ["probabilities"],
        )
