"""What the verbs do with word vectors."""

import logging
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lightning_lm.core.prediction import Inputs, Prediction, text_inputs
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.parts import Parts
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.models.embeddings.formats import write_word2vec
from lightning_lm.models.embeddings.lookup import VectorLookup, unit
from lightning_lm.models.embeddings.network import OUTPUTS, VectorNetwork, parts_name
from lightning_lm.models.embeddings.queries import QueryReader
from lightning_lm.models.embeddings.settings import Word2VecSettings
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.large_tables import as_tensor
from lightning_lm.tasks.words.predictor import as_documents
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
#: A word with the text before and after it.
InContext = tuple[str, str, str]


@dataclass
class WordPrediction(Prediction):
    neighbours: dict[str, float] | None = None


class VectorPredictor(VectorLookup):
    fields: tuple[str, ...] = ("prediction", "confidence", "neighbours", "error")

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> VectorNetwork:
        vocabulary = Vocabulary.from_bytes(arguments["vocabulary"])
        return VectorNetwork(Word2VecSettings.of(arguments), vocabulary)

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        """A model may come without its output vectors, and a checkpoint with AdaGrad's sums."""
        weights = {name: value for name, value in model.weights.items() if ".updater_state_" not in name}
        if model.card.family == "word2vec" and not {OUTPUTS, parts_name(OUTPUTS)} & weights.keys():
            words = model.card.arguments.get("vocabulary", b"").count(b"\n")
            weights[parts_name(OUTPUTS)] = as_tensor(Parts("", words, []))  # zeros that take no memory
        return super().from_stored(StoredModel(model.card, weights))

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
            words = self.words_of([text] if is_one_word else text)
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
