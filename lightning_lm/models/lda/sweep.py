"""One visit to a block: every token gets a new topic, and the tables get the changes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lightning_lm.models.lda.blocks import Index, even_edges
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.word_counts import Counts
from lightning_lm.paramserver.sparse_rows import SparseRows, from_lengths, select
from lightning_lm.paramserver.table import add_sparse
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
    uses, places = np.zeros((2, len(network.vocabulary)), np.int64)
    for index, _ in parts:
        uses[index.words] += np.diff(index.word_starts)
    words = np.flatnonzero(uses)
    for piece in network.counts.slices(words):
        ids = words[piece]
        costs = np.append(0, np.cumsum(uses[ids] + _WORD_COST * len(parts)))
        edges = np.append(ids, ids[-1] + 1)[even_edges(costs, len(parts))]
        places[ids] = np.arange(len(ids))
        for turn in range(len(parts)):
            runs = np.roll(np.stack([edges[:-1], edges[1:]], 1), turn, 0)
            _turn(network, network.counts.get(ids), places, list(zip(samplers, runs, strict=True)), seed)


def _turn(
    network: TopicNetwork, rows: SparseRows, places: np.ndarray, work: list[tuple[Any, np.ndarray]], seed: int
) -> None:
    """Word w has the row `places[w]` of `rows`."""
    totals, alpha = np.array(network.totals.get()[0]), network.prior

    def sample(thread: int) -> tuple[np.ndarray, SparseRows, np.ndarray]:
        sampler, run = work[thread]
        first, stop = np.searchsorted(sampler.index.words, run)
        words, starts = sampler.index.words[first:stop], sampler.index.word_starts[first : stop + 1]
        counts = Counts.start(alpha, network.beta, len(network.vocabulary), totals, starts)
        size = sampler.sample(select(rows, places[words]), first, counts, seed_from(seed, thread))
        changed = np.flatnonzero(counts.lengths)
        deltas = from_lengths(len(alpha), counts.lengths[changed], *counts.deltas[:, :size])
        return words[changed], deltas, counts.totals - totals

    for words, deltas, total in in_threads(sample, range(len(work))):
        add_sparse(network.counts, words, deltas)
        network.totals.add([0], total[None])
