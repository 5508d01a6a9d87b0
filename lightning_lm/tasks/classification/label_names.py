"""What one label says: a number, a spelling of a class, or that the row has no label."""

import re
import unicodedata
from collections.abc import Collection

NEGATIVE, NEUTRAL, POSITIVE = "negative", "neutral", "positive"
_SHORT = {"neg": NEGATIVE, "neu": NEUTRAL, "pos": POSITIVE}
_SENTIMENTS = {
    **dict.fromkeys(("0", "-1", "neg", NEGATIVE, "false", "no"), NEGATIVE),
    **dict.fromkeys(("neu", NEUTRAL), NEUTRAL),
    **dict.fromkeys(("1", "pos", POSITIVE, "true", "yes"), POSITIVE),
}
#: These may be classes, but not beside numbers or sentiments.
MAYBE_MISSING = {"none", "nil", "missing", "n.a.", "?", "-", "--", "–", "—", "."}


def number_in(cell: str) -> float | None:
    """The number in "4.25" or "4,25". Only its column can tell what "4,250" is."""
    _, comma, fraction = cell.partition(",")
    if comma and len(fraction) != 3:
        cell = cell.replace(",", ".")
    try:
        return float(cell.replace("−", "-"))
    except ValueError:
        return None


def key_of(cell: object) -> str:
    """One spelling for labels that mean the same: `1.0` and `1`, `Good ` and `good`."""
    text = str(cell).strip().casefold()
    number = number_in(text)
    return str(int(number)) if number is not None and number.is_integer() and abs(number) < 2**53 else text


def flag_of(cell: str) -> bool | None:
    """What a cell of a 0/1 column says."""
    return {NEGATIVE: False, POSITIVE: True}.get(_SENTIMENTS.get(key_of(cell), ""))


def sentiment_of(key: str, keys: Collection[str]) -> str | None:
    """Negative, neutral or positive, if `key` spells one of them among `keys`. Beside -1, 0 is neutral."""
    return NEUTRAL if key == "0" and "-1" in keys else _SENTIMENTS.get(key)


def spelling_of(key: str) -> str:
    """The same for "not_spam", "not-spam" and "not spam.", and for "pos" and "positive"."""
    if number_in(key) is not None:
        return key
    text = unicodedata.normalize("NFKC", key).strip("\"'").rstrip(".")
    text = re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])", " ", text)
    return _SHORT.get(text, text or key)


def meanings(keys: Collection[str]) -> dict[str, str]:
    """For each key of a set of classes, a name that it shares with the other spellings of its class."""
    spelled = {key: spelling_of(key) for key in keys}
    if all(spelling in _SENTIMENTS for spelling in spelled.values()):
        return {key: sentiment_of(spelling, keys) or key for key, spelling in spelled.items()}
    return spelled


def are_numbers_or_sentiments(keys: Collection[str]) -> bool:
    return all(key in _SENTIMENTS or re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", key) for key in keys)
