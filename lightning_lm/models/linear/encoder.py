"""Any stored model as a source of frozen features."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_lm.core.export.nodes import Nodes
from lightning_lm.core.prediction import Embeds
from lightning_lm.errors import UserError
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of
from lightning_lm.tasks.classification.runner import NO_FEATURES_GRAPH, TextRunner
from lightning_lm.tasks.classification.transformer_runner import TransformerRunner, embed_with_layers


class FrozenEncoder(nn.Module):
    """Another family's network. It stays in eval mode, and is read through that family's predictor."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        self.card = card
        self._predictor_class: Any = family_of(card.family).part("predictor")
        if not issubclass(self._predictor_class, Embeds):
            raise UserError(f"A model of the family {card.family} gives no features of texts.")
        self.network = self._predictor_class.build_network(card.arguments).eval().requires_grad_(False)
        self._predictor: Any = None

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._predictor = None  # it may keep copies of the old weights
        super()._load_from_state_dict(*arguments)

    @property
    def predictor(self) -> Any:
        if self._predictor is None:
            self._predictor = self._predictor_class(self.network, self.card)
        return self._predictor

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Features [texts, F] by kind: the model's `embedding`, and for a transformer its `layers`."""
        if isinstance(self.predictor.runner, TransformerRunner):
            return embed_with_layers(self.predictor, texts)
        return {"embedding": torch.from_numpy(self.predictor.embed(texts)).float()}

    def features_graph(self, nodes: Nodes) -> dict[str, str]:
        """`forward`, added to an ONNX graph."""
        if not isinstance(runner := self.predictor.runner, TextRunner):
            raise UserError(NO_FEATURES_GRAPH)
        return runner.features_graph(nodes)
