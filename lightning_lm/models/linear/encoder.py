"""Any stored model as a source of frozen features."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError
from lightning_lm.store.card import CARD, Card
from lightning_lm.store.families import family_of
from lightning_lm.tasks.classification.sequence_predictor import TransformerPredictor


def pack_card(card: Card) -> bytes:
    """A zip archive of the card, and of each argument that is a file, such as a tokenizer."""
    files = {name: value for name, value in card.arguments.items() if isinstance(value, bytes)}
    plain = {name: value for name, value in card.arguments.items() if name not in files}
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, value in {CARD: Card(card.family, plain).to_yaml().encode(), **files}.items():
            archive.writestr(zipfile.ZipInfo(name), value)  # without a date, so that runs repeat exactly
    return content.getvalue()


def unpack_card(content: bytes) -> Card:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            plain = [entry for entry in archive.infolist() if entry.compress_type == zipfile.ZIP_STORED]
            files = {entry.filename: archive.read(entry) for entry in plain}
        card = Card.from_yaml(files.pop(CARD), "encoder.zip")
    except (zipfile.BadZipFile, KeyError) as error:
        raise UserError("The model's encoder.zip does not hold a card.") from error
    card.arguments |= files
    return card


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

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Features [texts, F] by kind: the model's `embedding`, and for a transformer its `layers`."""
        if self._predictor is None:
            self._predictor = self._predictor_class(self.network, self.card)
        predictor = self._predictor
        if isinstance(predictor, TransformerPredictor):
            return predictor.embed_with_layers(texts)
        return {"embedding": torch.from_numpy(predictor.embed(texts)).float()}
