"""The predictor of a transformer that classifies texts or pairs of texts."""

import logging
import re
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from lightning_lm.core.predictor import Inputs, Prediction, text_inputs
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.classification.predictor import Text, TextClassifierPredictor, as_texts
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, check_pairs, kept_places
from lightning_lm.viz.heatmap import write_heatmap

log = logging.getLogger(__name__)
EXAMPLE = "The plot is thin and the first hour drags, but the acting is superb and I loved the ending."


class TransformerPredictor(TextClassifierPredictor):
    """A family supplies `build_network` and `build_tokenizer`. A card without labels has no trained head."""

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.tokenizer = self.build_tokenizer(self.card.arguments)
        self.pairs: bool | None = self.card.arguments.get("pairs")
        self._truncated = 0

    @staticmethod
    def build_tokenizer(arguments: dict[str, Any]) -> Tokenizer:
        raise NotImplementedError

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        if "labels" in model.card.arguments:
            return super().from_stored(model)
        network = cls.build_network(model.card.arguments)
        network.load_state_dict(model.network_weights, strict=False)
        return cls(network.eval(), model.card)

    def _require_head(self) -> None:
        if "labels" not in self.card.arguments:
            raise UserError(
                "This model is pretrained only, and has no classes yet. Train it with init_from=THIS_MODEL "
                "and data.train=LABELLED_FILE."
            )

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return text_inputs(source, options, self.pairs)

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        batch = self.tokenizer.encode(texts)
        self._truncated += int(batch["truncated"].sum())
        return batch

    def features(self, batch: dict[str, Tensor]) -> Tensor:
        return self.network.features(batch)

    def _report_truncation(self, rows: int) -> None:
        if self._truncated:
            log.warning(
                "%s of %s texts are over max_length=%d tokens and were truncated (truncation=%s).",
                *(f"{count:,}" for count in (self._truncated, rows)),
                *(self.tokenizer.max_length, self.tokenizer.truncation),
            )

    def predict(self, texts: Any, *, batch_size: int | None = None) -> list[Prediction]:
        self._require_head()
        texts, self._truncated = as_texts(texts), 0
        check_pairs(texts, self.pairs)
        results = super().predict(texts, batch_size=batch_size)
        self._report_truncation(len(texts))
        return results

    def embed(self, texts: Any, *, batch_size: int | None = None) -> np.ndarray:
        texts, self._truncated = as_texts(texts), 0
        features = super().embed(texts, batch_size=batch_size)
        self._report_truncation(len(texts))
        return features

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
        (result,) = self.predict([text if pair is None else (text, pair)])
        names, task = self.labels.names, self.labels.task
        if label is not None:
            check_choice("label", label := str(label), names)
        elif task in ("binary", "regression"):
            label = names[-1]
        else:
            label = max(names, key=(result.probabilities or {}).__getitem__)
        parts = [re.split(r"(\S+)", part) for part in (text, pair) if part is not None]  # words at odd places
        words = [(side, word) for side, part in enumerate(parts) for word in part[1::2]]
        effects, unread = self._effects(words, len(parts), names.index(label), spans)

        pieces = parts[0] if pair is None else [*parts[0][:-1], "\n\n", *parts[1][1:]]
        values = np.zeros(len(pieces))
        values[1::2] = effects
        ends = (f"less {label}", f"more {label}")
        ends = (names[1 - names.index(label)], label) if task == "binary" else ends
        caption = result.summary() + f". Beyond max_length, {unread:,} words were not read." * bool(unread)
        title, limit = "What each word adds to the score", float(np.abs(values).max())
        write_heatmap(output, pieces, values.tolist(), title=title, ends=ends, caption=caption, limit=limit)

    def _effects(
        self, words: list[tuple[int, str]], sides: int, label: int, spans: int
    ) -> tuple[np.ndarray, int]:
        """Each word's effect on the log-odds of `label`, or on the value; and how many words go unread."""
        tokenizer = self.tokenizer
        counts = [int((tokenizer.row(f" {word}")[2] != CONTROL).sum()) for _, word in words]
        owners = np.repeat(np.arange(len(words)), counts)
        room = tokenizer.max_length - int((tokenizer.row(("a", "a" * (sides - 1)))[2] == CONTROL).sum())
        owner_sides = np.array([side for side, _ in words], dtype=np.int64)[owners]
        read = np.unique(owners[kept_places(owner_sides, room, tokenizer.truncation)])
        groups = np.array_split(read, max(1, min(spans, len(read))))

        def without(group: Any) -> Any:
            left = [words[number] for number in np.setdiff1d(read, group)]
            texts = [" ".join(word for side, word in left if side == wanted) for wanted in range(sides)]
            return texts[0] if sides == 1 else tuple(texts)

        logits = self.over_batches(self.forward, [without([]), *map(without, groups)], None).double()
        scores = logits[:, label]
        if self.labels.task in ("binary", "multiclass"):
            scores = scores - logits[:, np.arange(logits.shape[1]) != label].logsumexp(1)
        effects = np.zeros(len(words))
        for group, score in zip(groups, scores[1:], strict=True):
            effects[group] = float(scores[0] - score)
        return effects, len(np.unique(owners)) - len(read)
