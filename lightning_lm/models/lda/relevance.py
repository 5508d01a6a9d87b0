"""Ranking a topic's words by p(w | k) / b(w)^(1 - λ): Sievert and Shirley's relevance (2014).

Their background b(w) is the word's count. That brings up rare words, and names that a few documents repeat,
so here b(w) = (n_w + 100) × burstiness². At λ = 1 the order is that of probability.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.models.lda.folding import Topics
from lightning_lm.tasks.words.corpus import WordCorpus

_PSEUDO_COUNT = 100


class TopicWords(NamedTuple):
    """The words that have a count in one topic."""

    ids: np.ndarray
    probabilities: np.ndarray
    background: np.ndarray

    def best(self, count: int, relevance: float) -> np.ndarray:
        """The places of the first words."""
        scores = self.probabilities * self.background ** (relevance - 1)
        places = np.arange(len(scores))
        if count < len(scores):
            places = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        return places[np.argsort(-scores[places], kind="stable")][:count]


def topic_words(model: Topics, topics: np.ndarray, burstiness: bytes | None) -> Iterator[TopicWords]:
    """`burstiness` is a float32 for each word. Where a model has none, it is 1."""
    background = (
        np.diff(np.append(0.0, np.cumsum(model.counts, dtype=np.int64))[model.starts]) + _PSEUDO_COUNT
    )
    stored = np.frombuffer(burstiness or b"", "<f4")[: len(background)]
    background[: len(stored)] *= stored**2
    places = np.flatnonzero(np.isin(model.columns, topics))
    places = places[np.argsort(model.columns[places], kind="stable")]
    columns = model.columns[places]
    runs = zip(np.searchsorted(columns, topics), np.searchsorted(columns, topics, "right"), strict=True)
    for topic, (start, stop) in zip(topics, runs, strict=True):
        ids = np.searchsorted(model.starts, places[start:stop], "right") - 1
        yield TopicWords(ids, model.weights[places[start:stop]] + model.floor[topic], background[ids])


def burstiness_of(corpus: WordCorpus) -> np.ndarray:
    """How many times more documents each word would be in if it fell at random, and at least 1."""
    total = np.count_nonzero(np.diff(corpus.offsets))
    expected = total * -np.expm1(-corpus.counts / total)
    return np.maximum(expected / np.maximum(corpus.document_counts, 1), 1)


def check_relevance(relevance: object) -> None:
    if isinstance(relevance, bool) or not isinstance(relevance, int | float) or not 0 <= relevance <= 1:
        raise UserError(f"relevance must be a number from 0 to 1, not {relevance!r}.")
