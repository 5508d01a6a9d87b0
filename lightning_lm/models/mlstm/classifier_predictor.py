"""Using a trained mLSTM classifier. What goes byte by byte, it leaves to a language model on its network."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.models.mlstm import onnx_export
from lightning_lm.models.mlstm.cleaning import CLEANINGS
from lightning_lm.models.mlstm.inputs import text_encoder
from lightning_lm.models.mlstm.network import ClassifierNetwork
from lightning_lm.models.mlstm.predictor import BATCH_SIZE, EXAMPLE, LanguageModelPredictor, draw_unit
from lightning_lm.models.mlstm.settings import MLSTMClassifierSettings
from lightning_lm.tasks.classification.encoder import TextEncoder
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.runner import TextRunner
from lightning_lm.tasks.classification.texts import unescaped

_OWN_CODE = ("forward", "encode")


class MLSTMClassifierRunner(TextRunner):
    network: ClassifierNetwork

    def logits_graph(self, nodes: Nodes, task: str) -> str:
        self.refuse_own_forward()
        return onnx_export.logits(nodes, self.network, task)

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        return {"embedding": onnx_export.features(nodes, self.network, **self.network.feature_options)}


class MLSTMClassifierPredictor(ClassifierPredictor):
    network: ClassifierNetwork
    runner: MLSTMClassifierRunner
    settings: MLSTMClassifierSettings

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> ClassifierNetwork:
        return ClassifierNetwork(MLSTMClassifierSettings.of(arguments))

    def build_runner(self) -> MLSTMClassifierRunner:
        return MLSTMClassifierRunner(self.network, self.forward)

    def build_encoder(self) -> TextEncoder:
        return text_encoder(self.settings, BATCH_SIZE)

    @staticmethod
    def in_backbone(network: ClassifierNetwork, name: str) -> bool:
        return name.startswith(("embedding.", "rnn."))

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: what the head reads."""
        return self.encoder.run(self.runner.features, texts, batch_size)

    def sentiment_unit(self) -> tuple[int, int]:
        """Unless the card names one, the top layer's unit that the head weighs most; and its polarity."""
        if self.settings.unit is not None:
            return self.settings.unit, self.settings.polarity
        with torch.enable_grad():
            origin = torch.zeros_like(self.network.head[0].weight[:1], requires_grad=True)
            logits = self.network.classify(origin)[0]
            signed = logits[0] if self.labels.task in ("multilabel", "regression") else logits[-1] - logits[0]
            (weights,) = torch.autograd.grad(signed, origin)
        pools = len(self.network.feature_options["pooling"])
        weights = weights.view(pools, -1, self.network.rnn.hidden_size)[:, -1].flatten()
        strongest = int(weights.abs().argmax())
        return strongest % self.network.rnn.hidden_size, 1 if weights[strongest] >= 0 else -1

    def _language_model(self, needs_unit: bool) -> LanguageModelPredictor:
        for method in _OWN_CODE:
            way_on = "Use predict, or explain without unit= and state=."
            self.runner.refuse_own(method, "generating and a unit's trace", way_on)
        unit, polarity = self.sentiment_unit() if needs_unit else (None, 1)
        card = replace(self.card, arguments=self.card.arguments | {"unit": unit, "polarity": polarity})
        return LanguageModelPredictor(self.network, card).to(dtype=self.runner.compute_dtype)

    def generate(
        self,
        prompt: str = "",
        *,
        length: int = 300,
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int | None = None,
        unit: int | None = None,
        value: float | None = None,
    ) -> str:
        """The prompt and `length` more bytes. To steer them, hold the sentiment unit at a `value`."""
        if self.network.decoder is None:
            raise UserError("This classifier has no next-byte decoder, so it cannot generate text.")
        return self._language_model(unit is None and value is not None).generate(
            prompt, length=length, temperature=temperature, top_k=top_k, seed=seed, unit=unit, value=value
        )

    def trace(
        self, text: str, *, unit: int | None = None, state: str | None = None
    ) -> tuple[str, list[float]]:
        """The text as the model reads it, and a unit's value after each character's last byte."""
        read = str(unescaped(text)) if self.settings.unescape_html else text
        return self._language_model(unit is None).trace(read, unit=unit, state=state or self.settings.state)

    def explain(  # type: ignore[override]
        self,
        output: Location,
        *,
        text: str = EXAMPLE,
        label: str | None = None,
        spans: int = 128,
        unit: int | None = None,
        state: str | None = None,
        any_language: bool = False,
    ) -> None:
        """A heatmap of the words that drove the class `label`, or of one `unit`.

        With neither, it shows the model's own unit where the classes lie on one scale. Otherwise, and for a
        subclass with its own `forward` or `encode`, it shows the words behind the likeliest class.
        """
        wants_unit = unit is not None or state is not None
        if wants_unit and label is not None:
            raise UserError("Give label= to see the words behind a class, or unit= and state= to see a unit.")
        one_scale = len(self.labels.names) <= 2 or self.labels.poles is not None
        if not wants_unit and (
            label is not None or not one_scale or any(map(self.runner.has_own, _OWN_CODE))
        ):
            super().explain(output, text=text, label=label, spans=spans, any_language=any_language)
            return
        caption = self._answer(text, any_language).summary()
        shown, values = self.trace(text, unit=unit, state=state)
        draw_unit(output, unit, shown, values, self._ends() if unit is None else ("low", "high"), caption)

    def _ends(self) -> tuple[str, str]:
        first, last = self.labels.names[0], self.labels.names[-1]
        if self.labels.task in ("multilabel", "regression"):
            return f"less {first}", f"more {first}"
        return first, last

    def _onnx_notes(self) -> dict[str, Any]:
        cleaning = CLEANINGS[self.settings.cleaning]
        notes = {"cleaning": self.settings.cleaning, "skip_last_byte": self.settings.skip_last_byte}
        ends = {"prefix": cleaning.prefix.decode(), "suffix": cleaning.suffix.decode()}
        return super()._onnx_notes() | notes | ends
