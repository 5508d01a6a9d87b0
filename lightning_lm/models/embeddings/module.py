"""word2vec."""

from typing import Any, cast

import numpy as np
import torch

from lightning_lm.errors import check_at_least, check_choice
from lightning_lm.models.embeddings.blocks import Text
from lightning_lm.models.embeddings.huffman import no_paths
from lightning_lm.models.embeddings.kernels import Rows, Scratch, train_words
from lightning_lm.models.embeddings.network import OUTPUTS, VECTORS, VectorConfig, VectorNetwork
from lightning_lm.models.embeddings.predictor import VectorPredictor
from lightning_lm.models.embeddings.training import Block, VectorModule
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.words.kernels import in_threads


class Word2Vec(VectorModule):
    """Word vectors (Mikolov et al., 2013).

    Other arguments: `window`, `subsample`, `tokenizer` and `lowercase`.

    Args:
        method: "skipgram" or "cbow".
        loss: "negative_sampling" or "hierarchical_softmax".
        negatives: Negative samples for each centre, which its whole window shares.
        keep_outputs: Whether model folders hold the output vectors too. Only further training uses them.
    """

    family = "word2vec"
    architecture = ("embedding_size", "tokenizer", "lowercase")
    task_name = "word vectors"

    def __init__(
        self,
        embedding_size: int = 100,
        *,
        method: str = "skipgram",
        loss: str = "negative_sampling",
        negatives: int = 5,
        keep_outputs: bool = True,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        check_choice("method", method, ("skipgram", "cbow"))
        check_choice("loss", loss, ("negative_sampling", "hierarchical_softmax"))
        check_at_least(1, negatives=negatives)
        config = VectorConfig(embedding_size)
        self.record_arguments(
            **vars(config),
            method=method,
            loss=loss,
            negatives=negatives,
            keep_outputs=keep_outputs,
        )
        self.cbow = method == "cbow"
        self.negatives = negatives if loss == "negative_sampling" else 0
        self.use_network(VectorNetwork(config, self.vocabulary, seed=torch.initial_seed() % 2**32))

    def train_texts(
        self, block: Block, vectors: Rows, outputs: Rows, rates: tuple[float, float]
    ) -> list[Any]:
        paths = no_paths() if self.negatives else self.network.paths
        most = self.negatives + 1 if self.negatives else int(np.diff(paths.starts).max())

        def train(text: Text) -> tuple[float, int]:
            scratch = Scratch.sized(2 * self.window, most, self.network.vectors.shape[1])
            return train_words(text, vectors, outputs, paths, self.window, self.cbow, rates, scratch)

        return in_threads(train, block.texts)

    def adapt_weights(self, model: StoredModel) -> dict[str, torch.Tensor]:
        """New words keep their random start. Outputs start at zero if absent, or of another loss or tree."""
        weights, before = dict(model.weights), model.card.arguments
        same_tree = self.negatives or before["vocabulary"] == self.hparams["vocabulary"]
        if not same_tree or before.get("loss", "negative_sampling") != self.hparams["loss"]:
            weights.pop(OUTPUTS, None)
        for name, table in ((VECTORS, self.network.vectors), (OUTPUTS, self.network.outputs)):
            stored = weights.get(name, torch.zeros(0, table.shape[1]))
            if stored.shape[1] == table.shape[1] and len(stored) < table.shape[0]:
                weights[name] = torch.cat([stored.float(), torch.tensor(table.get()[len(stored) :])])
        return weights

    def stored(self) -> StoredModel:
        model = super().stored()
        if not self.hparams["keep_outputs"]:
            del model.weights[OUTPUTS]
        return model

    def sample(self) -> str:
        predictor, words = cast(VectorPredictor, self.predictor()), self.vocabulary.words
        shown = dict.fromkeys(words[len(words) // part] for part in (200, 100, 50, 25))
        return "\n".join(f"{word}: {', '.join(predictor.neighbours(word, top=6))}" for word in shown)
