"""Using a trained mLSTM language model: features, generated text and a unit's heatmap."""

from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.options import checked
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io.storage import Location
from lightning_lm.models.mlstm import onnx_export
from lightning_lm.models.mlstm.cleaning import CLEANINGS
from lightning_lm.models.mlstm.inputs import text_encoder
from lightning_lm.models.mlstm.network import ByteNetwork, check_features
from lightning_lm.models.mlstm.sampling import Step, continuation, forward_step, network_step, unit_values
from lightning_lm.models.mlstm.settings import MLSTMSettings
from lightning_lm.tasks.classification.runner import TextRunner
from lightning_lm.viz.heatmap import write_heatmap

EXAMPLE = "The first half is a joy, warm and very funny. Then it turns dull, and the ending is simply awful."
BATCH_SIZE = 128


class LanguageModelRunner(TextRunner):
    network: ByteNetwork

    def own_step(self) -> Step | None:
        return forward_step(self.module) if self.has_own("forward") else None

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        return {"embedding": onnx_export.features(nodes, self.network)}


class LanguageModelPredictor(Predictor):
    network: ByteNetwork
    runner: LanguageModelRunner

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.settings = MLSTMSettings.of(self.card.arguments)
        self.encoder, self.cleaning = (
            text_encoder(self.settings, BATCH_SIZE),
            CLEANINGS[self.settings.cleaning],
        )

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> ByteNetwork:
        return ByteNetwork(MLSTMSettings.of(arguments))

    def build_runner(self) -> LanguageModelRunner:
        return LanguageModelRunner(self.network, self.forward)

    def embed(
        self, texts: Any, *, batch_size: int | None = None, state: str = "c", pooling: Any = "last"
    ) -> np.ndarray:
        """Features [texts, F]: the "c" or "h" state, pooled by any of "last", "mean", "max" and "min"."""
        pooling = check_features(state, pooling)

        def features(batch: dict[str, Tensor]) -> Tensor:
            return self.network.read(batch["bytes"], batch["lengths"], state=state, pooling=pooling).features

        return self.encoder.run(partial(self.runner.run, features), texts, batch_size).astype(np.float32)

    def sentiment_unit(self) -> tuple[int, int]:
        """The model's own unit, and its polarity."""
        if self.settings.unit is None:
            raise UserError(
                "This model names no sentiment unit. Choose one with unit=N, or find one with: lightning-lm "
                "train recipe=mlstm_transfer init_from=THIS_MODEL data.train=LABELLED_FILE"
            )
        return self.settings.unit, self.settings.polarity

    def _unit(self, unit: int | None) -> tuple[int, int]:
        unit, polarity = self.sentiment_unit() if unit is None else (unit, 1)
        if type(unit) is not int or not 0 <= unit < self.network.rnn.hidden_size:
            raise UserError(f"unit must be from 0 to {self.network.rnn.hidden_size - 1}, not {unit!r}.")
        return unit, polarity

    @torch.no_grad()
    @checked()
    def generate(
        self,
        prompt: str = "",
        *,
        length: NonNegativeInt = 300,
        temperature: NonNegativeFloat = 1.0,
        top_k: NonNegativeInt | None = None,
        seed: NonNegativeInt | None = None,
        unit: int | None = None,
        value: float | None = None,
    ) -> str:
        """The prompt and `length` more bytes. To steer them, hold the sentiment unit at a `value`."""
        held = None
        if value is not None:
            unit, polarity = self._unit(unit)
            held = unit, value * polarity
        elif unit is not None:
            raise UserError("Give the value to hold that unit at, such as value=1 or value=-1.")
        cleaned = self.cleaning.clean(prompt)
        if cleaned and prompt[-1].isspace() and not cleaned[-1].isspace():
            cleaned += " "
        context = self.cleaning.prefix + cleaned.encode(errors="replace") or b"\n"
        with self.runner.autocast():
            step = self.runner.own_step() or network_step(self.network)
            return prompt + continuation(self.network, step, context, length, temperature, top_k, seed, held)

    def trace(
        self, text: str, *, unit: int | None = None, state: str | None = None
    ) -> tuple[str, list[float]]:
        """The text as the model reads it, and a unit's value after each character's last byte."""
        (unit, polarity), cleaned, state = self._unit(unit), self.cleaning.clean(str(text)), state or "c"
        check_choice("state", state, ("c", "h"))
        prefix, characters = self.cleaning.prefix, [each.encode(errors="replace") for each in cleaned]
        with self.runner.autocast():
            values = unit_values(
                self.network, prefix + b"".join(characters), unit, state, self.runner.own_step()
            )
        ends = torch.tensor(list(map(len, characters)), dtype=torch.long).cumsum(0) + len(prefix)
        return cleaned, (values[ends - 1] * polarity).tolist()

    def explain(
        self, output: Location, *, text: str = EXAMPLE, unit: int | None = None, state: str | None = None
    ) -> None:
        """A heatmap of the sentiment unit, or of `unit`, as an HTML page or a PNG."""
        shown, values = self.trace(text, unit=unit, state=state)
        ends = ("negative", "positive") if unit is None else ("low", "high")
        draw_unit(output, unit, shown, values, ends)

    def cannot(self, action: str) -> UserError:
        return UserError(
            f"This is a language model, and only a classifier can {action}. Make one from it with: "
            "lightning-lm train recipe=mlstm_transfer init_from=THIS_MODEL data.train=LABELLED_FILE"
        )


def draw_unit(
    output: Location,
    unit: int | None,
    text: str,
    values: list[float],
    ends: tuple[str, str],
    caption: str = "",
) -> None:
    """`unit` is the one that the user chose, or None for the model's own."""
    subject = "How the model leans as it reads" if unit is None else f"The value of the mLSTM's unit {unit}"
    title = f"{subject}, character by character"
    write_heatmap(output, list(text), values, title=title, ends=ends, caption=caption)
