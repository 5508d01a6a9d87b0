"""What earlier releases stored, as today's code reads it. Nothing else knows what a missing key means."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lightning_lm.store.card import Card

#: For each family, what a card means by lacking a key, where that is not today's default. When a default
#: changes, the old one goes here.
MISSING: dict[str, dict[str, Any]] = {
    "mlstm_classifier": {"state": "c", "decoder": True},
    "tfidf": {"tune_thresholds": False},
    "few_shot": {"tune_thresholds": False},
}
_CLASSIFIER = ("tune_thresholds", "calibrate")
_TRANSFORMER = (*_CLASSIFIER, "pairs", "activation_checkpointing")
#: Switches that 0.1.0 stored as they were given, and read by their truth: to it, "false" was true.
SWITCHES: dict[str, tuple[str, ...]] = {
    "mlstm_lm": ("weight_norm",),
    "mlstm_classifier": (*_CLASSIFIER, "weight_norm", "all_layers", "decoder", "skip_last_byte", "neutral"),
    "xlnet": (*_TRANSFORMER, "lowercase"),
    "text_classifier": _TRANSFORMER,
    "tfidf": _CLASSIFIER,
    "few_shot": _CLASSIFIER,
    "scene_text": ("charset_repeats",),
    "lda": ("lowercase", "learn_alpha", "strip_markup", "phrases"),
    "word2vec": ("lowercase", "keep_outputs"),
    "multisense": ("lowercase",),
}
_SPLITTING = ("TextClassificationData", "TeacherData")


def upgrade_card(card: Card) -> Card:
    """For the card of stored weights, never for one that only points to another program's."""
    arguments = accepted_today(card.family, card.arguments)
    return replace(card, arguments=MISSING.get(card.family, {}) | arguments)


def complete_plain_card(card: Card, of_run: Card) -> Card:
    """A file of Lightning's own names no class, and 0.1.0 recorded no arguments. Their run has both."""
    if card.model_class and (card.arguments or card.objects):
        return card
    named = card.model_class or of_run.model_class
    return replace(card, model_class=named, arguments=of_run.arguments, objects=of_run.objects)


def accepted_today(family: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Values that an earlier release did not check, as the valid ones that do what it did with them."""
    arguments = dict(arguments)
    for name in arguments.keys() & SWITCHES.get(family, ()):
        if (name, arguments[name]) not in (("pairs", None), ("decoder", None), ("tune_thresholds", "auto")):
            arguments[name] = bool(arguments[name])
    if family in ("mlstm_lm", "mlstm_classifier"):
        arguments |= _sentiment_unit(arguments)
    return arguments


def _sentiment_unit(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A unit that the model does not have is none, and only the sign of a polarity has a meaning."""
    mended: dict[str, Any] = {}
    unit, units = arguments.get("unit"), arguments.get("hidden_size")
    if unit is not None and (type(unit) is not int or unit < 0 or (type(units) is int and unit >= units)):
        mended["unit"] = None
    if "polarity" in arguments:
        polarity = arguments["polarity"]
        mended["polarity"] = -1 if isinstance(polarity, int | float) and polarity < 0 else 1
    return mended


def upgrade_run_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's `config.yaml`, with every key that a run has today."""
    missing: dict[str, Any] = {"check_data": True, "max_restarts": 0, "data_digests": {}, "data_versions": {}}
    missing |= dict.fromkeys(("monitor", "monitor_mode", "min_steps", "slurm_job", "run_id"))
    missing |= {"compile": False, "ema": {"decay": None}}
    missing["seeded_setup"] = (config.get("derived") or {}).get("processes") != 1  # DDP seeds again
    upgraded = missing | dict(config)
    if isinstance(config.get("hardware"), dict):
        upgraded["hardware"] = {"tf32": None, "workers": 0} | config["hardware"]
    is_released = "data_versions" not in config  # 0.1.0 let a text's copies fall on both sides of a split
    if is_released and str((config.get("data") or {}).get("_target_")).endswith(_SPLITTING):
        upgraded["data"] = {"group_copies": False} | config["data"]
    return upgraded


def upgrade_data_arguments(node: Mapping[str, Any]) -> dict[str, Any]:
    """The `data` of a run whose class is a `BaseData`. Only the class, once imported, can tell that."""
    node = dict(node)
    workers = node.pop("workers", 0)
    return node | {"num_workers": workers} if node.get("num_workers") is None and workers else node
