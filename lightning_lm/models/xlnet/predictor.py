"""Using a trained XLNet."""

from typing import Any

from lightning_lm.models.xlnet.convert import exported_files
from lightning_lm.models.xlnet.exported import ExportedXLNet
from lightning_lm.models.xlnet.network import XLNet, XLNetConfig
from lightning_lm.models.xlnet.tokenizer import XLNetTokenizer
from lightning_lm.signatures import from_arguments
from lightning_lm.store.huggingface import Files
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.sequence_predictor import TransformerPredictor


class XLNetPredictor(TransformerPredictor):
    default_batch_size = 16
    exported_class = ExportedXLNet
    network: XLNet

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> XLNet:
        outputs = len(Labels.checked(arguments.get("labels"), arguments.get("task")).names)
        return XLNet(from_arguments(XLNetConfig, arguments), outputs)

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> XLNetTokenizer:
        return XLNetTokenizer.from_arguments(arguments)

    def huggingface_files(self) -> Files:
        weights = self.calibrated_weights(self.network, "output")
        return exported_files(self.network, weights, self.tokenizer, self.card.arguments)
