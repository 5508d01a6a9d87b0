"""Objects from config nodes. Values stay plain data: Hydra's `instantiate` would interpolate them again."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from lightning_lm.core.arguments import import_name
from lightning_lm.errors import UserError
from lightning_lm.signatures import check_keywords
from lightning_lm.store.families import resolve_class

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")


def targets(node: Any) -> Iterator[str]:
    """The names of all that a node would build."""
    if isinstance(node, dict) and (target := node.get("_target_")):
        yield import_name(target) if callable(target) else str(target)
    if isinstance(node, dict):
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from targets(child)


def merged(stored: Any, typed: Any) -> Any:
    """A stored node, changed key by key. Where another class is typed, none of its arguments stay."""
    if not (isinstance(stored, dict) and isinstance(typed, dict)):
        return typed
    if "_target_" in typed and typed["_target_"] != stored.get("_target_"):
        return typed
    return stored | {name: merged(stored.get(name), value) for name, value in typed.items()}


def target_and_arguments(node: dict[str, Any], key: str) -> tuple[Any, dict[str, Any]]:
    if not isinstance(node, dict) or not node.get("_target_"):
        raise UserError(f"{key} names no class. Set {key}._target_, or choose a recipe.")
    target = resolve_class(node["_target_"])
    arguments = {name: value for name, value in node.items() if name not in _HYDRA_KEYS}
    if node.get("_recursive_", True):
        arguments = {name: build(value, f"{key}.{name}") for name, value in arguments.items()}
    check_keywords(target, arguments, f"{key}.")
    if "_args_" in node:
        target = partial(target, *build(node["_args_"], key))
    return target, arguments


def build(node: Any, key: str) -> Any:
    """The node, with each mapping that has a `_target_` replaced by that object."""
    if isinstance(node, list):
        return [build(item, key) for item in node]
    if not isinstance(node, dict) or not any(targets(node)):
        return node  # it may be a table in memory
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
