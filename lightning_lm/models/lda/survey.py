"""What a pass over documents tells of the topics: their typical documents, and their shares by group."""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_lm.models.lda.folding import Fit
from lightning_lm.models.lda.groups import Groups
from lightning_lm.tasks.words.corpus import WordTokenizer
from lightning_lm.tasks.words.predictor import Document

OPENING_WORDS, _OPENING_CHARACTERS = 30, 300


def opening(document: Document, tokenizer: WordTokenizer) -> str:
    words = tokenizer.clean(document).split(maxsplit=OPENING_WORDS) if isinstance(document, str) else document
    text = " ".join(words[:OPENING_WORDS])
    if len(words) > OPENING_WORDS or len(text) > _OPENING_CHARACTERS:
        return f"{text[:_OPENING_CHARACTERS]} …"
    return text


def typicality(count: Any, length: Any) -> Any:
    """A topic's share of a document, marked down where the document is too short to tell."""
    return count / (length + 20)


@dataclass
class Breakdown:
    groups: Groups
    #: For each group, its documents that have a known word.
    documents: np.ndarray
    #: By topic, its mean share of those documents in each group, or NaN where there are none.
    shares: dict[int, np.ndarray]


class Survey:
    """Takes documents one by one, and keeps only what it needs for `topics`."""

    def __init__(self, topics: list[int], alpha: np.ndarray, groups: Groups | None) -> None:
        self.topics, self.alpha, self.groups = topics, alpha, groups
        self._whole, self._places = alpha.sum(), np.full(len(alpha), len(topics))
        self._places[topics] = range(len(topics))
        self._best: dict[int, list[Any]] = defaultdict(list)
        size = len(groups.labels) if groups else 0
        self._counts, self._priors = np.zeros((size, len(topics) + 1)), np.zeros(size)
        self._documents = np.zeros(size, np.int64)

    def add(self, number: int, text: str, fit: Fit) -> None:
        """`number` counts from 1."""
        length = fit.counts.sum()
        for place in np.argsort(-fit.counts)[:10]:
            best = self._best[int(fit.topics[place])]
            if all(text != other[-1] for other in best):
                entry = typicality(fit.counts[place], length), number, fit.counts[place] / length, text
                best[:] = heapq.nlargest(3, [*best, entry])
        if self.groups and length:  # a mixture is (n_dk + α_k) / (L + Σα)
            group = self.groups.of_rows[number - 1]
            self._counts[group, self._places[fit.topics]] += fit.counts / (length + self._whole)
            self._priors[group] += 1 / (length + self._whole)
            self._documents[group] += 1

    def examples(self) -> list[dict[str, Any]]:
        return [
            {"topic": topic, "document": number, "share": share, "text": text}
            for topic, entries in self._best.items()
            for _, number, share, text in entries
        ]

    def breakdown(self) -> Breakdown | None:
        if self.groups is None:
            return None
        sums = self._counts[:, :-1] + np.outer(self._priors, self.alpha[self.topics])
        means = sums.T / np.where(self._documents, self._documents, np.nan)
        return Breakdown(self.groups, self._documents, dict(zip(self.topics, means, strict=True)))
