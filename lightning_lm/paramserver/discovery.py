"""Finding the tables that a job can reach."""

import dis
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.paramserver.table import Table


def tables_in(roots: Iterable[Any]) -> list[Table]:
    """The roots that are tables, in their order, and then those in containers, objects and closures."""
    found, seen, queue = [], set(), deque(roots)
    while queue:
        item = queue.popleft()
        if isinstance(item, str | bytes | int | float | type | ModuleType) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Table):
            found.append(item)
        else:
            queue.extend(_contents(item))
    return found


def _contents(item: Any) -> Iterable[Any]:
    if isinstance(item, dict):
        return list(item.values())
    if isinstance(item, list | tuple | set | frozenset | deque):
        return item
    if isinstance(item, partial):
        return item.func, item.args, item.keywords
    if isinstance(item, MethodType):
        return item.__func__, item.__self__
    if isinstance(item, FunctionType):
        return _captured(item)
    if isinstance(item, SimpleNamespace) or type(item).__reduce__ is object.__reduce__:
        return list(getattr(item, "__dict__", {}).values())
    return ()  # it has its own way to reach the workers


def _captured(function: FunctionType) -> list[Any]:
    values = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            values.append(cell.cell_contents)
    named = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    if function.__module__ == "__main__" or "<" in function.__qualname__:
        return [*values, *named.values()]
    # Any other function is imported by each worker, with globals of its own.
    for name, value in named.items():
        if isinstance(value, Table):
            raise UserError(
                f"{function.__qualname__} uses the table {name}, a global of {function.__module__}, of which "
                "each worker would have its own. Pass it as an argument."
            )
    return values


def _names(code: CodeType) -> list[str]:
    inner = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names(each))
    own = (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    return [*own, *inner]
