"""The tables of word vectors and of sense vectors."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from torch import nn

from lightning_lm.io.parts import INDEX
from lightning_lm.models.embeddings.defaults import fitted_buckets
from lightning_lm.models.embeddings.huffman import Paths, huffman_paths
from lightning_lm.models.embeddings.ngrams import Ngrams, hash_ngrams, no_ngrams
from lightning_lm.models.embeddings.settings import MultiSenseSettings, VectorSettings, Word2VecSettings
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary

VECTORS, OUTPUTS = "network.vectors.values", "network.outputs.values"
_WORDS_AT_ONCE = 16_384


class VectorNetwork(nn.Module):
    """`vectors` has a row for each sense of each word, and then one for each bucket of n-grams.

    `outputs` has one for each word or Huffman node.
    A multi-sense model also has `priors`, one for each row of `vectors`.
    """

    def __init__(self, settings: VectorSettings, vocabulary: Vocabulary, *, seed: int = 0) -> None:
        super().__init__()
        size = settings.embedding_size
        self.vocabulary = vocabulary
        self.senses = np.ones(len(vocabulary), np.int64)
        if isinstance(settings, MultiSenseSettings):
            listed = vocabulary.ids(settings.sense_words or ())
            self.senses[: settings.top_words] = self.senses[listed[listed >= 0]] = settings.senses
        #: Word w has the rows `starts[w]` up to `starts[w + 1]`.
        self.starts = np.concatenate([[0], np.cumsum(self.senses)])
        self.ngram_lengths, self.buckets = (0, 0), 0
        if isinstance(settings, Word2VecSettings) and isinstance(settings.ngrams, list):
            self.ngram_lengths = settings.ngrams[0], settings.ngrams[1]
            self.buckets = settings.ngram_buckets or fitted_buckets(len(vocabulary))
        self.vectors = Table(self.starts[-1] + self.buckets, size, init_range=1 / size, seed=seed)
        self.outputs = Table(len(vocabulary), size)
        if isinstance(settings, MultiSenseSettings):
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
