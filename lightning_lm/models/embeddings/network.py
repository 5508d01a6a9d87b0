"""The tables of word vectors and of sense vectors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from torch import nn

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.parts import INDEX
from lightning_lm.models.embeddings.huffman import Paths, huffman_paths
from lightning_lm.models.embeddings.ngrams import Ngrams, hash_ngrams, no_ngrams
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary

VECTORS, OUTPUTS = "network.vectors.values", "network.outputs.values"
LONGEST_NGRAM, MOST_BUCKETS = 32, 1 << 30
_WORDS_AT_ONCE = 16_384


@dataclass(frozen=True)
class VectorConfig:
    embedding_size: int

    def __post_init__(self) -> None:
        check_at_least(1, embedding_size=self.embedding_size)

    def sense_counts(self, vocabulary: Vocabulary) -> np.ndarray:
        return np.ones(len(vocabulary), np.int64)


@dataclass(frozen=True)
class WordConfig(VectorConfig):
    """Character n-grams, from the shortest to the longest length in `ngrams`, share `ngram_buckets` rows."""

    ngrams: Sequence[int] | None = None
    ngram_buckets: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ngrams is None:
            if self.ngram_buckets:
                raise UserError("ngram_buckets is for n-grams. Set model.ngrams=true, or leave it out.")
            return
        is_pair = isinstance(self.ngrams, Sequence) and [type(length) for length in self.ngrams] == [int, int]
        if not is_pair or not 1 <= self.ngrams[0] <= self.ngrams[1] <= LONGEST_NGRAM:
            raise UserError(
                f"ngrams must be the shortest and the longest length, from 1 to {LONGEST_NGRAM}, such as "
                f"[3,6]. It is {self.ngrams!r}."
            )
        check_at_least(1, ngram_buckets=self.ngram_buckets)
        if self.ngram_buckets > MOST_BUCKETS:
            raise UserError(f"ngram_buckets may be at most {MOST_BUCKETS:,}, not {self.ngram_buckets:,}.")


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
    """`vectors` has a row for each sense of each word, and then one for each bucket of n-grams.

    `outputs` has one for each word or Huffman node.
    With a `SenseConfig` there are also `priors`, one for each row of `vectors`.
    """

    def __init__(self, config: VectorConfig, vocabulary: Vocabulary, *, seed: int = 0) -> None:
        super().__init__()
        size = config.embedding_size
        self.vocabulary = vocabulary
        self.senses = config.sense_counts(vocabulary)
        #: Word w has the rows `starts[w]` up to `starts[w + 1]`.
        self.starts = np.concatenate([[0], np.cumsum(self.senses)])
        self.ngram_lengths, self.buckets = (0, 0), 0
        if isinstance(config, WordConfig) and config.ngrams is not None:
            self.ngram_lengths, self.buckets = (config.ngrams[0], config.ngrams[1]), config.ngram_buckets
        self.vectors = Table(self.starts[-1] + self.buckets, size, init_range=1 / size, seed=seed)
        self.outputs = Table(len(vocabulary), size)
        if isinstance(config, SenseConfig):
            self.priors = Table(self.starts[-1], 1)
            self.priors.add(None, np.repeat(1 / self.senses, self.senses)[:, None])

    @cached_property
    def paths(self) -> Paths:
        return huffman_paths(self.vocabulary.counts)

    @cached_property
    def ngrams(self) -> Ngrams:
        """Those of the vocabulary's words."""
        return self.ngrams_of(self.vocabulary.words) if self.buckets else no_ngrams()

    def ngrams_of(self, words: Sequence[str]) -> Ngrams:
        starts, buckets = hash_ngrams(words, *self.ngram_lengths, self.buckets)
        return Ngrams(starts, buckets + np.uint32(self.starts[-1]))

    def word_vectors(self, ids: np.ndarray, get: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """[ids, size]: the mean of each word's own row and those of its n-grams. `get` gives rows."""
        vectors = np.array(get(ids))
        for first in range(0, len(ids) if self.buckets else 0, _WORDS_AT_ONCE):
            own, some = vectors[first:][:_WORDS_AT_ONCE], ids[first:][:_WORDS_AT_ONCE]
            starts, rows = self.ngrams_of([self.vocabulary.words[word] for word in some])
            wanted, columns = np.unique(rows, return_inverse=True)
            ones = np.ones(len(columns), np.float32)
            own += csr_array((ones, columns, starts), (len(own), len(wanted))) @ get(wanted)
            own /= 1 + np.diff(starts)[:, None]
        return vectors


def parts_name(name: str) -> str:
    """Under which name the weights hold a large table's index, in place of its values."""
    return name.removesuffix("values") + INDEX
