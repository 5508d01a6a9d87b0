"""TF-IDF features of words, word pairs and the characters within words."""

import hashlib
import json
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy import sparse

from lightning_lm.errors import UserError

#: Signs and emoji count as words.
WORD = re.compile(r"\w+|[^\w\s]")
#: The inverse penalties that cross-validation chooses between for these features.
C_VALUES = (3.0, 30.0)
#: The most terms of each kind. With many classes there are fewer, so that the weights stay within 80 MB.
MAX_TERMS = 50_000
MAX_WEIGHTS = 10_000_000
#: Terms and their idf come from evenly spaced texts of at most this length in all.
MAX_CHARACTERS = 8_000_000
Columns = dict[Any, int]  # of each term


@lru_cache(1 << 17)
def term_hash(term: str) -> int:
    """What a model keeps of a term, so that it holds no training text. In 48 bits, terms do not collide."""
    return int.from_bytes(hashlib.blake2b(term.encode(errors="surrogatepass"), digest_size=6).digest())


def _word_terms(text: str) -> list[int]:
    """Words and pairs of neighbours. The empty term stands for the start of the text."""
    words = ["", *WORD.findall(text.lower())]
    return list(map(term_hash, words + [f"{first} {second}" for first, second in pairwise(words)]))


def _character_terms(word: str) -> list[int]:
    padded = f" {word} "
    runs = [padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1)]
    return list(map(term_hash, runs))


def _spaced_words(text: str) -> list[str]:
    return text.lower().split() or [""]


def _count(rows: Iterable[list[Any]], columns: Columns | None) -> tuple[sparse.csr_matrix, Columns]:
    """How often each row holds each term. Without `columns`, every term gets one, in sorted order."""
    counters: Iterable[Counter[Any]] = map(Counter, rows)
    if columns is None:
        counters = list(counters)
        columns = _numbered(sorted(set().union(*counters)))
    starts, places, counts = [0], array("i"), array("f")
    for counter in counters:
        known = [term for term in counter if term in columns]
        places.extend(map(columns.__getitem__, known))
        counts.extend(map(counter.__getitem__, known))
        starts.append(len(places))
    return sparse.csr_matrix(
        (counts, places, starts), (len(starts) - 1, len(columns))
    ).sorted_indices(), columns


def _numbered(terms: list[Any]) -> Columns:
    return dict(zip(terms, range(len(terms)), strict=True))


def _count_words(texts: Sequence[str], columns: Columns | None) -> tuple[sparse.csr_matrix, Columns]:
    return _count(map(_word_terms, texts), columns)


def _count_characters(texts: Sequence[str], columns: Columns | None) -> tuple[sparse.csr_matrix, Columns]:
    """[texts, words] @ [words, terms]: each distinct word is cut into its terms only once."""
    occurrences, words = _count(map(_spaced_words, texts), None)
    counts, columns = _count(map(_character_terms, words), columns)
    return occurrences @ counts, columns


def _commonest(counts: sparse.csr_matrix, columns: Columns, limit: int) -> tuple[list[int], np.ndarray]:
    """The terms that are in the most texts, and their idf: 1 + log((1 + texts) / (1 + texts with it))."""
    terms = list(columns)
    frequencies = np.bincount(counts.indices, minlength=len(terms))
    kept = np.sort(np.argsort(-frequencies, kind="stable")[:limit])
    return [terms[n] for n in kept], 1 + np.log((1 + counts.shape[0]) / (1 + frequencies[kept]))


@dataclass(frozen=True)
class Tfidf:
    """A term weighs (1 + log count) * idf. Words and characters each make up half of a unit vector."""

    words: list[int]  # hashes
    characters: list[int]
    idf: np.ndarray  # [words + characters]

    def __len__(self) -> int:
        return len(self.idf)

    @classmethod
    def fit(cls, texts: Sequence[str], outputs: int = 1) -> Self:
        texts = texts[:: 1 + sum(map(len, texts)) // MAX_CHARACTERS]
        limit = min(MAX_TERMS, MAX_WEIGHTS // outputs)
        words, word_idf = _commonest(*_count_words(texts, None), limit)
        characters, character_idf = _commonest(*_count_characters(texts, None), limit)
        return cls(words, characters, np.concatenate([word_idf, character_idf]).round(4))

    @cached_property
    def _columns(self) -> tuple[Columns, Columns]:
        return _numbered(self.words), _numbered(self.characters)

    def transform(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """[texts, terms]"""
        halves = _count_words(texts, self._columns[0])[0], _count_characters(texts, self._columns[1])[0]
        for half, idf in zip(halves, np.split(self.idf.astype(np.float32), [len(self.words)]), strict=True):
            half.data = (1 + np.log(half.data)) * idf[half.indices]
            rows = np.repeat(np.arange(len(texts)), np.diff(half.indptr))
            half.data /= np.sqrt(2 * np.bincount(rows, half.data**2))[rows]
        return sparse.hstack(halves, format="csr")

    def to_bytes(self) -> bytes:
        content = {"word_hashes": self.words, "character_hashes": self.characters, "idf": self.idf.tolist()}
        return json.dumps(content, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            stored = json.loads(content)
            if "words" in stored:  # 0.1.0 stored the terms themselves
                stored["word_hashes"] = list(map(term_hash, stored["words"]))
                stored["character_hashes"] = list(map(term_hash, stored["characters"]))
            return cls(stored["word_hashes"], stored["character_hashes"], np.array(stored["idf"], np.float64))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError("The model's terms.json is not a list of TF-IDF terms.") from error
