"""`lightning_lm.load`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lightning_lm.core.arguments import is_plain
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.signatures import check_keywords
from lightning_lm.store.card import Card
from lightning_lm.store.families import FAMILIES, PLAIN_FAMILY, family_of, resolve_class
from lightning_lm.store.graphs import Graph, open_export

if TYPE_CHECKING:
    import torch

    from lightning_lm.core.module import BaseModule
    from lightning_lm.store.folder import StoredModel

TO_CHANGE_IT = "For another precision, class or argument, use the model that it was exported from."


def load(
    checkpoint: Location,
    *,
    device: "str | torch.device" = "cpu",
    dtype: "str | torch.dtype | None" = None,
    model_class: type | str | None = None,
    **arguments: Any,
) -> Any:
    """A trained model, as its family's `Predictor`: a path or URL, a zoo name, or `hf:OWNER/NAME`.

    Lightning is imported only for a `model_class` of your own, or for `arguments` that replace the card's.
    An ONNX export does not import torch either. It has `card`, `predict` and `export`.
    """
    if graph := open_export(checkpoint):
        if model_class or arguments or dtype not in (None, "float32") or str(device) != "cpu":
            raise UserError(f"{checkpoint} is an export, which runs as it is, on the CPU. {TO_CHANGE_IT}")
        return load_export(graph)
    from lightning_lm.store.loader import open_model, refuse_subclass

    model = open_model(checkpoint)
    if model_class is None and not arguments:
        refuse_subclass(model.card, checkpoint)
        predictor = family_of(model.card.family).part("predictor").from_stored(model)
    else:
        predictor = trained_module(model, checkpoint, model_class, arguments).predictor()
    return predictor.to(device, dtype)


def load_export(graph: Graph) -> Any:
    return family_of(graph.card.family).part("exported")(graph)


def trained_module(
    model: "StoredModel", where: object, model_class: type | str | None, arguments: Mapping[str, Any]
) -> "BaseModule":
    """For scoring and predicting: `arguments` reinterpret the weights, and none may start untrained."""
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
    from lightning_lm.store.loader import refuse_subclass

    if card.family == PLAIN_FAMILY and card.family not in FAMILIES:
        refuse_subclass(card, "The checkpoint")
    kind = family_of(card.family).part("module") if chosen is None else resolve_class(chosen)
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        raise UserError(f"model_class={chosen} is not a lightning-lm module. Write it as file.Class.")
    return kind
