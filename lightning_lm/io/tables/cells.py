"""Any value that a table can hold, as text and as JSON."""

import base64
import datetime
import json
import math
from typing import Any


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
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None if math.isnan(value) else str(value)
    if isinstance(value, dict):
        return {
            key if isinstance(key, str) else cell_text(key): json_value(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return "base64:" + base64.b64encode(value).decode()
    return json_value(value.tolist()) if hasattr(value, "tolist") else str(value)
