"""The predictor that every text classifier shares."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.core.batching import by_length
from lightning_lm.core.predictor import Prediction, Predictor
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.tasks.classification.labels import Labels

#: A text, or for models that take two, a pair.
Text = str | tuple[str, str]


def as_texts(texts: Any) -> list[Text]:
    """One text or any iterable of them. A missing value is an empty text."""
    listed = [texts] if isinstance(texts, str) else list(texts)
    for number, text in enumerate(listed):
        if text is None or (isinstance(text, float) and text != text):
            listed[number] = ""
        elif isinstance(text, list | tuple) and len(text) == 2 and all(isinstance(t, str) for t in text):
            listed[number] = tuple(text)
        elif not isinstance(text, str):
            raise UserError(f"Input {number} is of the type {type(text).__name__}, not a text.")
    return listed


def text_length(text: Text) -> int:
    return len(text) if isinstance(text, str) else len(text[0]) + len(text[1])


class TextPredictor(Predictor):
    """A model of whole texts. A family supplies `encode` and `features`."""

    default_batch_size = 32

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """The network's input for one batch."""
        raise NotImplementedError

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def over_batches(self, compute: Callable[[Any], Tensor], texts: Any, batch_size: int | None) -> Tensor:
        """`compute` on batches of like length, with the rows back in their order."""
        batch_size = self.default_batch_size if batch_size is None else batch_size
        check_at_least(1, batch_size=batch_size)
        texts = as_texts(texts)
        batches = by_length([text_length(text) for text in texts] or [0], batch_size)
        parts = []
        for rows in batches:
            batch = self.encode([texts[row] for row in rows] if texts else [""])
            with self.autocast():
                parts.append(compute({name: value.to(self.device) for name, value in batch.items()}).cpu())
        return torch.cat(parts)[np.argsort(np.concatenate(batches))][: len(texts)]

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: what a classifier's head reads."""
        return self.over_batches(self.features, texts, batch_size).float().numpy()


class TextClassifierPredictor(TextPredictor):
    """The network maps an encoded batch to logits."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.labels = Labels.checked(self.card.arguments.get("labels"), self.card.arguments.get("task"))
        if self.labels.task != "regression":
            self.fields = (*self.fields, "probabilities")

    def predict(self, texts: Any, *, batch_size: int | None = None) -> list[Prediction]:
        logits, arguments = self.over_batches(self.forward, texts, batch_size), self.card.arguments
        return self.labels.predictions(logits, arguments.get("thresholds"), arguments.get("neutral", False))
