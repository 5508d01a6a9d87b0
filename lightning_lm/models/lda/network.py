"""A topic model's counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.paramserver.sparse_rows import SparseRows, packed
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary

MAX_TOPICS = 20_000_000


@dataclass(frozen=True)
class TopicConfig:
    num_topics: int
    alpha: float
    beta: float

    def __post_init__(self) -> None:
        check_at_least(1, num_topics=self.num_topics)
        if self.num_topics > MAX_TOPICS:
            raise UserError(f"num_topics may be at most {MAX_TOPICS:,}, not {self.num_topics:,}.")
        for name, prior in {"alpha": self.alpha, "beta": self.beta}.items():
            if not (type(prior) in (int, float) and 1e-12 <= prior < np.inf):
                raise UserError(f"{name} must be a number above 0, not {prior!r}.")


class TopicNetwork(nn.Module):
    """`counts` holds n_wk, `totals` n_k, and `alpha` each topic's prior weight in a document."""

    alpha: torch.Tensor

    def __init__(self, config: TopicConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        topics = config.num_topics
        self.vocabulary, self.beta = vocabulary, float(config.beta)
        self.counts = Table(len(vocabulary), topics, "int32", sparse=True)
        self.totals = Table(1, topics, "int64")
        self.register_buffer("alpha", torch.full((topics,), float(config.alpha), dtype=torch.float32))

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
