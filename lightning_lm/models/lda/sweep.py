"""One visit to a block: every token gets a new topic, and the tables get the changes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_lm.models.lda.blocks import Index, even_edges
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.word_counts import Counts
from lightning_lm.paramserver.sparse_rows import select
from lightning_lm.tasks.words.kernels import in_threads, seed_from

#: To start on a word takes a thread about as long as to sample so many tokens.
_WORD_COST = 2


def sweep(
    network: TopicNetwork, parts: list[tuple[Index, np.ndarray]], new_sampler: Callable[..., Any], seed: int
) -> None:
    """`parts` holds each thread's documents and their tokens' topics.

    The threads take turns at as many runs of words, so no two share a word or a document at any time, and the
    result does not depend on timing. Only n_k lags, until the end of a turn.
    """
    samplers = in_threads(lambda part: new_sampler(*part), parts)
    uses = np.zeros(len(network.vocabulary), np.int64)
    for index, _ in parts:
        uses[index.words] += np.diff(index.word_starts)
    words = np.flatnonzero(uses)
    for piece in network.counts.slices(words):
        ids = words[piece]
        costs = np.append(0, np.cumsum(uses[ids] + _WORD_COST * len(parts)))
        edges = np.append(ids, ids[-1] + 1)[even_edges(costs, len(parts))]
        for turn in range(len(parts)):
            runs = np.roll(np.stack([edges[:-1], edges[1:]], 1), turn, 0)
            _turn(network, ids, list(zip(samplers, runs, strict=True)), seed)


def _turn(network: TopicNetwork, ids: np.ndarray, work: list[tuple[Any, np.ndarray]], seed: int) -> None:
    rows, totals, alpha = network.counts.get(ids), np.array(network.totals.get()[0]), network.prior

    def sample(thread: int) -> tuple[np.ndarray, np.ndarray]:
        sampler, run = work[thread]
        first, stop = np.searchsorted(sampler.index.words, run)
        own = select(rows, np.searchsorted(ids, sampler.index.words[first:stop]))
        tokens = sampler.index.word_starts[stop] - sampler.index.word_starts[first]
        counts = Counts.start(alpha, network.beta, len(network.vocabulary), totals, tokens)
        size = sampler.sample(own, first, counts, seed_from(seed, thread))
        return counts.deltas[:, :size], counts.totals - totals

    for (words, topics, changes), total in in_threads(sample, range(len(work))):
        network.counts.add(words, changes, topics)
        network.totals.add([0], total[None])
