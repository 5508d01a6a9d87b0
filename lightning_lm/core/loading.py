"""`lightning_lm.load`."""

from typing import TYPE_CHECKING, Any

import torch

from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.store.card import Card
from lightning_lm.store.families import FAMILIES, PLAIN_FAMILY, family_of, resolve_class
from lightning_lm.store.loader import open_model, refuse_subclass

if TYPE_CHECKING:
    from lightning_lm.core.module import BaseModule


def load(
    checkpoint: Location,
    *,
    device: str | torch.device = "cpu",
    dtype: str | torch.dtype | None = None,
    model_class: type | str | None = None,
    **arguments: Any,
) -> Predictor:
    """A trained model, ready to use: a path or URL, a zoo name, or `hf:OWNER/NAME`.

    Lightning is imported only for a `model_class` of your own, or for `arguments` that replace the card's.
    """
    model = open_model(checkpoint)
    if model_class is None and not arguments:
        refuse_subclass(model.card, checkpoint)
        predictor = family_of(model.card.family).part("predictor").from_stored(model)
    else:
        predictor = (
            pretrained_class(model.card, model_class).trained(model, checkpoint, **arguments).predictor()
        )
    return predictor.to(device, dtype)


def pretrained_class(card: Card, chosen: type | str | None) -> "type[BaseModule]":
    """The module of the card's family, or the subclass that the user chose as `model_class`."""
    from lightning_lm.core.module import BaseModule

    if card.family == PLAIN_FAMILY and card.family not in FAMILIES:
        refuse_subclass(card, "The checkpoint")
    kind = family_of(card.family).part("module") if chosen is None else resolve_class(chosen)
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        raise UserError(f"model_class={chosen} is not a lightning-lm module. Write it as file.Class.")
    return kind
