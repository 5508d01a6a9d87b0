"""A topic model's counts."""

import numpy as np
import torch
from torch import nn

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.paramserver.table import Table
from lightning_lm.tasks.words.vocabulary import Vocabulary

MAX_TOPICS = 20_000_000


class TopicNetwork(nn.Module):
    """`counts` holds n_wk, `totals` n_k, and `alpha` each topic's prior weight in a document."""

    alpha: torch.Tensor

    def __init__(self, vocabulary: Vocabulary, topics: int, alpha: float, beta: float) -> None:
        super().__init__()
        check_at_least(1, num_topics=topics)
        if topics > MAX_TOPICS:
            raise UserError(f"num_topics is {topics:,}, which is over the limit of {MAX_TOPICS:,}.")
        for name, prior in {"alpha": alpha, "beta": beta}.items():
            if not (type(prior) in (int, float) and 1e-12 <= prior < np.inf):
                raise UserError(f"{name} must be a number above 0, not {prior!r}.")
        self.vocabulary, self.beta = vocabulary, float(beta)
        self.counts = Table(len(vocabulary), topics, "int32", sparse=True)
        self.totals = Table(1, topics, "int64")
        self.register_buffer("alpha", torch.full((topics,), float(alpha), dtype=torch.float32))

    @property
    def prior(self) -> np.ndarray:
        return self.alpha.float().cpu().numpy()
