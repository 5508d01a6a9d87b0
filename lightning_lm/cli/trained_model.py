"""What the verbs that use a trained model share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lightning_lm.core.loading import TO_CHANGE_IT, load_export, trained_predictor
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, unknown
from lightning_lm.signatures import keywords
from lightning_lm.store.families import is_plain_family
from lightning_lm.store.graphs import Graph, open_export

if TYPE_CHECKING:
    from lightning_lm.store.folder import StoredModel

_OWN_KEYS = {"checkpoint", "model_class", "trust_code", "model", "hardware", "overwrite"}


def require(config: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if config[key] is None:
            raise UserError(f"{key}= is missing. See --help.")


def open_checkpoint(config: dict[str, Any]) -> "Graph | StoredModel":
    require(config, "checkpoint")
    if graph := open_export(config["checkpoint"], config["hardware"]["threads"]):
        return graph
    from lightning_lm.store.loader import open_model

    return open_model(config["checkpoint"], config.get("trust_code", False))


def runs_own_steps(config: dict[str, Any], model: "Graph | StoredModel") -> bool:
    """Whether a module's steps run on a data module, in place of a predictor on rows."""
    if isinstance(model, Graph):
        return False
    return is_plain_family(model.card.family) or "_target_" in config.get("data", {})


def load_predictor(config: dict[str, Any], model: "Graph | StoredModel | None" = None) -> Predictor:
    """`model` is the checkpoint, if it is open already."""
    model, where = model or open_checkpoint(config), config["checkpoint"]
    if isinstance(model, Graph):
        if (
            config["model"]
            or config["model_class"]
            or config["hardware"]["precision"] not in ("auto", "fp32")
        ):
            raise UserError(f"{where} is an export, which runs as it is. {TO_CHANGE_IT}")
        return load_export(model)
    if is_plain_family(model.card.family):
        raise UserError(f"{where} holds a LightningModule of your own. It can: evaluate, predict, export.")
    from lightning_lm.run.hardware import inference_device
    from lightning_lm.run.settings import Hardware

    device, dtype = inference_device(Hardware(**config["hardware"]))
    trusted = config.get("trust_code", False)
    return trained_predictor(model, where, config["model_class"], config["model"], trusted).to(device, dtype)


def options_for(method: Callable[..., Any], config: dict[str, Any], *used: str) -> dict[str, Any]:
    """The keys that the verb has not `used` itself, checked against the method that gets them."""
    options = {
        key: value for key, value in config.items() if key not in {*_OWN_KEYS, *used} and value is not None
    }
    accepted = keywords(method)
    for key in options:
        if accepted is not None and key not in accepted:
            raise unknown("key for this model", key, {*accepted, *_OWN_KEYS, *used} - {"texts"})
    return options
