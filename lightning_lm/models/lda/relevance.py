"""Ranking a topic's words by p(w | k) / b(w)^(1 - λ): Sievert and Shirley's relevance (2014).

Their background b(w) is the word's count. That brings up rare words, and names that a few documents repeat,
so here b(w) = (n_w + 100) × burstiness². At λ = 1 the order is that of probability.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lightning_lm.models.lda.network import TopicNetwork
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

    def take(self, places: np.ndarray) -> "TopicWords":
        return TopicWords(*(array[places] for array in self))


def topic_words(
    network: TopicNetwork,
    topics: np.ndarray,
    burstiness: bytes | None,
    choose: Callable[[TopicWords], np.ndarray],
) -> list[TopicWords]:
    """Each topic's words in the order of their ids, but only those whose places `choose` gives.

    It chooses again after each slice of the counts. `burstiness` is a float32 a word; without any it is 1.
    """
    squares, stored = np.ones(len(network.vocabulary)), np.frombuffer(burstiness or b"", "<f4")
    squares[: len(stored)] = stored[: len(squares)] ** 2
    inverse = network.inverse_totals()
    kept = [TopicWords(np.zeros(0, np.int64), np.zeros(0), np.zeros(0))] * len(topics)
    for ids, rows in network.count_slices():
        starts = np.append(0, np.cumsum(rows.lengths))
        sizes = np.diff(np.append(0, np.cumsum(rows.values, dtype=np.int64))[starts])
        background = (sizes + _PSEUDO_COUNT) * squares[ids]
        places = np.flatnonzero(np.isin(rows.columns, topics))
        places = places[np.argsort(rows.columns[places], kind="stable")]
        firsts, stops = (np.searchsorted(rows.columns[places], topics, side) for side in ("left", "right"))
        for number in np.flatnonzero(firsts < stops):
            own = places[firsts[number] : stops[number]]
            words = np.searchsorted(starts, own, "right") - 1
            found = ids[words], (rows.values[own] + network.beta) * inverse[topics[number]], background[words]
            joined = TopicWords(*map(np.concatenate, zip(kept[number], found, strict=True)))
            joined = joined.take(np.argsort(joined.ids))
            kept[number] = joined.take(np.unique(choose(joined)))
    return kept


def burstiness_of(corpus: WordCorpus) -> np.ndarray:
    """How many times more documents each word would be in if it fell at random, and at least 1."""
    total = np.count_nonzero(np.diff(corpus.offsets))
    expected = total * -np.expm1(-corpus.counts / total)
    return np.maximum(expected / np.maximum(corpus.document_counts, 1), 1)
