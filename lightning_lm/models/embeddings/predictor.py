"""Using word vectors: neighbours, similarity, analogies and features."""

import logging
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from lightning_lm.core.predictor import Inputs, Prediction, text_inputs
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.sources import Source
from lightning_lm.io.storage import Location
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.texts import as_texts
from lightning_lm.models.embeddings.formats import write_word2vec
from lightning_lm.models.embeddings.network import OUTPUTS, VECTORS, VectorConfig, VectorNetwork
from lightning_lm.signatures import from_arguments
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.words.predictor import WordPredictor, as_documents
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
#: A word with the text before and after it.
InContext = tuple[str, str, str]


@dataclass
class WordPrediction(Prediction):
    neighbours: dict[str, float] | None = None


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


class VectorPredictor(WordPredictor):
    fields: tuple[str, ...] = ("prediction", "confidence", "neighbours", "error")
    network: VectorNetwork

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> VectorNetwork:
        vocabulary = Vocabulary.from_bytes(arguments["vocabulary"])
        return VectorNetwork(from_arguments(VectorConfig, arguments), vocabulary)

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        """A model may come without its output vectors, and a checkpoint with AdaGrad's sums."""
        weights = {name: value for name, value in model.weights.items() if ".updater_state_" not in name}
        if model.card.family == "word2vec" and VECTORS in weights:
            weights.setdefault(OUTPUTS, torch.zeros(weights[VECTORS].shape))
        return super().from_stored(StoredModel(model.card, weights))

    @cached_property
    def vectors(self) -> np.ndarray:
        """[words, size], in the order of `words`."""
        return np.array(self.network.vectors.get())

    @cached_property
    def directions(self) -> np.ndarray:
        return unit(self.vectors)

    def find(self, word: str) -> int:
        """A word's row, or -1. It is looked for as typed, then as the tokenizer gives it."""
        index, word = self.network.vocabulary.index, word.strip()
        if word not in index and len(tokens := self.tokenizer(word)) == 1:
            word = tokens[0]
        return index.get(word, -1)

    def row(self, word: str) -> int:
        if not isinstance(word, str) or (row := self.find(word)) < 0:
            raise UserError(f"{word!r} is not in the model's vocabulary.")
        return row

    def vector(self, word: str) -> np.ndarray:
        return self.vectors[self.row(word)].copy()

    def similarity(self, first: str, second: str) -> float:
        """The cosine between two words."""
        return float(self.directions[self.row(first)] @ self.directions[self.row(second)])

    def similarity_in_context(self, first: InContext, second: InContext) -> float:
        return self.similarity(first[1], second[1])

    def neighbours(self, word: str, *, top: int = 10) -> dict[str, float]:
        """The nearest words, with their cosines."""
        return self._near([self.row(word)], [1], top)

    def analogy(self, a: str, b: str, c: str, *, top: int = 10) -> dict[str, float]:
        """What is to `c` as `b` is to `a`."""
        return self._near([self.row(a), self.row(b), self.row(c)], [-1, 1, 1], top)

    def _near(self, rows: list[int], signs: list[int], top: int) -> dict[str, float]:
        return self.ranked(self.directions @ unit(np.float32(signs) @ self.directions[rows]), rows, top)  # type: ignore[arg-type]

    def ranked(self, cosines: np.ndarray, without: list[int], top: int) -> dict[str, float]:
        check_at_least(1, top=top)
        count = min(top + len(without), len(cosines))
        best = np.argpartition(-cosines, count - 1)[:count]
        best = best[np.lexsort((best, -cosines[best]))]
        return {self.words[row]: float(cosines[row]) for row in best[~np.isin(best, without)][:top]}

    def _terms(self, text: str) -> tuple[list[int], list[int]]:
        """The rows and signs of "king - man + woman". Words with no sign between them are added."""
        rows, signs = [], []
        for sign, part in re.findall(r"([+-]) (.*?)(?= [+-] |$)", "+ " + " ".join(text.split())):
            for word in [part] if self.find(part) >= 0 else self.tokenizer(part):
                rows.append(self.row(word))
                signs.append(-1 if sign == "-" else 1)
        if not rows:
            raise UserError("The text has no word.")
        return rows, signs

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return text_inputs(source, options, pairs=None)

    def predict(self, texts: Any, *, top: int = 10) -> list[Prediction]:
        """For a word or "king - man + woman", the nearest word; for a pair of words, their cosine."""
        check_at_least(1, top=top)
        return self.each_or_error(lambda text: self._predict(text, top), texts)

    def _predict(self, text: Any, top: int) -> Prediction:
        if not isinstance(text, str):
            return WordPrediction(self.similarity(*text))
        near = self._near(*self._terms(text), top)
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

        A text may be given as a list of its words.
        """
        texts = as_documents(texts)
        features = np.zeros((len(texts), self.vectors.shape[1]), np.float32)
        for feature, text in zip(features, texts, strict=True):
            is_one_word = isinstance(text, str) and text in self
            rows = np.array([self.find(word) for word in self.words_of([text] if is_one_word else text)])
            if len(known := rows[rows >= 0]):
                feature[:] = self.vectors[known].mean(0)
        if empty := int((~features.any(1)).sum()):
            log.warning("%d of %d texts have no known word, and their features are zeros.", empty, len(texts))
        return features

    def __contains__(self, word: str) -> bool:
        return self.find(word) >= 0

    def groups(self, word: str, top: int) -> list[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
        """For the map: a label, a direction, and the directions of its neighbours."""
        near = {other: self.directions[self.row(other)] for other in self.neighbours(word, top=top)}
        return [(word, self.directions[self.row(word)], near)]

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
        write_word2vec(output, self.words, self.vectors, binary=False)

    def export_word2vec_binary(self, output: Location) -> None:
        write_word2vec(output, self.words, self.vectors, binary=True)
