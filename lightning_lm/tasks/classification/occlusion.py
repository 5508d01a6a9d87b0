"""What each word adds to a classifier's score, found by leaving it out."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import check_at_least, check_choice
from lightning_lm.io.storage import Location
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.texts import Text
from lightning_lm.tasks.classification.tokens import CONTROL, Tokenizer, kept_places
from lightning_lm.viz.heatmap import write_heatmap

#: Chinese and Japanese have no spaces, so each of their characters counts as a word.
WORD = re.compile(r"([\u3040-\u30ff\u4e00-\u9fff]|[^\s\u3040-\u30ff\u4e00-\u9fff]+)")
#: A text in pieces, and a value for each.
Coloured = tuple[list[str], list[float]]
#: From logits [N, outputs] to the number [N] that is explained.
Score = Callable[[Tensor], Tensor]
#: A word with any space before it, after the number of the text of a pair that it is in.
Word = tuple[int, str]


@dataclass(frozen=True)
class Occlusion:
    logits: Callable[[Sequence[Text]], Tensor]
    labels: Labels
    tokenizer: Tokenizer | None
    #: The most passes through the model.
    spans: int

    def draw(self, output: Location, texts: list[str], label: str | None, result: Prediction) -> None:
        """`texts` is one text or a pair, and `result` the model's answer to it."""
        check_at_least(1, spans=self.spans)
        label, names = self._label(label, result), self.labels.names
        number = names.index(label)
        sides, unread = self.colour(texts, lambda logits: self._log_odds(logits, number))
        pieces, values = sides[0]
        if len(sides) == 2:
            pieces, values = [*pieces, "\n\n", *sides[1][0]], [*values, 0, *sides[1][1]]
        ends = (f"less {label}", f"more {label}")
        if self.labels.task == "binary":
            ends = (names[1 - number], label)
        caption = result.summary()
        if unread:
            caption += f". Beyond max_length, {unread:,} words were not read."
        title, limit = "What each word adds to the score", float(np.abs(values).max())
        write_heatmap(output, pieces, values, title=title, ends=ends, caption=caption, limit=limit)

    def colour(self, texts: Sequence[str], score: Score) -> tuple[list[Coloured], int]:
        """Each text with what its words add to `score`, and how many words truncation cuts off."""
        parts = [WORD.split(text) for text in texts]  # words at odd places
        words = [
            (side, " " * bool(part[at - 1] or at == 1) + part[at])
            for side, part in enumerate(parts)
            for at in range(1, len(part), 2)
        ]
        read, unread = self._words_read(words, len(parts))
        effects = iter(self._effects(words, read, len(parts), score).tolist())
        return [(part, [next(effects) if at % 2 else 0 for at in range(len(part))]) for part in parts], unread

    def _log_odds(self, logits: Tensor, label: int) -> Tensor:
        """For a regression, its value."""
        if self.labels.task in ("binary", "multiclass"):
            return logits[:, label] - logits[:, np.arange(logits.shape[1]) != label].logsumexp(1)
        return logits[:, label]

    def _label(self, chosen: str | None, result: Prediction) -> str:
        names = self.labels.names
        if chosen is not None:
            check_choice("label", str(chosen), names)
            return str(chosen)
        if self.labels.task in ("binary", "regression"):
            return names[-1]
        return max(names, key=(result.probabilities or {}).__getitem__)

    def _words_read(self, words: list[Word], sides: int) -> tuple[np.ndarray, int]:
        """The numbers of the words that reach the network, and how many words truncation cuts off."""
        if (tokenizer := self.tokenizer) is None:
            return np.arange(len(words)), 0
        counts = [int((tokenizer.row(word)[2] != CONTROL).sum()) for _, word in words]
        owners = np.repeat(np.arange(len(words)), counts)
        room = tokenizer.max_length - int((tokenizer.row(("a", "a" * (sides - 1)))[2] == CONTROL).sum())
        owner_sides = np.array([side for side, _ in words], dtype=np.int64)[owners]
        read = np.unique(owners[kept_places(owner_sides, room, tokenizer.truncation)])
        return read, len(np.unique(owners)) - len(read)

    def _effects(self, words: list[Word], read: np.ndarray, sides: int, score: Score) -> np.ndarray:
        groups = np.array_split(read, max(1, min(self.spans, len(read))))

        def without(group: np.ndarray) -> Text:
            left = [words[number] for number in np.setdiff1d(read, group)]
            first, second = ("".join(word for side, word in left if side == n).lstrip() for n in (0, 1))
            return first if sides == 1 else (first, second)

        scores = score(self.logits([without(read[:0]), *map(without, groups)]))
        effects = np.zeros(len(words))
        for group, effect in zip(groups, (scores[0] - scores[1:]).nan_to_num(0, 0, 0), strict=True):
            effects[group] = float(effect)
        return effects
