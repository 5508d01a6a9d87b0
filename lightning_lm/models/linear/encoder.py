"""Any stored model as a source of frozen features."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of
from lightning_lm.tasks.classification.sequence_predictor import TransformerPredictor


class FrozenEncoder(nn.Module):
    """Another family's network. It stays in eval mode, and is read through that family's predictor."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self._predictor_class: type[Predictor] = family_of(card.family).part("predictor")
        if self._predictor_class.embed is Predictor.embed:
            raise UserError(f"A model of the family {card.family} gives no features of texts.")
        self.network = self._predictor_class.build_network(card.arguments).eval().requires_grad_(False)
        self._predictor: Predictor | None = None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._predictor = None  # it may keep copies of the old weights
        super()._load_from_state_dict(*arguments)

    @property
    def predictor(self) -> Predictor:
        if self._predictor is None:
            self._predictor = self._predictor_class(self.network, self.card)
        return self._predictor

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Features [texts, F] by kind: the model's `embedding`, and for a transformer its `layers`."""
        predictor = self.predictor
        if isinstance(predictor, TransformerPredictor):
            return predictor.embed_with_layers(texts)
        return {"embedding": torch.from_numpy(predictor.embed(texts)).float()}
