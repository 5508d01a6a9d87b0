"""The model that training starts from, which the new model's card names as its base."""

import os
from dataclasses import replace

from lightning_lm.io import storage
from lightning_lm.io.storage import Location
from lightning_lm.store.adapters import public_name
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import open_model


def open_base(checkpoint: Location) -> StoredModel:
    """`open_model`, with the licence and the credit moved under `base`: they are not the new model's."""
    model = open_model(checkpoint)
    card = model.card
    base = {"license": card.license, "data_credit": card.data_credit, "base": card.base}
    name = public_name(model.source) if storage.exists(checkpoint) else os.fspath(checkpoint)
    base = {"name": name, **{k: v for k, v in base.items() if v}}
    model.card = replace(card, base=base, license=None, data_credit=None)
    return model
