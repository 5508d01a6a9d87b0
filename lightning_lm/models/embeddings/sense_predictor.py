"""Using the multi-sense model: a word's senses, and which one a context means."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.storage import Location
from lightning_lm.models.embeddings.blocks import keep_shares
from lightning_lm.models.embeddings.formats import write_mixture
from lightning_lm.models.embeddings.lookup import unit
from lightning_lm.models.embeddings.matrices import Matrix, matrix_of
from lightning_lm.models.embeddings.network import VectorNetwork
from lightning_lm.models.embeddings.predictor import InContext, VectorPredictor, WordPrediction
from lightning_lm.models.embeddings.settings import MultiSenseSettings
from lightning_lm.tasks.words.vocabulary import Vocabulary

_LEAST_PRIOR = 0.05  # a sense below this is too little trained to be anyone's neighbour
_MARKED = re.compile(r"\[([^\[\]]+)\]|<b>(.+?)</b>")


@dataclass
class Sense:
    number: int
    #: Its share of the word's uses, and its probability in the context that was given, if any.
    prior: float
    probability: float
    neighbours: dict[str, float]
    vector: np.ndarray


class SensePredictor(VectorPredictor):
    """Without a context, a word's vector is the mean of its senses', weighted by their priors."""

    fields = ("prediction", "confidence", "probabilities", "neighbours", "error")
    Settings = MultiSenseSettings

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> VectorNetwork:
        vocabulary = Vocabulary.from_bytes(arguments["vocabulary"])
        return VectorNetwork(MultiSenseSettings.of(arguments), vocabulary)

    @cached_property
    def sense_vectors(self) -> Matrix:
        table = self.network.vectors
        return matrix_of(table, table.shape, table.get)

    @cached_property
    def priors(self) -> np.ndarray:
        priors = np.maximum(self.network.priors.get()[:, 0], 1e-6)
        return priors / np.repeat(np.add.reduceat(priors, self.network.starts[:-1]), self.network.senses)

    @cached_property
    def vectors(self) -> Matrix:
        return self.word_matrix(self._mean_vectors)

    def _mean_vectors(self, ids: np.ndarray) -> np.ndarray:
        senses = self.network.senses[ids]
        firsts = np.cumsum(senses) - senses
        rows = np.repeat(self.network.starts[ids] - firsts, senses) + np.arange(senses.sum())
        return np.add.reduceat(self.sense_vectors[rows] * self.priors[rows, None], firsts)

    @cached_property
    def _sense_directions(self) -> Matrix:
        table = self.network.vectors
        return matrix_of(table, table.shape, lambda ids: unit(self.sense_vectors[ids]))

    @cached_property
    def _nodes(self) -> Matrix:
        table = self.network.outputs
        return matrix_of(table, table.shape, table.get)

    @cached_property
    def _keep(self) -> np.ndarray:
        return keep_shares(self.network.vocabulary.counts, self.settings.subsample)

    def _rows(self, word: str) -> slice:
        return slice(*self.network.starts[self.row(word) :][:2])

    def _posterior(self, before: str, word: str, after: str, power: float = 1) -> np.ndarray:
        """π_s Π_c P(c | v_s)^power, with each c weighted by its chance to be in a training window."""
        rows, paths, window = self._rows(word), self.network.paths, self.settings.window
        logs = np.log(self.priors[rows], dtype=np.float64)
        for side in (self.tokenizer(before)[::-1], self.tokenizer(after)):
            distance = 0.0
            for other in filter((0).__le__, self.network.vocabulary.ids(side).tolist()):
                if distance >= window:
                    break
                path = slice(paths.starts[other], paths.starts[other + 1])
                scores = self.sense_vectors[rows] @ self._nodes[paths.nodes[path]].T * paths.signs[path]
                logs -= power * self._keep[other] * (1 - distance / window) * np.logaddexp(0, -scores).sum(1)
                distance += self._keep[other]
        shares = np.exp(logs - logs.max())
        return shares / shares.sum()

    def _located(self, text: str, word: str | None) -> InContext:
        if marked := _MARKED.search(text):
            found = text[: marked.start()], marked[1] or marked[2], text[marked.end() :]
            if word is None or self.find(found[1]) == self.row(word):
                return found
        tokens = self.tokenizer(text)
        if word is None and len(tokens) != 1 and text not in self:
            raise UserError("Mark the word in its text, as in 'the river [bank]', or name it with word=.")
        if word is None:
            return "", text, ""
        if (word := self.words[self.row(word)]) not in tokens:
            return text, word, ""
        return " ".join(tokens[: tokens.index(word)]), word, " ".join(tokens[tokens.index(word) + 1 :])

    def senses(self, word: str, context: str = "", *, top: int = 10) -> list[Sense]:
        """A word's senses in their stored order. `context` is a text around the word, or beside it."""
        return self._senses(self._located(context, word), top)

    def sense(self, word: str, context: str, *, top: int = 10) -> Sense:
        """The likeliest sense of a word in a context."""
        return max(self.senses(word, context, top=top), key=lambda sense: sense.probability)

    def _senses(self, located: InContext, top: int) -> list[Sense]:
        rows, own = self._rows(located[1]), [self.row(located[1])]
        cosines = (self._sense_directions @ self._sense_directions[rows].T).T
        cosines[:, self.priors < min(_LEAST_PRIOR, 0.5 / self.network.senses.max())] = -1
        nearest = np.maximum.reduceat(
            cosines, self.network.starts[:-1], axis=1
        )  # each word by its best sense
        parts = zip(
            self.priors[rows], self._posterior(*located), nearest, self.sense_vectors[rows], strict=True
        )
        return [
            Sense(number, float(prior), float(share), self.ranked(near, own, top), vector.copy())
            for number, (prior, share, near, vector) in enumerate(parts)
        ]

    def similarity_in_context(self, first: InContext, second: InContext) -> float:
        """The mean cosine between the two words' senses, weighted by posteriors that are softened.

        A whole window's posterior is all but certain, even between senses that differ only in subject.
        """
        power = 1 / (2 * self.settings.window)
        a, b = (
            self._posterior(*side, power) @ self._sense_directions[self._rows(side[1])]
            for side in (first, second)
        )
        return float(a @ b)

    def predict(self, texts: Any, *, word: str | None = None, top: int = 10) -> list[Prediction]:
        """The sense of the word in [brackets], or of `word`; for a pair of such texts, their cosine."""
        check_at_least(1, top=top)

        def one(text: Any) -> Prediction:
            if not isinstance(text, str):
                return WordPrediction(
                    self.similarity_in_context(*(self._located(side, word) for side in text))
                )
            senses = self._senses(self._located(text, word), top)
            best = max(senses, key=lambda sense: sense.probability)
            shares = {str(sense.number): sense.probability for sense in senses}
            near: Any = {str(sense.number): list(sense.neighbours) for sense in senses}
            return WordPrediction(best.number, best.probability, shares, neighbours=near)

        return self.each_or_error(one, texts)

    def groups(self, word: str, top: int) -> list[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
        def nearest(other: str, to: np.ndarray) -> np.ndarray:
            return max(self._sense_directions[self._rows(other)], key=lambda direction: direction @ to)

        return [
            (
                f"{word} {s.number} ({s.prior:.0%})",
                unit(s.vector),
                {w: nearest(w, s.vector) for w in s.neighbours},
            )
            for s in self.senses(word, top=top)
        ]

    def example_words(self) -> list[str]:
        several = np.flatnonzero(self.network.senses == self.network.senses.max())
        return [self.words[several[len(several) // 5]]]

    def export_multisense(self, output: Location) -> None:
        self._export(output, binary=False)

    def export_multisense_binary(self, output: Location) -> None:
        self._export(output, binary=True)

    def _export(self, output: Location, binary: bool) -> None:
        rows = (np.append(*sense) for sense in zip(self.priors, self.sense_vectors, strict=True))
        write_mixture(output, self.words, self.network.starts, rows, self._nodes, self.network.paths, binary)
