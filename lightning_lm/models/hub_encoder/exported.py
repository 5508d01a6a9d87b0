"""A Hub encoder's ONNX export. Its inputs are `ids`, `segments` and `mask`, padded on the right."""

from lightning_lm.models.hub_encoder.settings import HubSettings
from lightning_lm.models.hub_encoder.tokenizer import HubTokenizer
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.classifier import ExportedClassifier


class ExportedHubEncoder(ExportedClassifier):
    pairs = None

    @staticmethod
    def build_encoder(card: Card) -> HubTokenizer:
        return HubTokenizer(HubSettings.of(card.arguments))
