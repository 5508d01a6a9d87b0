"""word2vec."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from lightning_lm.errors import UserError
from lightning_lm.io.parts import INDEX, Parts
from lightning_lm.models.embeddings.blocks import Pieces, Text
from lightning_lm.models.embeddings.defaults import OLD_WORD_RATE
from lightning_lm.models.embeddings.huffman import no_paths
from lightning_lm.models.embeddings.kernels import Rows, Scratch, train_words
from lightning_lm.models.embeddings.network import OUTPUTS, VECTORS, parts_name
from lightning_lm.models.embeddings.predictor import VectorPredictor
from lightning_lm.models.embeddings.sampling import Block
from lightning_lm.models.embeddings.settings import Word2VecSettings
from lightning_lm.models.embeddings.training import VectorModule
from lightning_lm.paramserver.table import Table
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.large_tables import as_tensor
from lightning_lm.tasks.words.kernels import in_threads
from lightning_lm.tasks.words.vocabulary import Vocabulary

log = logging.getLogger(__name__)
_OWN_SCORE = 4.5  # the mean product of an old word's centred vector and the output made from it
_OLD_TEXT_SHARE = 0.1


class Word2Vec(VectorModule):
    """Word vectors (Mikolov et al., 2013)."""

    family = "word2vec"
    Settings = Word2VecSettings
    task_name = "word vectors"
    settings: Word2VecSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        if self.settings.old_words > (words := len(self.vocabulary)):
            raise UserError(
                f"old_words is {self.settings.old_words:,}, and the vocabulary has only {words:,}."
            )
        self.update_settings(ngram_buckets=self.network.buckets)
        self.negatives = self.settings.negatives if self.settings.loss == "negative_sampling" else 0

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = super().arguments_from_data(data, arguments, start)
        if start is None or start.family != cls.family:
            return arguments
        before = Word2VecSettings.of(start.arguments)
        _check_same_ngrams(before, dict(before) | arguments)
        old_words = len(Vocabulary.from_bytes(before.vocabulary))
        arguments = {"old_words": old_words, "old_word_rate": OLD_WORD_RATE, **arguments}
        log.info(
            "%s old words learn at model.old_word_rate=%s. 0 freezes them, and 1 lets them move freely.",
            f"{old_words:,}",
            arguments["old_word_rate"],
        )
        return arguments

    def train_texts(
        self, block: Block, vectors: Rows, outputs: Rows, rates: tuple[float, float]
    ) -> list[Any]:
        paths = no_paths() if self.negatives else self.network.paths
        ngrams, window, cbow = self.network.ngrams, self.settings.window, self.settings.method == "cbow"
        most = self.negatives + 1 if self.negatives else int(np.diff(paths.starts).max())

        def train(text: Text) -> tuple[float, int]:
            scratch = Scratch.sized(2 * window, most, self.network.vectors.shape[1])
            return train_words(text, vectors, outputs, paths, ngrams, window, cbow, rates, scratch)

        return in_threads(train, block.texts)

    def _word_counts(self, pieces: Pieces) -> np.ndarray:
        """Mostly the new text's: negatives from the old one alone would pull all its words together.

        A few from the old text keep a new word away from the words that the new text lacks.
        """
        if not self.settings.old_words:
            return self.vocabulary.counts
        known = pieces.mapping >= 0
        new = np.bincount(pieces.mapping[known], pieces.corpus.counts[known], len(self.vocabulary))
        return new + self.vocabulary.counts * (_OLD_TEXT_SHARE * new.sum() / self.vocabulary.counts.sum())

    def _row_rates(self, ids: np.ndarray) -> np.ndarray | None:
        old_words, slow = self.settings.old_words, self.settings.old_word_rate
        if not old_words:
            return None
        is_new = (ids >= old_words) & (ids < len(self.vocabulary))
        rates = np.where(is_new, 1.0, slow)
        if self.network.buckets:  # N-grams count as old, and a new word's own row makes up for them.
            rates[is_new] += np.diff(self.network.ngrams.starts)[ids[is_new]] * max(0, 1 - slow)
        return rates

    def new_weights(self, start: Card) -> tuple[str, ...]:
        return ("network.outputs.",)

    def adapt_weights(self, model: StoredModel) -> dict[str, torch.Tensor]:
        """New words keep their random start. Outputs are not taken if they are of another loss or tree."""
        weights, before = dict(model.weights), Word2VecSettings.of(model.card.arguments)
        _check_same_ngrams(before, dict(self.settings))
        same_tree = self.negatives or before.vocabulary == self.settings.vocabulary
        if not same_tree or before.loss != self.settings.loss:
            weights.pop(OUTPUTS, None)
            weights.pop(parts_name(OUTPUTS), None)
        has_outputs = OUTPUTS in weights or parts_name(OUTPUTS) in weights
        guesses = not has_outputs and self.settings.old_words and self.negatives
        if guesses:
            _read_whole(weights, VECTORS, self.network.vectors.shape[1])
        self._add_new_words(weights, VECTORS, self.network.vectors, self.network.buckets)
        if guesses and VECTORS in weights and weights[VECTORS].shape == self.network.vectors.shape:
            weights[OUTPUTS] = self._guessed_outputs(weights[VECTORS])
        elif not has_outputs and self.network.outputs.is_large():
            weights[parts_name(OUTPUTS)] = as_tensor(Parts("", 0, []))
        self._add_new_words(weights, OUTPUTS, self.network.outputs, 0)
        return weights

    def _add_new_words(self, weights: dict[str, torch.Tensor], name: str, table: Table, buckets: int) -> None:
        if parts_name(name) in weights:
            parts = Parts.from_array(weights[parts_name(name)].numpy())
            if not buckets or parts.rows >= table.shape[0]:
                weights[parts_name(name)] = as_tensor(replace(parts, rows=max(parts.rows, table.shape[0])))
                return
            _read_whole(weights, name, table.shape[1])  # the n-grams' rows move down
        stored = weights.get(name, torch.zeros(0, table.shape[1]))
        if stored.shape[1] == table.shape[1] and buckets <= len(stored) < table.shape[0]:
            words = len(stored) - buckets
            new = torch.tensor(table.get(np.arange(words, len(self.vocabulary))))
            weights[name] = torch.cat([stored[:words].float(), new, stored[words:].float()])

    def _guessed_outputs(self, vectors: torch.Tensor) -> torch.Tensor:
        """Outputs of zero would teach a new word nothing. Trained ones resemble the centred vectors."""
        old_words = np.arange(self.settings.old_words)
        centred = self.network.word_vectors(old_words, vectors.float().numpy().__getitem__)
        centred -= centred.mean(0)
        centred *= _OWN_SCORE / max(np.square(centred).sum(1).mean(), _OWN_SCORE)
        return torch.from_numpy(centred)

    def stored(self) -> StoredModel:
        model = super().stored()
        if not self.settings.keep_outputs:
            model.weights.pop(OUTPUTS, None)
            model.tables.pop(OUTPUTS.removesuffix("values"), None)
        return model

    def sample_for_log(self) -> str:
        predictor, words = cast(VectorPredictor, self.predictor()), self.vocabulary.words
        shown = dict.fromkeys(words[len(words) // part] for part in (200, 100, 50, 25))
        return "\n".join(f"{word}: {', '.join(predictor.neighbours(word, top=6))}" for word in shown)


def _read_whole(weights: dict[str, torch.Tensor], name: str, width: int) -> None:
    """Put a large table's values in place of its index."""
    if (index := weights.pop(parts_name(name), None)) is not None:
        table = Table(Parts.from_array(index.numpy()).rows, width)
        table.load_state_dict({INDEX: index})
        weights[name] = table.state_dict()["values"]


def _check_same_ngrams(before: Word2VecSettings, arguments: Mapping[str, Any]) -> None:
    ngrams = Word2VecSettings(ngrams=arguments["ngrams"]).ngrams  # true stands for a pair
    for name, value in {"ngrams": ngrams, "ngram_buckets": arguments["ngram_buckets"]}.items():
        if (old := getattr(before, name) or None) != (value or None):
            raise UserError(
                f"The checkpoint has {name}={old or 'null'}, and its vectors depend on that. "
                f"Leave out model.{name}, or train without init_from."
            )
