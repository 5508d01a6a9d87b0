"""Using a trained XLNet."""

from typing import Any

import numpy as np

from lightning_lm.io.storage import Location
from lightning_lm.models.xlnet.convert import exported_files
from lightning_lm.models.xlnet.network import XLNet
from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.store.huggingface import Files
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.transformer_runner import (
    TransformerRunner,
    calibrated_weights,
    write_huggingface,
)


class XLNetPredictor(ClassifierPredictor):
    network: XLNet
    runner: TransformerRunner

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> XLNet:
        return XLNet(XLNetSettings.of(arguments))

    def build_runner(self) -> TransformerRunner:
        return TransformerRunner(self.network, self.forward)

    @staticmethod
    def in_backbone(network: XLNet, name: str) -> bool:
        return not name.startswith(("summary.", "output."))

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: the top layer's state at cls."""
        return self.encoder.run(self.runner.features, texts, batch_size)

    def export_huggingface(self, output: Location) -> None:
        """A folder for `AutoModelForSequenceClassification` and `AutoTokenizer`, once it is checked."""
        write_huggingface(self, output, self._huggingface_files)

    def _huggingface_files(self) -> Files:
        weights = calibrated_weights(self.network, "output", self.settings.calibration_temperature)
        return exported_files(self.network, weights, self.encoder.tokenizer, self.card.arguments)
