"""Using a TF-IDF or few-shot classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.errors import UserError
from lightning_lm.models.linear.exported import ExportedLinear
from lightning_lm.models.linear.form import FORM, WIDTH
from lightning_lm.models.linear.network import LinearNetwork
from lightning_lm.models.linear.settings import FewShotSettings, TfidfSettings
from lightning_lm.tasks.classification.predictor import TextClassifierPredictor, TextPredictor
from lightning_lm.tasks.classification.texts import Text


def encode_texts(texts: Sequence[Text]) -> dict[str, Any]:
    """The network makes its own features, so its input is the texts."""
    if not all(isinstance(text, str) for text in texts):
        raise UserError("This model reads one text a row, not a pair.")
    return {"texts": list(texts)}


class LinearPredictor(TextClassifierPredictor):
    network: LinearNetwork
    default_batch_size = 512
    exported_class = ExportedLinear

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        if self.network.tfidf is not None:  # an export gets hashes, even if the stored model has words
            self.card.arguments["terms"] = self.network.tfidf.to_bytes()

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> LinearNetwork:
        return LinearNetwork.of((FewShotSettings if "encoder" in arguments else TfidfSettings).of(arguments))

    def encode(self, texts: Sequence[Text]) -> dict[str, Any]:
        return encode_texts(texts)

    def features(self, batch: dict[str, Any]) -> Tensor:
        if self.network.encoder is None:
            raise self.cannot("give dense features")
        return self.network.encoder(batch["texts"])["embedding"]

    def logits_graph(self, nodes: Nodes) -> str:
        """`LinearEncoder.arrays` describes the inputs."""
        self.refuse_own_forward()
        g, head, encoder = nodes, self.network.head, self.network.encoder
        logits = g.name_of(head.bias)
        if encoder is not None:
            if not isinstance(encoder.predictor, TextPredictor):
                raise encoder.predictor.cannot("be the encoder of an export")
            features = encoder.predictor.features_graph(g)
            features[FORM] = g.input(FORM, np.float32, ["batch", WIDTH])
            for kind, weights in head.dense.items():
                scaled = g.Mul(g.Sub(features[kind], weights.mean), weights.scale)
                logits = g.Add(logits, g.Gemm(g.LpNormalization(scaled, axis=1), weights.weight, transB=1))
        if self.network.tfidf is not None:
            rows = g.Gather(head.terms, g.input("terms", np.int64, ["batch", "terms"]))
            shares = g.Unsqueeze(g.input("term_weights", np.float32, ["batch", "terms"]), [1])
            logits = g.Add(logits, g.Squeeze(g.MatMul(shares, rows), [1]))
        return logits
