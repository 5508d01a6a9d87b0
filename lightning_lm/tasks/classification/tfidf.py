"""TF-IDF features of words, word pairs and the characters within words."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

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


def _word_terms(text: str) -> list[str]:
    """Words and pairs of neighbours. The empty term stands for the start of the text."""
    words = ["", *WORD.findall(text.lower())]
    return words + [f"{first} {second}" for first, second in pairwise(words)]


def _character_terms(word: str) -> list[str]:
    padded = f" {word} "
    return [padded[start : start + size] for size in range(2, 6) for start in range(len(padded) - size + 1)]


def _spaced_words(text: str) -> list[str]:
    return text.lower().split() or [""]


def _count_words(texts: Sequence[str], terms: list[str] | None) -> tuple[sparse.csr_matrix, list[str]]:
    counter = CountVectorizer(analyzer=_word_terms, vocabulary=terms, dtype=np.float32)
    return counter.fit_transform(texts), counter.get_feature_names_out().tolist()


def _count_characters(texts: Sequence[str], terms: list[str] | None) -> tuple[sparse.csr_matrix, list[str]]:
    """[texts, words] @ [words, terms]: each distinct word is cut into its terms only once."""
    words = CountVectorizer(analyzer=_spaced_words, dtype=np.float32)
    occurrences = words.fit_transform(texts)
    counter = CountVectorizer(analyzer=_character_terms, vocabulary=terms, dtype=np.float32)
    counts = occurrences @ counter.fit_transform(words.get_feature_names_out())
    return counts, counter.get_feature_names_out().tolist()


def _commonest(counts: sparse.csr_matrix, terms: list[str], limit: int) -> tuple[list[str], np.ndarray]:
    """The terms that are in the most texts, and their idf: 1 + log((1 + texts) / (1 + texts with it))."""
    frequencies = np.bincount(counts.indices, minlength=len(terms))
    kept = np.sort(np.argsort(-frequencies, kind="stable")[:limit])
    return [terms[n] for n in kept], 1 + np.log((1 + counts.shape[0]) / (1 + frequencies[kept]))


@dataclass(frozen=True)
class Tfidf:
    """A term weighs (1 + log count) * idf. Words and characters each make up half of a unit vector."""

    words: list[str]
    characters: list[str]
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

    def transform(self, texts: Sequence[str]) -> sparse.csr_matrix:
        """[texts, terms]"""
        halves = _count_words(texts, self.words)[0], _count_characters(texts, self.characters)[0]
        for half, idf in zip(halves, np.split(self.idf.astype(np.float32), [len(self.words)]), strict=True):
            half.data = (1 + np.log(half.data)) * idf[half.indices]
            normalize(half, copy=False)
            half.data *= 0.5**0.5
        return sparse.hstack(halves, format="csr")

    def to_bytes(self) -> bytes:
        content = {"words": self.words, "characters": self.characters, "idf": self.idf.tolist()}
        return json.dumps(content, separators=(",", ":")).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        try:
            stored = json.loads(content)
            return cls(stored["words"], stored["characters"], np.array(stored["idf"], dtype=np.float64))
        except (ValueError, KeyError, TypeError) as error:
            raise UserError("The model's terms.json is not a list of TF-IDF terms.") from error
