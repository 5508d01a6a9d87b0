"""Text without its markup: HTML, BBCode, links, e-mail addresses and @handles."""

import re

from lightning_lm.io.entities import decode_entities

# Each stops at the next opening, so that one which is never closed does not cost the rest of the text.
_HIDDEN = re.compile(r"<!--(?:(?!<!--).)*?-->|<(script|style)\b(?:(?!<\1\b).)*?</\1\s*>", re.S | re.I)
# A tag's attributes must hold a "=", so that "x<y and y>z" stays.
_TAG = re.compile(r"</?[a-z][\w:-]*+(?:\s[^<>=]*+=[^<>]*+|\s*+/?)>|<(?:!doctype|\?xml)[^<>]*+>", re.I)
_BBCODE = re.compile(r"\[/?(?:[biu]|url|img|quote|code|colou?r|size|spoiler)(?:=[^\[\]]*+)?\]", re.I)
# In ASCII, since Chinese and Japanese go on after an address with no space.
_LINK = re.compile(r"\b(?:https?://|www\.)[\w.~:/?#@!$&*+,;=%-]++", re.I | re.A)
_ADDRESS = re.compile(r"(?<![\w.+-])(?:[\w.+-]++@[\w-]++(?:\.[\w-]++)++|@\w++)", re.A)


def without_markup(text: str) -> str:
    """A space stands where markup was. The tests before each search only save time."""
    if "&" in text:
        text = decode_entities(text)
    if "<" in text:
        text = _TAG.sub(" ", _HIDDEN.sub(" ", text))
    if "[" in text:
        text = _BBCODE.sub(" ", text)
    if "://" in text or "www." in text:
        text = _LINK.sub(" ", text)
    if "@" in text:
        text = _ADDRESS.sub(" ", text)
    return text
