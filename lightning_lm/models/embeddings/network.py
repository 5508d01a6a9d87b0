"""The tables of word vectors and of sense vectors."""

from functools import cached_property

import numpy as np
from torch import nn

from lightning_lm.errors import check_at_least
from lightning_lm.models.embeddings.huffman import Paths, huffman_paths
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary

VECTORS, OUTPUTS = "network.vectors.values", "network.outputs.values"


class VectorNetwork(nn.Module):
    """`vectors` has a row for each sense of each word. `outputs` has one for each word or Huffman node.

    Args:
        senses: How many each word has; by default, one. With them come `priors`, one a row.
    """

    def __init__(
        self, vocabulary: Vocabulary, size: int, *, senses: np.ndarray | None = None, seed: int = 0
    ) -> None:
        super().__init__()
        check_at_least(1, embedding_size=size)
        self.vocabulary = vocabulary
        self.senses = np.ones(len(vocabulary), np.int64) if senses is None else senses
        #: Word w has the rows `starts[w]` up to `starts[w + 1]`.
        self.starts = np.concatenate([[0], np.cumsum(self.senses)])
        self.vectors = Table(self.starts[-1], size, init_range=1 / size, seed=seed)
        self.outputs = Table(len(vocabulary), size)
        if senses is not None:
            self.priors = Table(self.starts[-1], 1)
            self.priors.add(None, np.repeat(1 / senses, senses)[:, None])

    @cached_property
    def paths(self) -> Paths:
        return huffman_paths(self.vocabulary.counts)


def sense_counts(vocabulary: Vocabulary, senses: int, top_words: int, listed: list[str] | None) -> np.ndarray:
    """`senses` for the commonest words and the listed ones, and one for the others."""
    check_at_least(1, senses=senses)
    check_at_least(0, top_words=top_words)
    counts, ids = np.ones(len(vocabulary), np.int64), vocabulary.ids(listed or ())
    counts[:top_words] = counts[ids[ids >= 0]] = senses
    return counts
