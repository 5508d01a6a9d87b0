"""The skip-gram mixture: several vectors for one word."""

import logging
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from lightning_lm.errors import check_choice
from lightning_lm.models.embeddings.blocks import Text, keep_shares
from lightning_lm.models.embeddings.kernels import Rows, Scratch, Senses, train_senses
from lightning_lm.models.embeddings.network import SenseConfig, VectorNetwork
from lightning_lm.models.embeddings.sampling import Block
from lightning_lm.models.embeddings.sense_predictor import SensePredictor
from lightning_lm.models.embeddings.training import VectorModule
from lightning_lm.store.card import Card
from lightning_lm.tasks.words.corpus import WordTokenizer
from lightning_lm.tasks.words.data import word_list
from lightning_lm.tasks.words.kernels import in_threads

log = logging.getLogger(__name__)
_PRIOR_MEMORY = 0.5  # a prior is the running mean of its posteriors over about this share of an epoch


class MultiSenseEmbedding(VectorModule):
    """Senses with priors, by online EM over a hierarchical softmax (Tian et al., 2014).

    Other arguments: `window`, `subsample`, `tokenizer` and `lowercase`.

    Args:
        senses: How many the `top_words` commonest words and the `sense_words` have. The others have one.
        sense_words: A list of words; for `for_data` and the command line, also a text file.
        assignment: Whether one sense explains a whole "window", or each "pair" of centre and context word.
    """

    family = "multisense"
    architecture = ("embedding_size", "senses", "top_words", "sense_words", "tokenizer", "lowercase")
    task_name = "word senses"
    grows_vocabulary = False  # the node vectors belong to one Huffman tree

    def __init__(
        self,
        embedding_size: int = 100,
        *,
        senses: int = 3,
        top_words: int = 5000,
        sense_words: Sequence[str] | None = None,
        assignment: str = "window",
        **common: Any,
    ) -> None:
        super().__init__(**common)
        check_choice("assignment", assignment, ("window", "pair"))
        config = SenseConfig(embedding_size, senses=senses, top_words=top_words, sense_words=sense_words)
        self.record_arguments(**vars(config), assignment=assignment)
        if absent := [word for word in sense_words or () if word not in self.vocabulary.index]:
            log.warning("%d sense words are not in the vocabulary: %s", len(absent), ", ".join(absent[:10]))
        seed = torch.initial_seed() % 2**32
        self.use_network(VectorNetwork(config, self.vocabulary, seed=seed))
        keep = keep_shares(self.vocabulary.counts, self.hparams["subsample"])
        self._prior_rates = 1 / (50 + _PRIOR_MEMORY * self.vocabulary.counts * keep).astype(np.float32)

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        arguments = super().arguments_from_data(data, arguments, start)
        if arguments.get("sense_words") is None:
            return arguments
        return {**arguments, "sense_words": word_list(arguments["sense_words"], WordTokenizer.of(arguments))}

    def train_texts(
        self, block: Block, vectors: Rows, outputs: Rows, rates: tuple[float, float]
    ) -> list[Any]:
        network, by_window = self.network, self.hparams["assignment"] == "window"
        sizes = int(network.senses.max()), 2 * self.window * int(np.diff(network.paths.starts).max())
        ids = np.flatnonzero(block.uses["vectors"])
        with network.priors.edit(ids, weight=1 / self.trainer.world_size) as (priors, _):
            senses = Senses(network.starts, priors.reshape(-1), self._prior_rates, by_window)

            def train(text: Text) -> tuple[float, int]:
                scratch = Scratch.sized(*sizes, network.vectors.shape[1])
                return train_senses(
                    text, vectors, outputs, network.paths, self.window, senses, rates, scratch
                )

            return in_threads(train, block.texts)

    def sample(self) -> str:
        several = np.flatnonzero(self.network.senses == self.network.senses.max())
        word = self.vocabulary.words[several[len(several) // 5]]
        senses = cast(SensePredictor, self.predictor()).senses(word, top=6)
        return "\n".join(f"{word} {s.number} ({s.prior:.0%}): {', '.join(s.neighbours)}" for s in senses)
