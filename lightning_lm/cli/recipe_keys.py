"""A recipe's keys, fitted to the classes and the starting model that the user named."""

import inspect
from typing import TYPE_CHECKING, Any

from lightning_lm.core.settings import ARCHITECTURE
from lightning_lm.errors import UserError
from lightning_lm.signatures import keywords
from lightning_lm.store.families import FAMILIES, resolve_class

if TYPE_CHECKING:
    from lightning_lm.store.folder import StoredModel

_CLASSIFIER_DATA = "lightning_lm:TextClassificationData"


def fit_recipe_to_classes(config: dict[str, Any], typed: set[str]) -> None:
    """Where the user names a class, the recipe's keys that it does not take fall away. Typed ones stay."""
    from lightning_lm.core.module import BaseModule

    for group in ("model", "data", "schedule"):
        node = config[group] or {}
        kind = resolve_class(node.get("_target_"))
        if not callable(kind) or (group != "schedule" and f"{group}._target_" not in typed):
            continue
        accepted = keywords(kind)
        if accepted is None:
            accepted = set(node)
        for key in node.keys() - accepted - {"_target_", "interval"}:
            if f"{group}.{key}" not in typed:
                del node[key]
        batch_size = inspect.signature(kind).parameters.get("batch_size")
        if group == "data" and batch_size and isinstance(batch_size.default, int):
            node.setdefault("batch_size", batch_size.default)  # the global batch is worked out from it
    kind = resolve_class(config["model"].get("_target_"))
    unused = sorted(key for key in typed if key.split(".")[0] in ("optimizer", "schedule", "lr_scaling"))
    if unused and isinstance(kind, type) and not issubclass(kind, BaseModule):
        raise UserError(
            f"{kind.__name__} makes its own optimizer, so {unused[0]} would do nothing. Its constructor's "
            "arguments are model.NAME."
        )


def _choose_student(config: dict[str, Any], family: str, typed: set[str]) -> None:
    """Where the recipe's student cannot start from `init_from`, take the first classifier that can."""
    recipes = config["model"]["_target_"]
    classifiers = [row.module for row in FAMILIES.values() if row.data == _CLASSIFIER_DATA]
    for name in (recipes, *(module.replace(":", ".") for module in classifiers if isinstance(module, str))):
        kind = resolve_class(name)
        if family in (kind.family, *kind.starts_from):
            if name != recipes:
                own = {key: value for key, value in config["model"].items() if f"model.{key}" in typed}
                config["model"] = {"_target_": name, **own}
            return


def starting_model(config: dict[str, Any], typed: set[str]) -> "StoredModel | None":
    """Read `init_from`, and let its architecture stand wherever the user did not type another."""
    if config["init_from"] is None:
        return None
    from lightning_lm.core.module import BaseModule
    from lightning_lm.store.base_model import open_base

    start = open_base(config["init_from"])
    if config.get("distillation") and not typed & {"model", "model._target_"}:
        _choose_student(config, start.card.family, typed)
    if "labels" in start.card.arguments and not typed & {"recipe", "experiment", "model", "model._target_"}:
        raise UserError(
            f"{config['init_from']} is a classifier, and the default recipe trains a language model. Add "
            "recipe=few_shot to fit a new head on it; recipe=mlstm_finetune, xlnet_small or text_classifier "
            "to fine-tune it; or recipe=mlstm_lm if a language model is what you want."
        )
    kind = resolve_class(config["model"].get("_target_"))
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        return start
    for name in kind.Settings.marked(ARCHITECTURE):
        if name in start.card.arguments and not any(f"{key}.".startswith(f"model.{name}.") for key in typed):
            config["model"].pop(name, None)
    return start
