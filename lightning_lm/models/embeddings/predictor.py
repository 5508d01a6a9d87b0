"""Using word vectors: look-ups by our names and by gensim's, and the verbs."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from lightning_lm.core.prediction import Inputs, Prediction, text_inputs
from lightning_lm.core.predictor import Predictor
from lightning_lm.core.runner import CpuRunner
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.parts import Parts
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.models.embeddings.formats import write_word2vec
from lightning_lm.models.embeddings.lookup import Query, UnknownWord, as_queries, as_vector, unit
from lightning_lm.models.embeddings.matrices import Matrix, matrix_of
from lightning_lm.models.embeddings.network import OUTPUTS, VectorNetwork, parts_name
from lightning_lm.models.embeddings.queries import QueryReader
from lightning_lm.models.embeddings.settings import VectorSettings, Word2VecSettings
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.large_tables import as_tensor
from lightning_lm.tasks.words.corpus import WordTokenizer
from lightning_lm.tasks.words.predictor import as_documents, words_in
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
#: A word with the text before and after it.
InContext = tuple[str, str, str]


@dataclass
class WordPrediction(Prediction):
    neighbours: dict[str, float] | None = None


class VectorPredictor(Predictor):
    fields: tuple[str, ...] = ("prediction", "confidence", "neighbours", "error")
    network: VectorNetwork
    Settings: ClassVar[type[VectorSettings]] = Word2VecSettings

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.settings = self.Settings.of(self.card.arguments)

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> VectorNetwork:
        vocabulary = Vocabulary.from_bytes(arguments["vocabulary"])
        return VectorNetwork(Word2VecSettings.of(arguments), vocabulary)

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        """A model may come without its output vectors, and a checkpoint with AdaGrad's sums."""
        weights = {name: value for name, value in model.weights.items() if ".updater_state_" not in name}
        if model.card.family == "word2vec" and not {OUTPUTS, parts_name(OUTPUTS)} & weights.keys():
            words = (cls.Settings.of(model.card.arguments).vocabulary or b"").count(b"\n")
            weights[parts_name(OUTPUTS)] = as_tensor(Parts("", words, []))  # zeros that take no memory
        return super().from_stored(StoredModel(model.card, weights))

    def build_runner(self) -> CpuRunner:
        return CpuRunner(self.network, self.forward)

    @cached_property
    def tokenizer(self) -> WordTokenizer:
        return self.settings.word_tokenizer()

    @property
    def words(self) -> list[str]:
        return self.network.vocabulary.words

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
        return unit(self.vector(query)) if isinstance(query, str) else as_vector(query, self.vectors.shape[1])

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
        terms = [(query, 1) for query in as_queries(positive)] + [
            (query, -1) for query in as_queries(negative)
        ]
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

    def similarity_in_context(self, first: InContext, second: InContext) -> float:
        return self.similarity(first[1], second[1])

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return text_inputs(source, options, pairs=None)

    def predict(self, texts: Any, *, top: int = 10) -> list[Prediction]:
        """For a word or "king - man + woman", the nearest word; for a pair of words, their cosine."""
        check_at_least(1, top=top)
        reader = QueryReader(self.network.vocabulary.index, self.tokenizer)
        results = self.each_or_error(lambda text: self._predict(text, reader, top), texts)
        if reader.doubts:
            log.warning("%s Such hyphens: %d.", reader.doubts[0], len(reader.doubts))
        return results

    def _predict(self, text: Any, reader: QueryReader, top: int) -> Prediction:
        if not isinstance(text, str):
            return WordPrediction(self.similarity(*text))
        near = self.nearest(reader.terms(text), top)
        nearest = next(iter(near), "")
        return WordPrediction(nearest or None, near.get(nearest), neighbours=near)

    @staticmethod
    def each_or_error(predict: Any, texts: Any) -> list[Prediction]:
        results: list[Prediction] = []
        for text in as_texts(texts, pairs=None):
            try:
                results.append(predict(text))
            except UserError as error:
                results.append(WordPrediction(None, error=str(error)))
        if errors := [result.error for result in results if result.error]:
            log.warning("%d of %d rows have no result. %s", len(errors), len(results), errors[0])
        return results

    def embed(self, texts: Any) -> np.ndarray:
        """[texts, size]: the mean vector of each text's known words, or zeros where it has none.

        A text may be given as a list of its words. With n-grams, unseen words count too.
        """
        texts = as_documents(texts)
        features = np.zeros((len(texts), self.vectors.shape[1]), np.float32)
        for feature, text in zip(features, texts, strict=True):
            is_one_word = isinstance(text, str) and self.find(text) >= 0
            words = words_in([text] if is_one_word else text, self.tokenizer)
            rows = np.array([self.find(word) for word in words], int)
            found = self.vectors[rows[rows >= 0]]
            if self.network.buckets:
                unseen = [word for word, row in zip(words, rows, strict=True) if row < 0 and word in self]
                found = np.concatenate([found, self[unseen]])
            if len(found):
                feature[:] = found.mean(0)
        if empty := int((~features.any(1)).sum()):
            log.warning("%d of %d texts have no known word, and their features are zeros.", empty, len(texts))
        return features

    def groups(self, word: str, top: int) -> list[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
        """For the map: a label, a direction, and the directions of its neighbours."""
        near = {other: self.directions[self.row(other)] for other in self.neighbours(word, top=top)}
        return [(word, unit(self.vector(word)), near)]

    def explain(self, output: Location, *, text: str | None = None, top: int = 10) -> None:
        """A map of the words of `text` and their neighbours, as a PNG or an HTML page."""
        from lightning_lm.models.embeddings.neighbour_map import write_map

        if text is None:
            words = self.example_words()
        else:
            words = [w for part in text.split() for w in ([part] if part in self else self.tokenizer(part))]
        if not words:
            raise UserError("There is no word to explain.")
        write_map(output, [group for word in dict.fromkeys(words) for group in self.groups(word, top)])

    def example_words(self) -> list[str]:
        return [self.words[len(self.words) // part] for part in (100, 50, 25, 12)]

    def export_word2vec(self, output: Location) -> None:
        self._write_word2vec(output, binary=False)

    def export_word2vec_binary(self, output: Location) -> None:
        self._write_word2vec(output, binary=True)

    def _write_word2vec(self, output: Location, binary: bool) -> None:
        if self.network.buckets:
            log.warning("This format holds no n-grams, so only the vocabulary's words will have vectors.")
        write_word2vec(output, self.words, self.vectors, binary)
