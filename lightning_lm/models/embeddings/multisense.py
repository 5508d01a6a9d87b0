"""The skip-gram mixture: several vectors for one word."""

import logging
from typing import Any, cast

import numpy as np
from lightning.pytorch import LightningDataModule

from lightning_lm.models.embeddings.blocks import Text, keep_shares
from lightning_lm.models.embeddings.kernels import Rows, Scratch, Senses, train_senses
from lightning_lm.models.embeddings.sampling import Block
from lightning_lm.models.embeddings.sense_predictor import SensePredictor
from lightning_lm.models.embeddings.settings import MultiSenseSettings
from lightning_lm.models.embeddings.training import VectorModule
from lightning_lm.store.card import Card
from lightning_lm.tasks.words.data import word_list
from lightning_lm.tasks.words.kernels import in_threads

log = logging.getLogger(__name__)
_PRIOR_MEMORY = 0.5  # a prior is the running mean of its posteriors over about this share of an epoch


class MultiSenseEmbedding(VectorModule):
    """Senses with priors, by online EM over a hierarchical softmax (Tian et al., 2014)."""

    family = "multisense"
    Settings = MultiSenseSettings
    task_name = "word senses"
    grows_vocabulary = False  # the node vectors belong to one Huffman tree
    settings: MultiSenseSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        if absent := [word for word in self.settings.sense_words or () if word not in self.vocabulary.index]:
            log.warning("%d sense words are not in the vocabulary: %s", len(absent), ", ".join(absent[:10]))
        keep = keep_shares(self.vocabulary.counts, self.settings.subsample)
        self._prior_rates = 1 / (50 + _PRIOR_MEMORY * self.vocabulary.counts * keep).astype(np.float32)

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = super().arguments_from_data(data, arguments, start)
        if arguments.get("sense_words") is None:
            return arguments
        words = word_list(arguments["sense_words"], cls.Settings.tokenizer_of(arguments))
        return {**arguments, "sense_words": words}

    def train_texts(
        self, block: Block, vectors: Rows, outputs: Rows, rates: tuple[float, float]
    ) -> list[Any]:
        network, by_window = self.network, self.settings.assignment == "window"
        window = self.settings.window
        sizes = int(network.senses.max()), 2 * window * int(np.diff(network.paths.starts).max())
        ids = np.flatnonzero(block.uses["vectors"])
        with network.priors.edit(ids, weight=1 / self.trainer.world_size) as (priors, _):
            senses = Senses(network.starts, priors.reshape(-1), self._prior_rates, by_window)

            def train(text: Text) -> tuple[float, int]:
                scratch = Scratch.sized(*sizes, network.vectors.shape[1])
                return train_senses(text, vectors, outputs, network.paths, window, senses, rates, scratch)

            return in_threads(train, block.texts)

    def sample_for_log(self) -> str:
        several = np.flatnonzero(self.network.senses == self.network.senses.max())
        word = self.vocabulary.words[several[len(several) // 5]]
        senses = cast(SensePredictor, self.predictor()).senses(word, top=6)
        return "\n".join(f"{word} {s.number} ({s.prior:.0%}): {', '.join(s.neighbours)}" for s in senses)
