"""Which texts are in a language that a model does not read. Nothing here imports torch."""

import re
from collections.abc import Sequence

import pycld2

from lightning_lm.tasks.classification.texts import Text

#: A text with fewer words counts as the model's own language unless the evidence against that is strong.
FEW_WORDS = 6
#: A mixed text is read if at least this percentage of it is in the model's languages.
READABLE_PERCENT = 25
#: Two letters in a row, or a Chinese character. Emoji and most emoticons have neither.
_WORD = re.compile(r"[^\W\d_]{2}|[\u4e00-\u9fff]")
_NOT_LATIN = re.compile(r"[^\W\0-\u036f]")


def other_language(text: Text, languages: Sequence[str]) -> str | None:
    """The name of a text's language, if it is clearly none of `languages`. With none listed, any is read."""
    if not languages:
        return None
    words = (text if isinstance(text, str) else " ".join(text)).split()
    plain = " ".join(word for word in words if not word.startswith(("@", "http")))
    if not _WORD.search(plain):
        return None
    reliable, _, found = pycld2.detect(
        "".join(filter(str.isprintable, plain)),  # it refuses control characters
        isPlainText=True,
        hintLanguage=languages[0] if len(words) < FEW_WORDS else None,
        bestEffort=bool(_NOT_LATIN.search(plain)),  # in another script, one word is evidence enough
    )
    readable = sum(percent for _, code, percent, _ in found if code in languages)
    name, code, *_ = found[0]
    # What CLD2 calls Scots is mostly English slang, and xx- is a script with no language.
    known = reliable and code not in ("un", "sco") and not code.startswith("xx-")
    return name.partition("_")[0].title() if known and readable < READABLE_PERCENT else None
