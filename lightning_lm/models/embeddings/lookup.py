"""Looking up vectors and their neighbours, by our names and by gensim's."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.models.embeddings.matrices import Matrix, matrix_of
from lightning_lm.models.embeddings.network import VectorNetwork
from lightning_lm.tasks.words.predictor import WordPredictor

#: A word or a vector.
Query = str | ArrayLike


class UnknownWord(UserError, KeyError):
    """Also a KeyError, which is what callers of `model[word]` catch."""

    def __str__(self) -> str:
        return str(self.args[0])  # a KeyError would add quotes


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class VectorLookup(WordPredictor):
    network: VectorNetwork

    @cached_property
    def vectors(self) -> Matrix:
        """[words, size], in the order of `words`. A large model's are read as they are asked for."""
        return self.word_matrix(lambda ids: self.network.word_vectors(ids, self.network.vectors.get))

    @cached_property
    def directions(self) -> Matrix:
        return self.word_matrix(lambda ids: unit(self.vectors[ids]))

    def word_matrix(self, read: Callable[[np.ndarray], np.ndarray]) -> Matrix:
        table = self.network.vectors
        return matrix_of(table, (len(self.words), table.shape[1]), read)

    def __len__(self) -> int:
        return len(self.words)

    def __iter__(self) -> Iterator[str]:
        return iter(self.words)

    def __contains__(self, word: object) -> bool:
        """Whether a word has a vector: as one of `words`, or by its n-grams."""
        return isinstance(word, str) and (self.find(word) >= 0 or len(self._ngram_rows(word)) > 0)

    def __getitem__(self, words: str | Iterable[str]) -> np.ndarray:
        """A word's vector, or [words, size] for several."""
        if isinstance(words, str) or not isinstance(words, Iterable):
            return self.vector(words)
        return np.array([self.vector(word) for word in words], np.float32).reshape(-1, self.vectors.shape[1])

    def find(self, word: str) -> int:
        """A word's row, or -1. It is looked for as typed, then as the tokenizer gives it."""
        index, word = self.network.vocabulary.index, word.strip()
        if word not in index and len(tokens := self.tokenizer(word)) == 1:
            word = tokens[0]
        return index.get(word, -1)

    def row(self, word: str) -> int:
        if not isinstance(word, str) or (row := self.find(word)) < 0:
            raise UnknownWord(f"{word!r} is not in the model's vocabulary.")
        return row

    def _ngram_rows(self, word: str) -> np.ndarray:
        if not self.network.buckets or len(tokens := self.tokenizer(word)) != 1:
            return np.zeros(0, np.uint32)
        return self.network.ngrams_of(tokens).rows

    def vector(self, word: str) -> np.ndarray:
        """With n-grams, an unseen word gets the mean of theirs."""
        if isinstance(word, str) and self.find(word) < 0 and len(rows := self._ngram_rows(word)):
            return self.network.vectors.get(rows).mean(0)
        return self.vectors[self.row(word)].copy()

    def _term(self, query: Query) -> np.ndarray:
        """A word's direction, or a vector as it is."""
        if isinstance(query, str):
            return unit(self.vector(query))
        wanted = f"Give a word, or a vector of {self.vectors.shape[1]} finite numbers that are not all zero."
        try:
            vector = np.asarray(query, np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(wanted) from error
        if vector.shape not in (self.vectors.shape[1:], (1, self.vectors.shape[1])):
            raise UserError(f"{wanted} This has the shape {vector.shape}.")
        if not (vector.any() and np.isfinite(vector).all()):
            raise UserError(wanted)
        return vector.reshape(-1)

    def similarity(self, first: Query, second: Query) -> float:
        """The cosine between two words or vectors."""
        return float(unit(self._term(first)) @ unit(self._term(second)))

    def neighbours(self, word: Query, *, top: int = 10) -> dict[str, float]:
        """The words nearest to a word or a vector, with their cosines."""
        return self.nearest([(word, 1)], top)

    def analogy(self, a: str, b: str, c: str, *, top: int = 10) -> dict[str, float]:
        """What is to `c` as `b` is to `a`."""
        return self.nearest([(a, -1), (b, 1), (c, 1)], top)

    def most_similar(
        self, positive: Query | Iterable[Query] = (), negative: Query | Iterable[Query] = (), topn: int = 10
    ) -> list[tuple[str, float]]:
        """As in gensim: the words nearest to `positive` less `negative`, where each word has the length 1."""
        terms = [(query, 1) for query in _listed(positive)] + [(query, -1) for query in _listed(negative)]
        if not terms:
            raise UserError("most_similar needs a word or a vector.")
        return list(self.nearest(terms, topn).items())

    def nearest(self, terms: Iterable[tuple[Query, int]], top: int) -> dict[str, float]:
        """The words nearest to a signed sum, other than the sum's own words."""
        terms = list(terms)
        direction = unit(np.sum([sign * self._term(query) for query, sign in terms], 0))
        own = [self.find(query) for query, _ in terms if isinstance(query, str)]
        return self.ranked(self.directions @ direction, own, top)

    def ranked(self, cosines: np.ndarray, without: list[int], top: int) -> dict[str, float]:
        check_at_least(1, top=top)
        count = min(top + len(without), len(cosines))
        best = np.argpartition(-cosines, count - 1)[:count]
        best = best[np.lexsort((best, -cosines[best]))]
        return {self.words[row]: float(cosines[row]) for row in best[~np.isin(best, without)][:top]}


def _listed(queries: Any) -> list[Query]:
    """One word or vector, or several of them."""
    if isinstance(queries, str) or not isinstance(queries, Iterable):
        return [queries]
    items = list(queries)
    if items and isinstance(items[0], Real):
        return [items]
    return items
