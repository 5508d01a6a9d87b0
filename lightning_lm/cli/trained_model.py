"""What the verbs that use a trained model share."""

from collections.abc import Callable
from typing import Any

from lightning_lm.core.loading import TO_CHANGE_IT, load, load_export
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, unknown
from lightning_lm.run.instantiate import build
from lightning_lm.signatures import keywords
from lightning_lm.store.graphs import open_export

_OWN_KEYS = {"checkpoint", "model_class", "model", "hardware", "overwrite"}


def require(config: dict[str, Any], *keys: str) -> None:
    for key in keys:
        if config[key] is None:
            raise UserError(f"{key}= is missing. See --help.")


def load_predictor(config: dict[str, Any]) -> Predictor:
    require(config, "checkpoint")
    if graph := open_export(config["checkpoint"], config["hardware"]["threads"]):
        if config["model"] or config["model_class"] or config["hardware"]["precision"] != "fp32":
            raise UserError(f"{config['checkpoint']} is an export, which runs as it is. {TO_CHANGE_IT}")
        return load_export(graph)
    from lightning_lm.run.hardware import inference_device
    from lightning_lm.run.settings import Hardware

    device, dtype = inference_device(Hardware(**config["hardware"]))
    arguments = build(config["model"], "model")
    return load(
        config["checkpoint"], device=device, dtype=dtype, model_class=config["model_class"], **arguments
    )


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
