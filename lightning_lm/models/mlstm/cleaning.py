"""How a text becomes the bytes that a model reads. A converted model keeps its original's way."""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lightning_lm.errors import UserError, check_choice, import_extra
from lightning_lm.models.mlstm.settings import (
    MLSTMClassifierSettings,
    MLSTMSettings,
)

# Where NVIDIA's transliteration spells a common character otherwise than anyascii does.
_SPELLINGS = {
    **{"¢": "C/", "£": "PS", "¤": "$?", "¥": "Y=", "§": "SS", "©": "(c)", "®": "(r)", "™": "(tm)", "·": "*"},
    **{"¼": " 1/4", "½": " 1/2", "¾": " 3/4", "×": "x", "Æ": "AE", "Œ": "OE", "Ŋ": "NG", "ĸ": "k"},
    **{"—": "--", "―": "--", "‚": ",", "„": ",,", "‣": "*>", "‧": ".", "\u200b": " ", "♥": "hearts"},
}


@cache
def _in_ascii(character: str) -> str:
    from anyascii import anyascii

    if character in _SPELLINGS:
        return _SPELLINGS[character]
    pictograph = unicodedata.category(character) == "So" and ord(character) >= 0x2600
    return "" if pictograph else anyascii(character)


@cache
def _transliterator() -> Callable[[str], str]:
    try:
        from unidecode import unidecode  # the original's, whose licence keeps it out of our dependencies
    except ImportError:
        return lambda text: "".join(map(_in_ascii, text))
    return unidecode


def _nvidia(text: str) -> str:
    text = re.sub(r"<[^>\n]*(>?)", lambda tag: " " if tag[1] else tag[0], text)  # `<.*?>` in linear time
    return " ".join(html.unescape(text if text.isascii() else _transliterator()(text)).split())


def _openai(text: str) -> str:
    return html.unescape(text).replace("\n", " ").strip()


def _tweet(text: str) -> str:
    emoji = import_extra("emoji")
    text = re.sub(r"\\n|\s|<br>", " ", re.sub(r"https\S+", "xxxx", text))
    for entity in ("&amp;", "&#039;", "&gt;", "&lt;"):
        text = text.replace(entity, html.unescape(entity))
    text = "".join(
        c for c in unicodedata.normalize("NFKD", emoji.demojize(text)) if not unicodedata.combining(c)
    )
    return " ".join(re.sub(r"[^ -~\s]", "", re.sub(r"#(\S+)", r"\1!!", text)).split())


@dataclass(frozen=True)
class Cleaning:
    clean: Callable[[str], str]
    prefix: bytes
    suffix: bytes

    def __call__(self, text: str) -> bytes:
        return self.prefix + self.clean(text).encode(errors="replace") + self.suffix


CLEANINGS = {
    "none": Cleaning(str, b"\n", b""),  # the newline starts a document, and so ends the one before
    "nvidia": Cleaning(_nvidia, b"\n ", b" "),
    "openai": Cleaning(_openai, b"\n ", b" "),
    "tweet": Cleaning(_tweet, b"", b""),
}


def cleaning_named(name: str) -> Cleaning:
    check_choice("cleaning", name, CLEANINGS)
    return CLEANINGS[name]


def padded_bytes(texts: Sequence[Any]) -> dict[str, np.ndarray]:
    """Byte strings or uint8 arrays as `bytes` [B, T] and `lengths` [B]."""
    lengths = np.array([len(text) for text in texts], dtype=np.int64)
    padded = np.zeros((len(texts), max(1, lengths.max(initial=0))), dtype=np.uint8)
    for row, text in zip(padded, texts, strict=True):
        row[: len(text)] = np.frombuffer(text, dtype=np.uint8)
    return {"bytes": padded, "lengths": lengths}


def cleaned_bytes(texts: Sequence[Any], settings: MLSTMSettings) -> list[bytes]:
    """What a model with these settings reads of each text."""
    if not all(isinstance(text, str) for text in texts):
        raise UserError("The mLSTM reads one text a row, not a pair.")
    cleaned = map(CLEANINGS[settings.cleaning], texts)
    if isinstance(settings, MLSTMClassifierSettings) and settings.skip_last_byte:
        return [text[:-1] or text for text in cleaned]
    return list(cleaned)
