"""A topic model's counts."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from lightning_lm.models.lda.settings import TopicSettings
from lightning_lm.paramserver.sparse_rows import SparseRows, packed
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary


class TopicNetwork(nn.Module):
    """`counts` holds n_wk, `totals` n_k, and `alpha` each topic's prior weight in a document."""

    alpha: torch.Tensor

    def __init__(self, settings: TopicSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        topics = settings.num_topics
        self.vocabulary, self.beta = vocabulary, settings.beta
        self.counts = Table(len(vocabulary), topics, "int32", sparse=True)
        self.totals = Table(1, topics, "int64")
        self.register_buffer("alpha", torch.full((topics,), settings.alpha, dtype=torch.float32))

    @property
    def prior(self) -> np.ndarray:
        return self.alpha.float().cpu().numpy()

    def inverse_totals(self) -> np.ndarray:
        """1 / (n_k + Vβ)"""
        return 1 / (self.totals.get()[0] + len(self.vocabulary) * self.beta)

    def count_slices(self) -> Iterator[tuple[np.ndarray, SparseRows]]:
        """All words' non-zero counts, so many words at a time as fit in memory."""
        ids = np.arange(len(self.vocabulary))
        for piece in self.counts.slices(ids):
            yield ids[piece], packed(self.counts.get(ids[piece]), keep_dense=False)[0]
