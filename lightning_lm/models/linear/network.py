"""A linear model on TF-IDF features, on an encoder's frozen features, or on both."""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor, nn

from lightning_lm.models.linear.encoder import FrozenEncoder
from lightning_lm.models.linear.form import FORM, form_features
from lightning_lm.models.linear.packing import unpack_card
from lightning_lm.models.linear.settings import FewShotSettings, TfidfSettings
from lightning_lm.tasks.classification.tfidf import Tfidf


def _zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape), requires_grad=False)


class DenseWeights(nn.Module):
    """Weights for one kind of dense features, which are standardized and then scaled to unit length."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.mean, self.scale, self.weight = _zeros(width), _zeros(width), _zeros(outputs, width)

    def fit_scaling(self, features: Tensor, standardize: bool = True) -> None:
        """Without `standardize` the features are only centred, which suits flags that are seldom set."""
        self.mean.copy_(features.mean(0))
        self.scale.fill_(1)
        if standardize:
            spread = features.std(0, correction=0)
            self.scale.div_(spread + 0.01 * spread.mean() + 1e-6)  # a feature may be constant

    def scaled(self, features: Tensor) -> Tensor:
        return F.normalize((features.to(self.mean) - self.mean) * self.scale, dim=1)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.scaled(features), self.weight)


class LinearHead(nn.Module):
    """All the weights that belong to the labels."""

    def __init__(self, outputs: int, terms: int, widths: Mapping[str, int]) -> None:
        super().__init__()
        self.dense = nn.ModuleDict({kind: DenseWeights(width, outputs) for kind, width in widths.items()})
        self.terms, self.bias = _zeros(terms, outputs), _zeros(outputs)

    def term_logits(self, rows: sparse.csr_matrix) -> Tensor:
        columns, starts = (
            torch.from_numpy(ids).to(self.bias.device) for ids in (rows.indices, rows.indptr[:-1])
        )
        values = torch.from_numpy(rows.data).to(self.terms)
        return F.embedding_bag(columns, self.terms, starts, mode="sum", per_sample_weights=values)


class LinearNetwork(nn.Module):
    """Maps `texts` to logits. `widths` names the kinds of dense features that it uses."""

    def __init__(
        self, outputs: int, tfidf: Tfidf | None, encoder: FrozenEncoder | None, widths: Mapping[str, int]
    ) -> None:
        super().__init__()
        self.tfidf, self.encoder = tfidf, encoder
        self.head = LinearHead(outputs, len(tfidf or ()), widths)

    @classmethod
    def of(cls, settings: TfidfSettings) -> Self:
        outputs = len(settings.classes.names)
        tfidf = None if settings.terms is None else Tfidf.from_bytes(settings.terms)
        if not isinstance(settings, FewShotSettings):
            return cls(outputs, tfidf, None, {})
        return cls(outputs, tfidf, FrozenEncoder(unpack_card(settings.encoder)), settings.widths or {})

    def forward(self, batch: Mapping[str, Sequence[str]]) -> Tensor:
        texts = batch["texts"]
        logits = self.head.bias.expand(len(texts), -1)
        if self.encoder is not None:
            features = {**self.encoder(texts), FORM: torch.from_numpy(form_features(texts))}
            logits = logits + sum(weights(features[kind]) for kind, weights in self.head.dense.items())
        if self.tfidf is not None:
            logits = logits + self.head.term_logits(self.tfidf.transform(texts))
        return logits
