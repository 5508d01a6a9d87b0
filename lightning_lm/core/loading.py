"""`lightning_lm.load`."""

from typing import Any

import torch

from lightning_lm.io.storage import Location
from lightning_lm.store.families import family_of
from lightning_lm.store.loader import open_model, refuse_subclass


def load(
    checkpoint: Location,
    *,
    device: str | torch.device = "cpu",
    dtype: str | torch.dtype | None = None,
    model_class: type | str | None = None,
    **arguments: Any,
) -> Any:
    """A trained model, ready to use: a path or URL, a zoo name, or `hf:OWNER/NAME`.

    Lightning is imported only for a `model_class` of your own, or for `arguments` that replace the card's.
    """
    model = open_model(checkpoint)
    family = family_of(model.card.family)
    if model_class is None and not arguments:
        refuse_subclass(model.card, checkpoint)
        return family.part("predictor").from_stored(model).to(device, dtype)
    return (
        family.module_class(model_class).trained(model, checkpoint, **arguments).predictor().to(device, dtype)
    )
