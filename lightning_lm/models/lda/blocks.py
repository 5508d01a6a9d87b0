"""Blocks of documents, and their tokens in the order of the words."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lightning_lm.tasks.words.corpus import WordCorpus
from lightning_lm.tasks.words.kernels import kernel


@dataclass(frozen=True)
class Block:
    """Whole documents, without the words that are outside the vocabulary."""

    corpus: WordCorpus
    mapping: np.ndarray  # from the corpus's word numbers to the vocabulary's, or -1
    documents: np.ndarray  # their numbers in the corpus
    starts: np.ndarray  # where each starts among all the tokens of its stage, and where the last one ends

    def __len__(self) -> int:
        return int(self.starts[-1] - self.starts[0])

    def tokens(self) -> np.ndarray:
        tokens, offsets = np.empty(len(self) + 1, np.int32), np.asarray(self.corpus.offsets)
        _gather(self.corpus.ids, offsets, self.mapping, self.documents, tokens)
        return tokens[:-1]

    def split(self, count: int) -> list["Block"]:
        """So many runs of documents, as equal in tokens as they can be. Some may be empty."""
        edges = even_edges(self.starts, count)
        return [
            Block(self.corpus, self.mapping, self.documents[first:stop], self.starts[first : stop + 1])
            for first, stop in pairwise(edges)
        ]


def even_edges(starts: np.ndarray, count: int) -> list[int]:
    inner = np.searchsorted(starts, np.linspace(starts[0], starts[-1], count + 1)[1:-1])
    return [0, *inner.tolist(), len(starts) - 1]


class Index(NamedTuple):
    """One thread's documents. Token i in the order of words is token `places[i]` in that of documents."""

    document_starts: np.ndarray
    words: np.ndarray  # the distinct ones, rising
    word_starts: np.ndarray
    places: np.ndarray
    documents: np.ndarray

    @classmethod
    def of(cls, block: Block) -> "Index":
        tokens, starts = block.tokens(), block.starts - block.starts[0]
        counts = np.bincount(tokens)
        ends, words = np.cumsum(counts), np.flatnonzero(counts)
        index = cls(starts, words, np.append(0, ends[words]), *np.empty((2, len(tokens)), np.uint32))
        _sort(tokens, ends - counts, index)
        return index


@kernel
def _gather(
    ids: np.ndarray, offsets: np.ndarray, mapping: np.ndarray, documents: np.ndarray, tokens: np.ndarray
) -> None:
    size = 0
    for document in documents:
        for place in range(offsets[document], offsets[document + 1]):
            tokens[size] = mapping[ids[place]]
            size += tokens[size] >= 0


@kernel
def _sort(tokens: np.ndarray, cursors: np.ndarray, index: Index) -> None:
    for document in range(len(index.document_starts) - 1):
        for place in range(index.document_starts[document], index.document_starts[document + 1]):
            cursor = cursors[tokens[place]]
            index.places[cursor], index.documents[cursor] = place, document
            cursors[tokens[place]] += 1
