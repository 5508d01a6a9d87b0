"""The predictor that every text classifier shares."""

import logging
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lightning_lm.core.batching import by_length
from lightning_lm.core.predictor import Prediction, Predictor
from lightning_lm.core.sizes import bounded
from lightning_lm.core.transfers import upload
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.storage import Location
from lightning_lm.io.texts import as_texts
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.viz.heatmap import write_heatmap

log = logging.getLogger(__name__)

#: A text, or for models that take two, a pair.
Text = str | tuple[str, str]
#: A word, after the number of the text of a pair that it is in.
Word = tuple[int, str]
PROBABILITIES_PER_CALL = 1_000_000
EXAMPLE = "The plot is thin and the first hour drags, but the acting is superb and I loved the ending."


def text_length(text: Text) -> int:
    return len(text) if isinstance(text, str) else len(text[0]) + len(text[1])


def is_blank(text: Text) -> bool:
    return not "".join(text).strip()


class TextPredictor(Predictor):
    """A model of whole texts. A family supplies `encode` and `features`."""

    default_batch_size = 32
    #: Whether a row is a pair of texts; None takes a second text where a table has one.
    pairs: bool | None = False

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
        texts = as_texts(texts, pairs=self.pairs)
        batches = by_length([text_length(text) for text in texts] or [0], batch_size)
        parts = []
        for rows in batches:
            batch = self.encode([texts[row] for row in rows] if texts else [""])
            with self.autocast():
                parts.append(compute(self._on_device(batch)).cpu())
        return torch.cat(parts)[np.argsort(np.concatenate(batches))][: len(texts)]

    def _on_device(self, batch: dict[str, Any]) -> dict[str, Any]:
        tensors = {
            name: upload(value, self.device) for name, value in batch.items() if torch.is_tensor(value)
        }
        return {**batch, **tensors}

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Features [texts, F]: what a classifier's head reads."""
        return self.over_batches(self.features, texts, batch_size).float().numpy()


class TextClassifierPredictor(TextPredictor):
    """The network maps an encoded batch to logits. A card without labels has no trained head."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        check_at_least(1e-6, calibration_temperature=self.temperature)
        self.labels = Labels.checked(self.card.arguments.get("labels"), self.card.arguments.get("task"))
        self.rows_per_call = min(self.rows_per_call, 1 + PROBABILITIES_PER_CALL // len(self.labels.names))
        if self.labels.task != "regression":
            self.fields = (*self.fields, "probabilities")

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        if "labels" in model.card.arguments:
            return super().from_stored(model)
        with bounded(cls, model.card.arguments, model.weights):
            network = cls.build_network(model.card.arguments)
        network.load_state_dict(model.network_weights, strict=False)
        return cls(network.eval(), model.card)

    def _require_head(self) -> None:
        if "labels" not in self.card.arguments:
            raise UserError(
                "This model is pretrained only, and has no classes yet. Train it with init_from=THIS_MODEL "
                "and data.train=LABELLED_FILE."
            )

    @property
    def temperature(self) -> float:
        """What the network's logits are divided by, so that its probabilities are calibrated."""
        return self.card.arguments.get("calibration_temperature", 1.0)

    def logits(self, texts: Any, *, batch_size: int | None = None) -> Tensor:
        """Calibrated logits [texts, outputs]; for a regression, its values."""
        self._require_head()
        return self.over_batches(self.forward, texts, batch_size).double() / self.temperature

    def predict(self, texts: Any, *, batch_size: int | None = None) -> list[Prediction]:
        """One result for each text. A blank or missing text gets an `error` and no prediction."""
        texts = as_texts(texts, pairs=self.pairs)
        rows = [row for row, text in enumerate(texts) if not is_blank(text)]
        logits = self.logits([texts[row] for row in rows], batch_size=batch_size)
        arguments = self.card.arguments
        answers = self.labels.predictions(
            logits, arguments.get("thresholds"), arguments.get("neutral", False)
        )
        results = [Prediction(None, error="There is no text.") for _ in texts]
        for row, answer in zip(rows, answers, strict=True):
            results[row] = answer
        if blank := len(texts) - len(rows):
            log.warning("%s of %s rows have no text, and get no prediction.", f"{blank:,}", f"{len(texts):,}")
        return results

    def explain(
        self,
        output: Location,
        *,
        text: str = EXAMPLE,
        pair: str | None = None,
        label: str | None = None,
        spans: int = 128,
    ) -> None:
        """A heatmap of how far the score falls when each word is left out, as an HTML page or a PNG.

        Args:
            label: The class whose score is shown. By default the second of two, or else the predicted one.
            spans: The most passes through the model. Words of a longer text are left out a few at a time.
        """
        check_at_least(1, spans=spans)
        row = text if pair is None else (text, pair)
        if is_blank(row):
            raise UserError("There is no text to explain.")
        (result,) = self.predict([row])
        label = self._explained_label(label, result)
        names = self.labels.names
        parts = [re.split(r"(\S+)", part) for part in (text, pair) if part is not None]  # words at odd places
        words = [(side, word) for side, part in enumerate(parts) for word in part[1::2]]
        read, unread = self._words_read(words, len(parts))

        pieces = parts[0] if pair is None else [*parts[0][:-1], "\n\n", *parts[1][1:]]
        values = np.zeros(len(pieces))
        values[1::2] = self._effects(words, read, len(parts), names.index(label), spans)
        ends = (f"less {label}", f"more {label}")
        if self.labels.task == "binary":
            ends = (names[1 - names.index(label)], label)
        caption = result.summary()
        if unread:
            caption += f". Beyond max_length, {unread:,} words were not read."
        title, limit = "What each word adds to the score", float(np.abs(values).max())
        write_heatmap(output, pieces, values.tolist(), title=title, ends=ends, caption=caption, limit=limit)

    def _explained_label(self, chosen: str | None, result: Prediction) -> str:
        names = self.labels.names
        if chosen is not None:
            check_choice("label", str(chosen), names)
            return str(chosen)
        if self.labels.task in ("binary", "regression"):
            return names[-1]
        return max(names, key=(result.probabilities or {}).__getitem__)

    def _words_read(self, words: list[Word], sides: int) -> tuple[np.ndarray, int]:
        """The numbers of the words that reach the network, and how many words truncation cuts off."""
        return np.arange(len(words)), 0

    def _effects(self, words: list[Word], read: np.ndarray, sides: int, label: int, spans: int) -> np.ndarray:
        """Each word's effect on the log-odds of `label`, or on the value."""
        groups = np.array_split(read, max(1, min(spans, len(read))))

        def without(group: np.ndarray) -> Text:
            left = [words[number] for number in np.setdiff1d(read, group)]
            first, second = (" ".join(word for side, word in left if side == wanted) for wanted in (0, 1))
            return first if sides == 1 else (first, second)

        logits = self.logits([without(read[:0]), *map(without, groups)])
        scores = logits[:, label]
        if self.labels.task in ("binary", "multiclass"):
            scores = scores - logits[:, np.arange(logits.shape[1]) != label].logsumexp(1)
        effects = np.zeros(len(words))
        for group, score in zip(groups, scores[1:], strict=True):
            effects[group] = float(scores[0] - score)
        return effects
