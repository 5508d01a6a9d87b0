"""The list of words that goes with a bag of words: finding it, and reading it."""

import os
import re
from collections import Counter

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.decoding import TextFile
from lightning_lm.io.sources import expand_paths, listing
from lightning_lm.io.streams import Input

MAX_SKIPPED_IDS = 1_000_000
_NAME = re.compile(
    r"vocab|[._](dict|dictionary|words|wordids|terms|tokens)(\.txt)?(\.gz|\.bz2)?$", re.IGNORECASE
)
_COMMON_NAME_PARTS = {"docword", "txt", "gz", "bz2", "libsvm"}
_NUMBERED = re.compile(r"(\d{1,18})\t([^\t]+)(\t\d+)?")


def word_list_beside(location: str, kind: str) -> str:
    """Of the files that are named as word lists, the one whose name has most in common with the bag's."""
    folder, _, name = storage.absolute(location).rpartition("/")
    own_parts = set(re.split("[._]", name)) - _COMMON_NAME_PARTS

    def fit(other: str) -> tuple[int, bool]:
        return len(own_parts.intersection(re.split("[._]", other))), (".dict" in other) == (kind == "libsvm")

    names = [os.path.basename(file) for file in listing(folder or "/")[0]]
    fits = {other: fit(other) for other in names if other != name and _NAME.search(other)}
    best = [other for other in fits if fits[other] == max(fits.values())]
    if len(best) != 1:
        raise UserError(
            f"{location} is a bag of words ({kind}). Name its word list with data.vocabulary=FILE. "
            "If it is plain text, set data.format=text."
        )
    return storage.join(folder, best[0])


def read_word_list(location: str, encoding: str | None) -> list[str]:
    """A word on each line, or `id<TAB>word<TAB>count`, as LightLDA and gensim write it."""
    file = Input(expand_paths(location)[0])
    if re.match(rb"(?s)\x80.{1,16}gensim\.", file.head):
        raise UserError(
            f"{location} is a pickle that gensim saved, and loading it could run code. Write the dictionary "
            "with its save_as_text(), and name that file with data.vocabulary=FILE."
        )
    lines = [line.strip() for line in TextFile(file, encoding).lines()]
    while lines and not lines[-1]:
        lines.pop()
    if not lines:
        raise UserError(f"{location} holds no words.")

    if _NUMBERED.fullmatch(lines[0]):
        words = _numbered_words(lines, location, start=0)
    elif len(lines) > 1 and lines[0].isdecimal() and _NUMBERED.fullmatch(lines[1]):
        words = _numbered_words(lines, location, start=1)  # gensim first gives the number of documents.
    else:
        words = _plain_words(lines, location)
    if repeated := [word for word, count in Counter(words).items() if count > 1]:
        raise UserError(f"{location} lists '{repeated[0]}' twice. Give each id a word of its own.")
    return words


def _plain_words(lines: list[str], location: str) -> list[str]:
    if "" in lines:
        raise UserError(f"{location}, line {lines.index('') + 1}: expected a word.")
    # Such a number may be a count, or an id from 0 or from 1. The first line may be a header.
    rows = lines[1:] or lines
    if any(all(re.search(form, line) for line in rows) for form in (r"^\d+[\s,;:]+\D", r"[\s,;:]\d+,?$")):
        raise UserError(
            f"{location} has a number beside each word, as in {rows[0][:40]!r}. Give only a word on each "
            "line, in the order of the ids, or an id from 0, a tab and the word."
        )
    return lines


def _numbered_words(lines: list[str], location: str, start: int) -> list[str]:
    """A skipped id is named by itself."""
    words: dict[int, str] = {}
    for number, line in enumerate(lines[start:], start + 1):
        found = _NUMBERED.fullmatch(line)
        if not found or int(found[1]) in words:
            raise UserError(
                f"{location}, line {number}: expected a new id, a word and a count, with tabs between."
            )
        if int(found[1]) >= len(lines) + MAX_SKIPPED_IDS:
            raise UserError(
                f"{location}, line {number}: the id {found[1]} leaves more ids unused than the limit of "
                f"{MAX_SKIPPED_IDS:,}. Number the words from 0."
            )
        words[int(found[1])] = found[2]
    return [words.get(number, f"<{number}>") for number in range(max(words) + 1)]
