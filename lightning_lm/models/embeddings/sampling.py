"""Drawing a block's words and negatives, and counting how often it trains each row."""

from typing import NamedTuple

import numpy as np
import torch

from lightning_lm.models.embeddings.blocks import Pieces, Text, count_uses, keep_shares, select_text
from lightning_lm.models.embeddings.network import VectorNetwork
from lightning_lm.tasks.words.kernels import alias_table, in_threads, seed_from


class Block(NamedTuple):
    seed: int
    texts: list[Text]
    uses: dict[str, np.ndarray]  # for "vectors" and "outputs", how often each row is trained


class BlockSampler:
    """Subsampling and negatives follow `counts`, which has one for each word of the vocabulary."""

    def __init__(
        self, network: VectorNetwork, counts: np.ndarray, subsample: float, window: int, negatives: int
    ) -> None:
        self.network, self.window, self.negatives = network, window, negatives
        self.keep, self.noise = keep_shares(counts, subsample), alias_table(counts**0.75)

    def sample(self, pieces: Pieces) -> Block:
        keep = np.where(pieces.mapping >= 0, self.keep[pieces.mapping], np.float32(0))
        threads = torch.get_num_threads()

        def prepare(thread: int) -> tuple[Text, np.ndarray]:
            spans, seed = pieces.spans[thread::threads].copy(), seed_from(pieces.seed, thread)
            text = select_text(pieces, spans, keep, self.window, self.negatives, self.noise, seed)
            count_uses(text, *(uses := np.zeros((2, len(self.keep)), np.int32)))
            return text, uses

        texts, uses = zip(*in_threads(prepare, range(threads)), strict=True)
        return Block(pieces.seed, list(texts), self._row_uses(*np.sum(uses, 0)))

    def _row_uses(self, words: np.ndarray, negatives: np.ndarray) -> dict[str, np.ndarray]:
        network = self.network
        vectors, outputs = np.repeat(words, network.senses), words + negatives
        if network.buckets:
            starts, rows = network.ngrams
            vectors = np.bincount(rows, np.repeat(words, np.diff(starts)), network.vectors.shape[0])
            vectors[: len(words)] = words
        if not self.negatives:
            paths = network.paths
            outputs = np.bincount(paths.nodes, np.repeat(words, np.diff(paths.starts)), len(words))
        return {"vectors": vectors, "outputs": outputs}
