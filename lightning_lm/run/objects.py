"""Python objects in a config, such as data in memory. A saved config can only describe them."""

import inspect
import re
from typing import Any

from lightning_lm.core.arguments import import_name, is_plain
from lightning_lm.io.sources import describe, in_memory
from lightning_lm.store.runs import OBJECT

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


def moved(node: Any, old: str, new: str) -> Any:
    """The node, with each path in the folder `old` put in `new`. Tables in memory are not looked into."""
    if isinstance(node, dict):
        return {k: v if k in TABLE_KEYS and in_memory(v) else moved(v, old, new) for k, v in node.items()}
    if isinstance(node, list):
        return [moved(item, old, new) for item in node]
    if isinstance(node, str):
        return re.sub(rf"(?:^|(?<=[:=,\s])|(?<=//)){re.escape(old)}(?=/|$)", lambda _: new, node)
    return node
