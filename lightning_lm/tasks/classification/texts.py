"""Texts and pairs of texts."""

from collections.abc import Sequence

from lightning_lm.errors import UserError
from lightning_lm.io.entities import decode_entities

#: A text, or for models that take two, a pair.
Text = str | tuple[str, str]


def text_length(text: Text) -> int:
    return len(text) if isinstance(text, str) else len(text[0]) + len(text[1])


def is_blank(text: Text) -> bool:
    return not "".join(text).strip()


def unescaped(text: Text) -> Text:
    if isinstance(text, str):
        return decode_entities(text)
    return decode_entities(text[0]), decode_entities(text[1])


def check_pairs(texts: Sequence[Text], pairs: bool | None) -> None:
    """A model answers nonsense when it is given the other kind of row than it was trained on."""
    if pairs and any(isinstance(text, str) for text in texts):
        raise UserError(
            "This model reads pairs of texts. Add pair=, or in Python give [(first, second), ...]."
        )
    if pairs is False and not all(isinstance(text, str) for text in texts):
        raise UserError("This model reads one text a row, not a pair.")
