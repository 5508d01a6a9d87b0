"""Texts and pairs of texts, and running a model over them in batches."""

from collections.abc import Callable, Sequence

import numpy as np

from lightning_lm.core.batching import by_length
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.entities import decode_entities

#: A text, or for models that take two, a pair.
Text = str | tuple[str, str]
#: The most characters in a batch, padding included. A longer text is a batch of its own.
BATCH_CHARACTERS = 1 << 21


def text_length(text: Text) -> int:
    return len(text) if isinstance(text, str) else len(text[0]) + len(text[1])


def is_blank(text: Text) -> bool:
    return not "".join(text).strip()


def unescaped(text: Text) -> Text:
    if isinstance(text, str):
        return decode_entities(text)
    return decode_entities(text[0]), decode_entities(text[1])


def in_batches(
    compute: Callable[[Sequence[Text]], np.ndarray], texts: Sequence[Text], batch_size: int
) -> np.ndarray:
    """`compute` on batches of like length, with the rows back in their order."""
    check_at_least(1, batch_size=batch_size)
    if not texts:
        return compute([""])[:0]
    batches = by_length([text_length(text) for text in texts], batch_size, BATCH_CHARACTERS)
    parts = [compute([texts[row] for row in rows]) for rows in batches]
    return np.concatenate(parts)[np.argsort(np.concatenate(batches))]


def check_pairs(texts: Sequence[Text], pairs: bool | None) -> None:
    """A model answers nonsense when it is given the other kind of row than it was trained on."""
    if pairs and any(isinstance(text, str) for text in texts):
        raise UserError(
            "This model reads pairs of texts. Add pair=, or in Python give [(first, second), ...]."
        )
    if pairs is False and not all(isinstance(text, str) for text in texts):
        raise UserError("This model reads one text a row, not a pair.")
