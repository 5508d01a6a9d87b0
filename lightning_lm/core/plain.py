"""Storing and rebuilding a LightningModule that knows nothing of this package."""

import io
import logging
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_lm.core.instantiate import build, merged
from lightning_lm.core.module import BaseModule
from lightning_lm.core.trust import check_trusted
from lightning_lm.core.weights import set_weights
from lightning_lm.errors import UserError
from lightning_lm.store.card import PRIVATE, Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import refuse_subclass
from lightning_lm.store.runs import Run, card_of_node

log = logging.getLogger(__name__)
#: The card's argument that holds what the module's `on_save_checkpoint` adds.
HOOK_STATE = "_checkpoint_state_"


def with_hook_state(card: Card, module: LightningModule) -> Card:
    """Every process calls this, as it would the hook."""
    if not is_overridden("on_load_checkpoint", module) or isinstance(module, BaseModule):
        return card
    given = {"state_dict": module.state_dict(), "epoch": module.current_epoch}
    checkpoint = given | {"global_step": module.global_step}
    try:
        module.on_save_checkpoint(checkpoint)
    except KeyError as error:
        log.warning("on_save_checkpoint reads %s, so only checkpoints have what it adds.", error)
        return card
    if checkpoint.keys() <= {*given, "global_step"}:
        return card
    checkpoint.pop("state_dict", None)
    torch.save(checkpoint, content := io.BytesIO())
    return replace(card, arguments=card.arguments | {HOOK_STATE: content.getvalue()})


def load_state(module: LightningModule, model: StoredModel, trust_code: bool) -> None:
    """The weights, after the module's `on_load_checkpoint` where there is something for it."""
    checkpoint = dict(model.checkpoint)
    if content := model.card.arguments.get(HOOK_STATE):
        try:
            checkpoint = torch.load(io.BytesIO(content), "cpu", weights_only=not trust_code)
        except pickle.UnpicklingError as error:
            raise UserError(
                "The module's on_save_checkpoint stored objects. If you trust them, add trust_code=true."
            ) from error
    has_state, checkpoint["state_dict"] = bool(checkpoint), dict(model.weights)
    if has_state:
        module.on_load_checkpoint(checkpoint)
    set_weights(module, checkpoint["state_dict"], module.strict_loading)


def _private_keys(node: object, key: str = "model") -> Iterator[str]:
    if isinstance(node, dict):
        for name, value in node.items():
            yield from _private_keys(value, f"{key}.{name}")
    elif isinstance(node, list):
        for item in node:
            yield from _private_keys(item, key)
    elif isinstance(node, str) and node == PRIVATE:
        yield key


def untrained_module(
    model: StoredModel,
    where: object,
    model_class: type | str | None,
    arguments: Mapping[str, Any],
    trust_code: bool,
) -> LightningModule:
    """The card's arguments are config nodes, which `arguments` change key by key."""
    if model_class is None and trust_code:
        model_class = model.card.model_class
    if model_class is None:
        refuse_subclass(model.card, where)
    missing = {name: kind for name, kind in model.card.objects.items() if name not in arguments}
    refuse_subclass(replace(model.card, family="", model_class=None, objects=missing), where)
    typed = {**arguments, "_target_": model_class}
    stored = {name: value for name, value in model.card.arguments.items() if name != HOOK_STATE}
    if any(_private_keys(stored)) and (run := Run.around(str(where))):
        stored = merged(stored, card_of_node(run.config["model"]).arguments)
    node = merged(stored, dict(arguments)) | {"_target_": model_class}
    for key in _private_keys(node):
        raise UserError(f"{where} does not hold {key}, which was a path or a secret. Give it again.")
    if not trust_code:
        check_trusted(node, where, typed)
    module = build(node, "model")
    if not isinstance(module, LightningModule):
        raise UserError(f"model_class={model_class} is not a LightningModule. Write it as file.Class.")
    return module


def load_trained(module: LightningModule, model: StoredModel, where: object, trust_code: bool) -> None:
    try:
        load_state(module, model, trust_code)
    except RuntimeError as error:
        raise UserError(
            f"The weights of {where} do not fit {type(module).__name__}, as its constructor, setup and "
            f"configure_model build it. {' '.join(str(error).split())[:400]}"
        ) from error


def load_without_trainer(
    module: LightningModule, model: StoredModel, where: object, trust_code: bool
) -> None:
    """`setup` may read data or need a Trainer, so it runs only if the weights fit no other way."""
    module.configure_model()
    try:
        load_trained(module, model, where, trust_code)
    except UserError as error:
        if not (isinstance(error.__cause__, RuntimeError) and is_overridden("setup", module)):
            raise
        try:
            module.setup("predict")
        except (RuntimeError, AttributeError) as failure:
            raise UserError(
                f"{type(module).__name__} builds layers in a setup that fails with no Trainer ({failure}). "
                "Use evaluate or predict, or build them in the constructor."
            ) from failure
        module.configure_model()
        load_trained(module, model, where, trust_code)
