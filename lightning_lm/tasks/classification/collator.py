"""From a list of texts, with or without labels, to a text classifier's batch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from lightning_lm.errors import unknown
from lightning_lm.tasks.classification.labels import Labels, key_of
from lightning_lm.tasks.classification.texts import Text, unescaped

#: From texts to a network's input. It is pickled where a loader's workers are spawned.
Encoder = Callable[[Sequence[Text]], Any]


def encode_unescaped(encode: Encoder, texts: Sequence[Text]) -> Any:
    return encode(list(map(unescaped, texts)))


@dataclass(frozen=True)
class TextCollator:
    """Gives `inputs`, and `targets` where the examples have labels.

    An example is a text, a `(text, label)`, or a dict with `text` and perhaps `text_pair` and `label`. A
    label is a class's name or number; for several labels, a 0 or 1 for each; for regression, the value.
    """

    encode: Encoder
    labels: Labels
    pairs: bool | None = False

    def __call__(self, examples: Sequence[Any]) -> dict[str, Any]:
        texts, labels = zip(*map(self._text_and_label, examples), strict=True)
        batch = {"inputs": self.encode(texts)}
        if any(label is not None for label in labels):
            batch["targets"] = self._targets(labels)
        return batch

    def _text_and_label(self, example: Any) -> tuple[Text, Any]:
        if isinstance(example, Mapping):
            text = (example["text"], example["text_pair"]) if "text_pair" in example else example["text"]
            return text, example.get("label")
        if isinstance(example, str):
            return example, None
        first, second = example
        if self.pairs and isinstance(first, str):
            return (first, second), None
        return first, second

    def _targets(self, labels: Sequence[Any]) -> torch.Tensor:
        if self.labels.task in ("regression", "multilabel"):
            return torch.from_numpy(np.array(labels, np.float32))
        numbers = {key_of(name): number for number, name in enumerate(self.labels.names)}
        if not any(key.lstrip("-").isdigit() for key in numbers):  # or 1 could be either a name or a number
            numbers |= {str(number): number for number in range(len(numbers))}
        keys = [key_of(np.asarray(label).item()) for label in labels]
        for key in keys:
            if key not in numbers:
                raise unknown("label", key, self.labels.names)
        return torch.tensor([numbers[key] for key in keys])
