"""Scoring a topic model on documents: likelihood, held-out perplexity and coherence."""

import math
import zlib
from typing import Any

import numpy as np

from lightning_lm.models.lda.blocks import Block
from lightning_lm.models.lda.folding import fold_in, topics_for
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.relevance import topic_words

COHERENCE_WORDS, MOST_TOPICS = 10, 1000


def largest_topics(sizes: np.ndarray, count: int = MOST_TOPICS) -> np.ndarray:
    order = np.argsort(-sizes, kind="stable")[:count]
    return order[sizes[order] > 0]


class Scores:
    """Sums over documents. Those of several processes are added up before `results`."""

    def __init__(self, network: TopicNetwork, relevance: float, burstiness: bytes | None) -> None:
        largest = largest_topics(network.totals.get()[0])
        topics = topic_words(
            network, largest, burstiness, lambda words: words.best(COHERENCE_WORDS, relevance)
        )
        tops = [words.ids[words.best(COHERENCE_WORDS, relevance)] for words in topics]
        self.topics_for, self.vocabulary_size = topics_for(network), len(network.vocabulary)
        self.words = np.full((len(tops), COHERENCE_WORDS), -1)
        for row, words in zip(self.words, tops, strict=True):
            row[: len(words)] = words
        #: Documents, empty ones, tokens, their likelihood, tokens set aside, and their likelihood.
        self.sums = np.zeros(6)
        self.together = np.zeros((len(tops), COHERENCE_WORDS, COHERENCE_WORDS))

    def add(self, block: Block) -> None:
        documents = self.add_pairs(block)
        model, ordered = self.topics_for(documents), map(np.sort, documents)
        shuffled = [np.random.default_rng(zlib.crc32(words.data)).permutation(words) for words in ordered]
        aside = [words[1::2] for words in shuffled]
        self.sums[1:] += [
            len(block.documents) - len(documents),
            len(block),
            sum(fit.log_likelihood for fit in fold_in(model, documents)),
            sum(map(len, aside)),
            sum(fit.held_out for fit in fold_in(model, [words[::2] for words in shuffled], aside)),
        ]

    def add_pairs(self, block: Block) -> list[np.ndarray]:
        """Count only what `npmi` needs. Gives the documents that have a token."""
        documents = [
            part for part in np.split(block.tokens(), block.starts[1:-1] - block.starts[0]) if len(part)
        ]
        self.sums[0] += len(documents)
        wanted, rows = np.unique(self.words, return_inverse=True)
        slots = np.full(self.vocabulary_size + 1, len(wanted))
        slots[wanted] = np.arange(len(wanted))
        for start in range(0, len(documents), 1024):
            present = np.zeros((len(wanted) + 1, 1024), np.float32)
            for number, words in enumerate(documents[start : start + 1024]):
                present[slots[words], number] = 1
            own = present[rows.reshape(self.words.shape)]  # [topics, words, documents]
            self.together += own @ own.transpose(0, 2, 1)
        return documents

    def npmi(self) -> float:
        first, second = np.triu_indices(COHERENCE_WORDS, 1)
        shares, pairs = self.together / self.sums[0], (self.words >= 0)[:, second]
        both, alone = shares[:, first, second], shares[:, first, first] * shares[:, second, second]
        with np.errstate(divide="ignore", invalid="ignore"):  # a pair that never meets is -1, and always, 1
            npmi = np.select([both == 0, both == 1], [-1, 1], np.log(both / alone) / -np.log(both))
        return float(npmi[pairs].mean()) if pairs.any() else math.nan

    def results(self) -> dict[str, Any]:
        documents, empty, tokens, likelihood, aside, held_out = self.sums.tolist()
        return {
            "log_likelihood_per_token": likelihood / tokens,
            "perplexity": math.exp(-held_out / aside) if aside else math.nan,
            "npmi": self.npmi(),
            "documents": int(documents),
            "empty_documents": int(empty),
            "tokens": int(tokens),
        }
