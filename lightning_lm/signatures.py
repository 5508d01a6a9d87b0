"""Which keyword arguments a callable takes, so that a mistyped key gets its nearest match."""

import dataclasses
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import Any

from lightning_lm.errors import unknown


def keywords(target: Callable[..., Any]) -> set[str] | None:
    """The names that `target` accepts, or None if it accepts any.

    A constructor's `**kwargs` is followed into its base classes. If they take nothing, it is for its own use.
    """
    if not inspect.isclass(target):
        functions = [target]
    elif dataclasses.is_dataclass(target):
        functions = [target.__init__]
    else:
        bases = [base for base in target.__mro__ if base not in (object, typing.Generic)]
        functions = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    names: set[str] = set()
    users = None  # the names up to a user's last `**kwargs`
    for function in functions:
        parameters = inspect.signature(function).parameters.values()
        names |= {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        names -= {"self"}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            if "settings" in names and (declared := getattr(target, "Settings", None)):  # a family's module
                names |= set(declared.model_fields)
            return None if names == users else names
        if not str(getattr(function, "__module__", "")).startswith(("lightning.", "lightning_lm.")):
            users = set(names)
    return None


def check_keywords(target: Callable[..., Any], keys: Iterable[str], prefix: str = "") -> None:
    accepted = keywords(target)
    for key in keys:
        if accepted is not None and key not in accepted:
            raise unknown("key", prefix + key, [prefix + name for name in accepted])


def show_keywords(function: Any, receiver: type) -> None:
    """Show `receiver`'s arguments in place of the `**kwargs` that go to it, for `help()` and LightningCLI."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    passed = (p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(receiver).parameters.values())
    function.__signature__ = signature.replace(parameters=[*own, *passed])
