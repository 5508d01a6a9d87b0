"""Any value that a table can hold, as text and as JSON."""

import base64
import datetime
import json
import math
from typing import Any

from lightning_lm.io.memory import is_instance, is_missing


def cell_text(value: object) -> str:
    """A cell as text that UTF-8 can hold. A missing value is ""."""
    if isinstance(value, str):
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError:  # JSON can hold half an emoji, as in a tweet that was cut short.
                return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return value
    value = json_value(value)
    if value is None:
        return ""
    if isinstance(value, bool | list | dict):
        return cell_text(json.dumps(value, ensure_ascii=False))
    return str(value)


def json_value(value: Any) -> Any:
    """A value in strict JSON's types. NaN is null; what else JSON lacks becomes a string."""
    if isinstance(value, str | int):
        return value
    if is_missing(value):
        return None
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else cell_text(key): json_value(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(json_value, value), key=str)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return "base64:" + base64.b64encode(value).decode()
    if _is_array(value) or is_instance(value, "numpy", "generic"):
        return json_value(value.tolist())
    return str(value)


def cell_at(row: dict[str, Any], column: str) -> Any:
    """A row's cell, or the value at a path into it, such as "review.text" or "messages.0.content"."""
    if column in row:
        return row[column]
    for key, value in row.items():
        if column.startswith(f"{key}.") and isinstance(value, dict | list):
            inner = value if isinstance(value, dict) else {str(i): item for i, item in enumerate(value)}
            if (found := cell_at(inner, column.removeprefix(f"{key}."))) is not None:
                return found
    return None


def flattened(row: dict[str, Any]) -> dict[str, Any]:
    """A row with its objects' values under their paths. Images and Label Studio's choices stay whole."""
    flat: dict[str, Any] = {}
    for key, value in row.items():
        if isinstance(value, dict) and set(value) not in ({"bytes", "path"}, {"choices"}):
            flat |= {f"{key}.{path}": inner for path, inner in flattened(value).items()}
        else:
            flat[key] = value
    return flat


def string_list(value: object) -> list[str] | None:
    """The items of a cell that lists tokens or labels. Any other cell gives None."""
    if not isinstance(value, list | tuple | set | frozenset) and not _is_array(value):
        return None
    items = json_value(value)
    if not isinstance(items, list) or any(isinstance(item, list | dict) for item in items):
        return None
    return [cell_text(item) for item in items]


def is_scalar(value: object) -> bool:
    """Whether a cell is one text, number or time, and no collection or image."""
    return not isinstance(value, dict | list | tuple | set | frozenset) and not (
        _is_array(value) or is_instance(value, "PIL.Image", "Image")
    )


def _is_array(value: object) -> bool:
    return is_instance(value, "numpy", "ndarray") or is_instance(value, "torch", "Tensor")
