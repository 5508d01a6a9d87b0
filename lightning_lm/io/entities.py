"""HTML's entities in plain text."""

import html
import re
from html.entities import html5

_ENTITY = re.compile(r"&(?:amp;)*(#?\w{1,32};)")


def decode_entities(text: str) -> str:
    """Also those that are escaped twice, as feeds often are. A URL's "&copy=1" has no ";", and stays."""
    return _ENTITY.sub(_character, text)


def _character(entity: re.Match[str]) -> str:
    """`html.unescape` alone would read "&notes;" as "&not" and "es;"."""
    if entity[1].startswith("#") or entity[1] in html5:
        return html.unescape(f"&{entity[1]}")
    return f"&{entity[1]}"
