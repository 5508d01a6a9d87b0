"""Using a TF-IDF or few-shot classifier."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.errors import UserError
from lightning_lm.models.linear.encoder import FrozenEncoder
from lightning_lm.models.linear.form import FORM, WIDTH
from lightning_lm.models.linear.network import LinearNetwork
from lightning_lm.models.linear.settings import FewShotSettings, TfidfSettings
from lightning_lm.tasks.classification.encoder import TextEncoder
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.runner import TextRunner
from lightning_lm.tasks.classification.texts import Text

BATCH_SIZE = 512


def encode_texts(texts: Sequence[Text]) -> dict[str, Any]:
    """The network makes its own features, so its input is the texts."""
    if not all(isinstance(text, str) for text in texts):
        raise UserError("This model reads one text a row, not a pair.")
    return {"texts": list(texts)}


class LinearRunner(TextRunner):
    network: LinearNetwork

    def features(self, arrays: Any) -> np.ndarray:
        encoder = cast(FrozenEncoder, self.network.encoder)
        return self.run(lambda batch: encoder(batch["texts"])["embedding"], arrays).astype(np.float32)

    def logits_graph(self, nodes: Nodes, task: str) -> str:
        """`inputs.py` describes the inputs."""
        self.refuse_own_forward()
        g, head, encoder = nodes, self.network.head, self.network.encoder
        logits = g.name_of(head.bias)
        if encoder is not None:
            features = encoder.features_graph(g)
            features[FORM] = g.input(FORM, np.float32, ["batch", WIDTH])
            for kind, weights in head.dense.items():
                scaled = g.Mul(g.Sub(features[kind], weights.mean), weights.scale)
                logits = g.Add(logits, g.Gemm(g.LpNormalization(scaled, axis=1), weights.weight, transB=1))
        if self.network.tfidf is not None:
            rows = g.Gather(head.terms, g.input("terms", np.int64, ["batch", "terms"]))
            shares = g.Unsqueeze(g.input("term_weights", np.float32, ["batch", "terms"]), [1])
            logits = g.Add(logits, g.Squeeze(g.MatMul(shares, rows), [1]))
        return logits


class TfidfPredictor(ClassifierPredictor):
    @staticmethod
    def build_network(arguments: dict[str, Any]) -> LinearNetwork:
        return LinearNetwork.of(TfidfSettings.of(arguments))

    def build_runner(self) -> LinearRunner:
        return LinearRunner(self.network, self.forward)

    def build_encoder(self) -> TextEncoder:
        return _encoder(self)


class FewShotPredictor(ClassifierPredictor):
    runner: LinearRunner

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> LinearNetwork:
        return LinearNetwork.of(FewShotSettings.of(arguments))

    def build_runner(self) -> LinearRunner:
        return LinearRunner(self.network, self.forward)

    def build_encoder(self) -> TextEncoder:
        return _encoder(self)

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: those of its encoder."""
        return self.encoder.run(self.runner.features, texts, batch_size)


def _encoder(model: ClassifierPredictor) -> TextEncoder:
    if model.network.tfidf is not None:  # an export gets hashes, even if the stored model has words
        model.card.arguments["terms"] = model.network.tfidf.to_bytes()
    return TextEncoder(encode_texts, model.settings.unescape_html, BATCH_SIZE)
