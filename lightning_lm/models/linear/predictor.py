"""Using a TF-IDF or few-shot classifier."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.models.linear.encoder import FrozenEncoder, unpack_card
from lightning_lm.models.linear.network import LinearNetwork
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.predictor import Text, TextClassifierPredictor
from lightning_lm.tasks.classification.tfidf import Tfidf


def encode_texts(texts: Sequence[Text]) -> dict[str, Any]:
    """The network makes its own features, so its input is the texts."""
    if not all(isinstance(text, str) for text in texts):
        raise UserError("This model reads one text a row, not a pair.")
    return {"texts": list(texts)}


class LinearPredictor(TextClassifierPredictor):
    network: LinearNetwork
    default_batch_size = 512

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> LinearNetwork:
        labels = Labels.checked(arguments["labels"], arguments["task"])
        terms, encoder = arguments.get("terms"), arguments.get("encoder")
        return LinearNetwork(
            len(labels.names),
            tfidf=None if terms is None else Tfidf.from_bytes(terms),
            encoder=None if encoder is None else FrozenEncoder(unpack_card(encoder)),
            widths=arguments.get("widths") or {},
        )

    def encode(self, texts: Sequence[Text]) -> dict[str, Any]:
        return encode_texts(texts)

    def features(self, batch: dict[str, Any]) -> Tensor:
        if self.network.encoder is None:
            raise self.cannot("give dense features")
        return self.network.encoder(batch["texts"])["embedding"]
