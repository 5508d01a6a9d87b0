"""An XLNet's ONNX export. Its inputs are `ids`, `segments` and `mask`, padded on the left."""

from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.models.xlnet.tokenizer import XLNetTokenizer
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.classifier import ExportedClassifier


class ExportedXLNet(ExportedClassifier):
    default_batch_size, pairs = 16, None

    @staticmethod
    def build_encoder(card: Card) -> XLNetTokenizer:
        return XLNetTokenizer(XLNetSettings.of(card.arguments))
