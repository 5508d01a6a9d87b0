"""An mLSTM classifier's ONNX export. Its inputs are `bytes` and `lengths`, in int64."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lightning_lm.models.mlstm.cleaning import cleaned_bytes, padded_bytes
from lightning_lm.models.mlstm.settings import (
    MLSTMClassifierSettings,
)
from lightning_lm.store.card import Card
from lightning_lm.tasks.classification.classifier import ExportedClassifier
from lightning_lm.tasks.classification.texts import Text


@dataclass(frozen=True)
class ByteEncoder:
    card: Card

    def arrays(self, texts: Sequence[Text]) -> dict[str, np.ndarray]:
        arrays = padded_bytes(cleaned_bytes(texts, MLSTMClassifierSettings.of(self.card.arguments)))
        return {name: array.astype(np.int64) for name, array in arrays.items()}


class ExportedMLSTM(ExportedClassifier):
    @staticmethod
    def build_encoder(card: Card) -> ByteEncoder:
        return ByteEncoder(card)
