"""Rebuilding a LightningModule that knows nothing of this package from its card and weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lightning.pytorch import LightningModule

from lightning_lm.core.instantiate import build, merged
from lightning_lm.core.trust import check_trusted
from lightning_lm.core.weights import set_weights
from lightning_lm.errors import UserError
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import refuse_subclass


def plain_module(
    model: StoredModel,
    where: object,
    model_class: type | str | None,
    arguments: Mapping[str, Any],
    trust_code: bool,
) -> LightningModule:
    """In eval mode. The card's arguments are config nodes, which `arguments` change key by key."""
    if model_class is None:
        refuse_subclass(model.card, where)
    missing = {name: kind for name, kind in model.card.objects.items() if name not in arguments}
    refuse_subclass(replace(model.card, family="", model_class=None, objects=missing), where)
    typed = {**arguments, "_target_": model_class}
    node = merged(model.card.arguments, dict(arguments)) | {"_target_": model_class}
    if not trust_code:
        check_trusted(node, where, typed)
    module = build(node, "model")
    if not isinstance(module, LightningModule):
        raise UserError(f"model_class={model_class} is not a LightningModule. Write it as file.Class.")
    module.configure_model()
    try:
        set_weights(module, model.weights, module.strict_loading)
    except RuntimeError as error:
        raise UserError(
            f"The weights of {where} do not fit {type(module).__name__}, as its constructor and "
            f"configure_model build it. {' '.join(str(error).split())[:400]}"
        ) from error
    return module.eval()
