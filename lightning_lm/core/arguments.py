"""Constructor arguments as the plain data that cards and checkpoints hold."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def made_plain(value: Any) -> Any:
    """NumPy values and config containers, as Python's own."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {made_plain(key): made_plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [made_plain(item) for item in value]
    return value


def is_plain(value: object) -> bool:
    if type(value) is dict:
        return all(is_plain(item) for pair in value.items() for item in pair)
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def import_name(value: object) -> str:
    """The name of a class or function, or of an object's class."""
    if isinstance(value, functools.partial):
        value = value.func
    named = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
    return f"{named.__module__}.{named.__qualname__}"


def loggable(value: object) -> object:
    """For a logger: a file's content by its size, and an object by its name."""
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if isinstance(value, dict):
        return {key: loggable(item) for key, item in value.items()}
    return value if is_plain(value) else import_name(value)
