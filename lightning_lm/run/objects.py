"""Python objects in a config, such as data in memory. A saved config can only describe them."""

import inspect
from collections.abc import Iterator
from typing import Any

from lightning_lm.core.arguments import import_name, is_plain
from lightning_lm.io.sources import describe, in_memory

#: The key of a mapping that stands for an object.
OBJECT = "_object_"
#: The keys under `data` that take a table in memory.
TABLE_KEYS = ("train", "val", "test", "predict", "exclude", "words")


def described(node: Any, key: str = "") -> Any:
    """The config as plain data. A table is noted with a digest of its content, and a class by its name."""
    if key.startswith("data.") and key.removeprefix("data.") in TABLE_KEYS and in_memory(node):
        from lightning_lm.io.tables.reader import content_digest

        return {OBJECT: describe(node), "digest": content_digest(node)}
    if isinstance(node, dict):
        return {name: described(value, f"{key}.{name}".lstrip(".")) for name, value in node.items()}
    if key.endswith("._target_") and inspect.isclass(node):
        return import_name(node)
    if is_plain(node) and not isinstance(node, bytes):
        return node
    return {OBJECT: import_name(node)}


def objects_in(node: Any, key: str = "") -> Iterator[tuple[str, dict[str, str]]]:
    """The keys of a saved config that stood for objects, with their descriptions."""
    if isinstance(node, dict) and OBJECT in node:
        yield key, node
    elif isinstance(node, dict):
        for name, value in node.items():
            yield from objects_in(value, f"{key}.{name}".lstrip("."))
