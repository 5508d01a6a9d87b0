"""Using a trained XLNet."""

from typing import Any

from lightning_lm.models.xlnet.convert import exported_files
from lightning_lm.models.xlnet.exported import ExportedXLNet
from lightning_lm.models.xlnet.network import XLNet
from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.models.xlnet.tokenizer import XLNetTokenizer
from lightning_lm.store.huggingface import Files
from lightning_lm.tasks.classification.sequence_predictor import TransformerPredictor


class XLNetPredictor(TransformerPredictor):
    default_batch_size = 16
    exported_class = ExportedXLNet
    network: XLNet

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> XLNet:
        return XLNet(XLNetSettings.of(arguments))

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> XLNetTokenizer:
        return XLNetTokenizer(XLNetSettings.of(arguments))

    def huggingface_files(self) -> Files:
        weights = self.calibrated_weights(self.network, "output")
        return exported_files(self.network, weights, self.tokenizer, self.card.arguments)
