"""Objects from config nodes. Values stay plain data: Hydra's `instantiate` would interpolate them again."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.signatures import check_keywords
from lightning_lm.store.families import resolve_class


def target_and_arguments(node: dict[str, Any], key: str) -> tuple[Any, dict[str, Any]]:
    if not isinstance(node, dict) or not node.get("_target_"):
        raise UserError(f"{key} names no class. Set {key}._target_, or choose a recipe.")
    target = resolve_class(node["_target_"])
    own = ("_target_", "_partial_")
    arguments = {name: build(value, f"{key}.{name}") for name, value in node.items() if name not in own}
    check_keywords(target, arguments, f"{key}.")
    return target, arguments


def build(node: Any, key: str) -> Any:
    """The node, with each mapping that has a `_target_` replaced by that object."""
    if isinstance(node, list):
        return [build(item, key) for item in node]
    if not isinstance(node, dict) or (key.startswith("data.") and "_target_" not in node):
        return node  # under `data`, a dict may be a table in memory
    if "_target_" not in node:
        return {name: build(value, f"{key}.{name}") for name, value in node.items()}
    target, arguments = target_and_arguments(node, key)
    if node.get("_partial_"):
        return partial(target, **arguments)
    return construct(target, arguments, key)


def construct(target: Callable[..., Any], arguments: dict[str, Any], key: str) -> Any:
    if inspect.isclass(target) and inspect.isfunction(target.__init__):
        try:
            inspect.signature(target).bind(**arguments)
        except TypeError as error:
            raise UserError(f"{target.__name__} is {error}. Set it under {key}.") from error
    try:
        return target(**arguments)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{key} needs a package that is not installed. {' '.join(str(error).split())}"
        ) from error
