"""Checking a function's switches, numbers and choices against its annotations, as settings are checked."""

import functools
import inspect
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from pydantic import create_model

from lightning_lm.core.settings import Settings

P = ParamSpec("P")
R = TypeVar("R")


def checked(prefix: str = "") -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A wrong value of a keyword argument is a `UserError`, which names it after `prefix`."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def call(*positional: P.args, **named: P.kwargs) -> R:
            if named:
                options = _options_of(function, prefix)
                options(**{name: named[name] for name in named.keys() & options.model_fields.keys()})
            return function(*positional, **named)

        return call

    return decorate


@functools.cache
def _options_of(function: Callable[..., Any], prefix: str) -> type[Settings]:
    parameters = inspect.signature(function).parameters.values()
    fields: dict[str, Any] = {p.name: (p.annotation, None) for p in parameters if _is_scalar(p.annotation)}
    options = create_model(function.__name__, __base__=Settings, **fields)
    options.prefix = prefix
    return options


def _is_scalar(annotation: object) -> bool:
    """Sources, texts and images take many forms, and their readers check them."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return _is_scalar(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return all(map(_is_scalar, get_args(annotation)))
    return origin is Literal or annotation in (bool, int, float, NoneType)
