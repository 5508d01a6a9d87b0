"""Using a trained mLSTM: features, classes, generated text and heatmaps."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.storage import Location
from lightning_lm.models.mlstm import onnx_export
from lightning_lm.models.mlstm.cleaning import Cleaning, cleaned_bytes, cleaning_named
from lightning_lm.models.mlstm.exported import ExportedMLSTM
from lightning_lm.models.mlstm.network import (
    ByteNetwork,
    ClassifierNetwork,
    check_features,
    pad_bytes,
)
from lightning_lm.models.mlstm.sampling import continuation, unit_values
from lightning_lm.models.mlstm.settings import (
    MLSTMClassifierSettings,
    MLSTMSettings,
)
from lightning_lm.tasks.classification.predictor import TextClassifierPredictor, TextPredictor
from lightning_lm.tasks.classification.texts import Text, as_read
from lightning_lm.viz.heatmap import write_heatmap

EXAMPLE = "The first half is a joy, warm and very funny. Then it turns dull, and the ending is simply awful."


def encode_texts(texts: Sequence[Text], settings: MLSTMSettings) -> dict[str, Tensor]:
    return pad_bytes(cleaned_bytes(texts, settings))


class _BytePredictor(TextPredictor):
    default_batch_size = 128
    network: ByteNetwork

    @property
    def cleaning(self) -> Cleaning:
        return cleaning_named(self.card.arguments.get("cleaning", "none"))

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """`bytes` and `lengths`, in int64 as the ONNX export takes them."""
        settings = MLSTMClassifierSettings.of(self.card.arguments)
        return {name: tensor.long() for name, tensor in encode_texts(texts, settings).items()}

    def sentiment_unit(self) -> tuple[int, int]:
        """The model's own unit, and its polarity."""
        if self.card.arguments.get("unit") is None:
            raise UserError(
                "This model names no sentiment unit. Choose one with unit=N, or find one with: lightning-lm "
                "train recipe=mlstm_transfer init_from=THIS_MODEL data.train=LABELLED_FILE"
            )
        return self.card.arguments["unit"], self.card.arguments.get("polarity", 1)

    def _unit(self, unit: int | None) -> tuple[int, int]:
        unit, polarity = self.sentiment_unit() if unit is None else (unit, 1)
        if type(unit) is not int or not 0 <= unit < self.network.rnn.hidden_size:
            raise UserError(f"unit must be from 0 to {self.network.rnn.hidden_size - 1}, not {unit!r}.")
        return unit, polarity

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
        check_at_least(0, length=length, top_k=top_k or 0, seed=seed or 0)
        check_at_least(0.0, temperature=temperature)
        held = None
        if value is not None:
            check_at_least(-1e6, value=value)
            unit, polarity = self._unit(unit)
            held = unit, value * polarity
        elif unit is not None:
            raise UserError("Give the value to hold that unit at, such as value=1 or value=-1.")
        cleaned = self.cleaning.clean(prompt)
        if cleaned and prompt[-1].isspace() and not cleaned[-1].isspace():
            cleaned += " "
        context = self.cleaning.prefix + cleaned.encode(errors="replace") or b"\n"
        with self.autocast():
            return prompt + continuation(self.network, context, length, temperature, top_k, seed, held)

    def trace(
        self, text: str, *, unit: int | None = None, state: str | None = None
    ) -> tuple[str, list[float]]:
        """The text as the model reads it, and a unit's value after each character's last byte."""
        (read,) = as_read([text], self.card.arguments)
        (unit, polarity), cleaned = self._unit(unit), self.cleaning.clean(str(read))
        state = state or self.card.arguments.get("state", "c")
        check_choice("state", state, ("c", "h"))
        characters = [character.encode(errors="replace") for character in cleaned]
        with self.autocast():
            values = unit_values(self.network, self.cleaning.prefix + b"".join(characters), unit, state)
        ends = torch.tensor(list(map(len, characters)), dtype=torch.long).cumsum(0) + len(
            self.cleaning.prefix
        )
        return cleaned, (values[ends - 1] * polarity).tolist()

    def explain(
        self, output: Location, *, text: str = EXAMPLE, unit: int | None = None, state: str | None = None
    ) -> None:
        """A heatmap of the sentiment unit, or of `unit`, as an HTML page or a PNG."""
        self._draw_unit(output, text, unit, state, caption="")

    def _draw_unit(
        self, output: Location, text: str, unit: int | None, state: str | None, caption: str
    ) -> None:
        shown, values = self.trace(text, unit=unit, state=state)
        ends = self._ends() if unit is None else ("low", "high")
        title = f"Unit {self._unit(unit)[0]}, character by character"
        write_heatmap(output, list(shown), values, title=title, ends=ends, caption=caption)

    def _ends(self) -> tuple[str, str]:
        return "negative", "positive"


class LanguageModelPredictor(_BytePredictor):
    @staticmethod
    def build_network(arguments: dict[str, Any]) -> ByteNetwork:
        return ByteNetwork(MLSTMSettings.of(arguments))

    def embed(
        self, texts: Any, *, batch_size: int | None = None, state: str = "c", pooling: Any = "last"
    ) -> Any:
        """Features [texts, F]: the "c" or "h" state, pooled by any of "last", "mean", "max" and "min"."""
        pooling = check_features(state, pooling)

        def features(batch: dict[str, Tensor]) -> Tensor:
            return self.network.read(batch["bytes"], batch["lengths"], state=state, pooling=pooling).features

        return self.over_batches(features, texts, batch_size).float().numpy()

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        return {"embedding": onnx_export.features(nodes, self.network)}

    def cannot(self, action: str) -> UserError:
        return UserError(
            f"This is a language model, and only a classifier can {action}. Make one from it with: "
            "lightning-lm train recipe=mlstm_transfer init_from=THIS_MODEL data.train=LABELLED_FILE"
        )


class ClassifierPredictor(_BytePredictor, TextClassifierPredictor):
    network: ClassifierNetwork
    exported_class = ExportedMLSTM

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> ClassifierNetwork:
        return ClassifierNetwork(MLSTMClassifierSettings.of(arguments))

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        return self.network.features(batch)

    def sentiment_unit(self) -> tuple[int, int]:
        """Unless the card names one, the top layer's unit that the head weighs most."""
        if self.card.arguments.get("unit") is not None:
            return super().sentiment_unit()
        with torch.enable_grad():
            origin = torch.zeros_like(self.network.head[0].weight[:1], requires_grad=True)
            logits = self.network.classify(origin)[0]
            signed = logits[0] if self.labels.task in ("multilabel", "regression") else logits[-1] - logits[0]
            (weights,) = torch.autograd.grad(signed, origin)
        pools = len(self.network.feature_options["pooling"])
        weights = weights.view(pools, -1, self.network.rnn.hidden_size)[:, -1].flatten()
        strongest = int(weights.abs().argmax())
        return strongest % self.network.rnn.hidden_size, 1 if weights[strongest] >= 0 else -1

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

        With neither, it shows the model's own unit where the classes lie on one scale, and otherwise the
        words behind the likeliest class.
        """
        wants_unit = unit is not None or state is not None
        if wants_unit and label is not None:
            raise UserError("Give label= to see the words behind a class, or unit= and state= to see a unit.")
        one_scale = len(self.labels.names) <= 2 or self.labels.poles is not None
        if wants_unit or (one_scale and label is None):
            self._draw_unit(
                output, text, unit, state, self._explained_prediction(text, any_language).summary()
            )
        else:
            TextClassifierPredictor.explain(
                self, output, text=text, label=label, spans=spans, any_language=any_language
            )

    def _ends(self) -> tuple[str, str]:
        first, last = self.labels.names[0], self.labels.names[-1]
        return (
            (f"less {first}", f"more {first}")
            if self.labels.task in ("multilabel", "regression")
            else (first, last)
        )

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        return {"embedding": onnx_export.features(nodes, self.network, **self.network.feature_options)}

    def logits_graph(self, nodes: Nodes) -> str:
        self.refuse_own_forward()
        return onnx_export.logits(nodes, self.network, self.labels.task)

    def onnx_metadata(self) -> dict[str, str]:
        notes = {name: self.card.arguments.get(name) for name in ("cleaning", "skip_last_byte")}
        notes |= {"prefix": self.cleaning.prefix.decode(), "suffix": self.cleaning.suffix.decode()}
        return super().onnx_metadata() | {name: json.dumps(value) for name, value in notes.items()}
