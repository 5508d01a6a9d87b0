"""Scoring a topic model on documents: likelihood, held-out perplexity and coherence."""

import math
import zlib
from typing import Any

import numpy as np

from lightning_lm.models.lda.blocks import Block
from lightning_lm.models.lda.folding import Topics, fold_in

COHERENCE_WORDS, MOST_TOPICS = 10, 1000


def largest_topics(sizes: np.ndarray, count: int = MOST_TOPICS) -> np.ndarray:
    order = np.argsort(-sizes, kind="stable")[:count]
    return order[sizes[order] > 0]


def top_entries(model: Topics, topics: np.ndarray, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each topic, its commonest words and their probabilities."""
    places = np.flatnonzero(np.isin(model.columns, topics))
    places = places[np.lexsort((-model.counts[places], model.columns[places]))]
    columns = model.columns[places]
    runs = zip(np.searchsorted(columns, topics), np.searchsorted(columns, topics, "right"), strict=True)
    tops = (places[start:stop][:count] for start, stop in runs)
    return [
        (np.searchsorted(model.starts, top, "right") - 1, model.weights[top] + model.floor[topic])
        for top, topic in zip(tops, topics, strict=True)
    ]


class Scores:
    """Sums over documents. Those of several processes are added up before `results`."""

    def __init__(self, model: Topics, sizes: np.ndarray) -> None:
        tops = [words for words, _ in top_entries(model, largest_topics(sizes), COHERENCE_WORDS)]
        self.model, self.words = model, np.full((len(tops), COHERENCE_WORDS), -1)
        for row, words in zip(self.words, tops, strict=True):
            row[: len(words)] = words
        self.sums = np.zeros(
            6
        )  # documents, empty ones, tokens, likelihood, tokens set aside, their likelihood
        self.together = np.zeros((len(tops), COHERENCE_WORDS, COHERENCE_WORDS))

    def add(self, block: Block) -> None:
        documents = [
            part for part in np.split(block.tokens(), block.starts[1:-1] - block.starts[0]) if len(part)
        ]
        ordered = map(np.sort, documents)
        shuffled = [np.random.default_rng(zlib.crc32(words.data)).permutation(words) for words in ordered]
        aside = [words[1::2] for words in shuffled]
        self.sums += [
            len(documents),
            len(block.documents) - len(documents),
            len(block),
            sum(fit.log_likelihood for fit in fold_in(self.model, documents)),
            sum(map(len, aside)),
            sum(fit.held_out for fit in fold_in(self.model, [words[::2] for words in shuffled], aside)),
        ]
        wanted, rows = np.unique(self.words, return_inverse=True)
        slots = np.full(len(self.model.starts), len(wanted))
        slots[wanted] = np.arange(len(wanted))
        for start in range(0, len(documents), 1024):
            present = np.zeros((len(wanted) + 1, 1024), np.float32)
            for number, words in enumerate(documents[start : start + 1024]):
                present[slots[words], number] = 1
            own = present[rows.reshape(self.words.shape)]  # [topics, words, documents]
            self.together += own @ own.transpose(0, 2, 1)

    def results(self) -> dict[str, Any]:
        documents, empty, tokens, likelihood, aside, held_out = self.sums.tolist()
        first, second = np.triu_indices(COHERENCE_WORDS, 1)
        shares, pairs = self.together / documents, (self.words >= 0)[:, second]
        both, alone = shares[:, first, second], shares[:, first, first] * shares[:, second, second]
        with np.errstate(divide="ignore", invalid="ignore"):  # a pair that never meets is -1, and always, 1
            npmi = np.select([both == 0, both == 1], [-1, 1], np.log(both / alone) / -np.log(both))
        return {
            "log_likelihood_per_token": likelihood / tokens,
            "perplexity": math.exp(-held_out / aside) if aside else math.nan,
            "npmi": float(npmi[pairs].mean()) if pairs.any() else math.nan,
            "documents": int(documents),
            "empty_documents": int(empty),
            "tokens": int(tokens),
        }
