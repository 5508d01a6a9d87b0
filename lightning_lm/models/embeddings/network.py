"""The tables of word vectors and of sense vectors."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import nn

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.models.embeddings.huffman import Paths, huffman_paths
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary

VECTORS, OUTPUTS = "network.vectors.values", "network.outputs.values"


@dataclass(frozen=True)
class VectorConfig:
    embedding_size: int

    def __post_init__(self) -> None:
        check_at_least(1, embedding_size=self.embedding_size)

    def sense_counts(self, vocabulary: Vocabulary) -> np.ndarray:
        return np.ones(len(vocabulary), np.int64)


@dataclass(frozen=True)
class SenseConfig(VectorConfig):
    """The `top_words` commonest words and the `sense_words` have `senses` vectors. The others have one."""

    senses: int
    top_words: int
    sense_words: Sequence[str] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_at_least(1, senses=self.senses)
        check_at_least(0, top_words=self.top_words)
        if isinstance(self.sense_words, str):
            raise UserError("sense_words must be a list here. To read it from a file, build with for_data.")

    def sense_counts(self, vocabulary: Vocabulary) -> np.ndarray:
        counts, listed = super().sense_counts(vocabulary), vocabulary.ids(self.sense_words or ())
        counts[: self.top_words] = self.senses
        counts[listed[listed >= 0]] = self.senses
        return counts


class VectorNetwork(nn.Module):
    """`vectors` has a row for each sense of each word. `outputs` has one for each word or Huffman node.

    With a `SenseConfig` there are also `priors`, one for each row of `vectors`.
    """

    def __init__(self, config: VectorConfig, vocabulary: Vocabulary, *, seed: int = 0) -> None:
        super().__init__()
        size = config.embedding_size
        self.vocabulary = vocabulary
        self.senses = config.sense_counts(vocabulary)
        #: Word w has the rows `starts[w]` up to `starts[w + 1]`.
        self.starts = np.concatenate([[0], np.cumsum(self.senses)])
        self.vectors = Table(self.starts[-1], size, init_range=1 / size, seed=seed)
        self.outputs = Table(len(vocabulary), size)
        if isinstance(config, SenseConfig):
            self.priors = Table(self.starts[-1], 1)
            self.priors.add(None, np.repeat(1 / self.senses, self.senses)[:, None])

    @cached_property
    def paths(self) -> Paths:
        return huffman_paths(self.vocabulary.counts)
