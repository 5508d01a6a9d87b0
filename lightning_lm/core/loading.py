"""`lightning_lm.load`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lightning_lm.core.arguments import is_plain
from lightning_lm.core.instantiate import build
from lightning_lm.errors import UserError, needs_whole_package
from lightning_lm.io.storage import Location
from lightning_lm.signatures import check_keywords
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of, is_plain_family, resolve_class
from lightning_lm.store.graphs import Graph, open_export

if TYPE_CHECKING:
    import torch
    from lightning.pytorch import LightningModule

    from lightning_lm.core.module import BaseModule
    from lightning_lm.store.folder import StoredModel

TO_CHANGE_IT = "For another precision, class or argument, use the model that it was exported from."


@needs_whole_package()
def load(
    checkpoint: Location,
    *,
    device: "str | torch.device" = "cpu",
    dtype: "str | torch.dtype | None" = None,
    model_class: type | str | None = None,
    trust_code: bool = False,
    **arguments: Any,
) -> Any:
    """A trained model, as its family's `Predictor`: a path or URL, a zoo name, or `hf:OWNER/NAME`.

    Lightning is imported only for a `model_class` of your own, or for `arguments` that replace the card's.
    An ONNX export does not import torch either. It has `card`, `predict` and `export`.
    A plain LightningModule comes back as itself, in eval mode. `trust_code` lets the card name its classes.
    """
    if graph := open_export(checkpoint):
        if model_class or arguments or dtype not in (None, "float32") or str(device) != "cpu":
            raise UserError(f"{checkpoint} is an export, which runs as it is, on the CPU. {TO_CHANGE_IT}")
        return load_export(graph)
    from lightning_lm.store.loader import open_model

    model = open_model(checkpoint, trust_code)
    if not is_plain_family(model.card.family):
        return trained_predictor(model, checkpoint, model_class, arguments, trust_code).to(device, dtype)
    import torch

    module = trained_module(model, checkpoint, model_class, arguments, trust_code)
    return module.to(device=device, dtype=getattr(torch, dtype) if isinstance(dtype, str) else dtype)


def load_export(graph: Graph) -> Any:
    if is_plain_family(graph.card.family):
        raise UserError(f"{graph.where} is the forward of a module of your own. Run it with ONNX Runtime.")
    return family_of(graph.card.family).part("exported")(graph)


def trained_predictor(
    model: "StoredModel",
    where: object,
    model_class: type | str | None,
    arguments: Mapping[str, Any],
    trust_code: bool,
) -> Any:
    from lightning_lm.store.loader import refuse_subclass

    if model_class or arguments or (trust_code and model.card.model_class):
        return trained_module(model, where, model_class, arguments, trust_code).predictor()  # type: ignore[operator]
    refuse_subclass(model.card, where)
    return family_of(model.card.family).part("predictor").from_stored(model)


def trained_module(
    model: "StoredModel",
    where: object,
    model_class: type | str | None,
    arguments: Mapping[str, Any],
    trust_code: bool,
) -> "LightningModule":
    """For scoring and predicting: `arguments` reinterpret the weights, and none may start untrained."""
    from lightning_lm.core.plain import load_without_trainer, untrained_module

    if is_plain_family(model.card.family):
        plain_module = untrained_module(model, where, model_class, arguments, trust_code)
        load_without_trainer(plain_module, model, where, trust_code)
        return plain_module.eval()
    if model_class is None and trust_code:
        model_class = model.card.model_class
    arguments = build(dict(arguments), "model")
    kind = pretrained_class(model.card, model_class)
    check_keywords(kind, arguments, "model.")
    plain = {name: value for name, value in arguments.items() if is_plain(value)}
    card = replace(model.card, arguments=model.card.arguments | plain)
    module = kind.from_stored(replace(model, card=card), where, **arguments)
    if module.untrained:
        raise UserError(f"{where} has no {module.untrained[0]}. Train it first, with init_from={where}")
    return module


def pretrained_class(card: Card, chosen: type | str | None) -> "type[BaseModule]":
    """The module of the card's family, or the subclass that the user chose as `model_class`."""
    from lightning_lm.core.module import BaseModule

    if is_plain_family(card.family):
        raise UserError("The checkpoint holds a LightningModule of your own. Open it with lightning_lm.load.")
    kind = family_of(card.family).part("module") if chosen is None else resolve_class(chosen)
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        raise UserError(f"model_class={chosen} is not a lightning-lm module. Write it as file.Class.")
    return kind
