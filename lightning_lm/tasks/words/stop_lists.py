"""Lists of stop words by language, and the languages that a text is in."""

import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cache

from stop_words import AVAILABLE_LANGUAGES, get_stop_words

LANGUAGES = sorted(set(AVAILABLE_LANGUAGES))
# What scikit-learn's list lacks: some helping verbs, and contractions as people and tokenizers break them.
_MORE_ENGLISH = "did does doing having just ought shall im ive thats youre n't ca wo d ll m s t ve"
_LEAST_SHARE = 0.04  # of the tokens, for a language to count as present


def scikit_learn_english() -> frozenset[str]:
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return ENGLISH_STOP_WORDS


@cache
def stop_list(language: str) -> frozenset[str]:
    """In lower case. The library's English list has words like "research", so it gives only contractions."""
    words = {unicodedata.normalize("NFC", word.lower()) for word in get_stop_words(language)}
    if language != "english":
        return frozenset(words)
    contractions = {word for word in words if "'" in word}
    unmarked = {word.replace("'", "") for word in contractions if word.endswith("n't")}
    return scikit_learn_english().union(contractions, unmarked, _MORE_ENGLISH.split())


def is_listed(word: str, listed: Collection[str]) -> bool:
    """In any case. A word such as "qu'il" counts where all its parts do."""
    word = word.lower().replace("\u2019", "'")
    return word in listed or ("'" in word and all(part in listed for part in word.split("'")))


def languages_of(counts: Counter[str]) -> list[str]:
    """Those whose stop words fill a part of the text, the largest first. `counts` is of lower-case words.

    A word counts for one language only. A list's commonest word is left out, as it may match by chance.
    """
    found: list[str] = []
    taken: set[str] = set()

    def evidence(language: str) -> int:
        return sum(sorted(counts[word] for word in stop_list(language) - taken)[:-1])

    while evidence(best := max(LANGUAGES, key=evidence)) > _LEAST_SHARE * counts.total():
        found.append(best)
        taken |= stop_list(best)
    return found
