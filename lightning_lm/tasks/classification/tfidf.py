"""TF-IDF features of words, word pairs and the characters within words."""

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lightning_lm.errors import UserError

if TYPE_CHECKING:
    from scipy import sparse

#: Signs and emoji count as words.
WORD = re.compile(r"\w+|[^\w\s]")
#: The inverse penalties that cross-validation chooses between for these features.
C_VALUES = (3.0, 30.0)
#: The most terms of each kind. With many classes there are fewer, so that the weights stay within 80 MB.
MAX_TERMS = 50_000
MAX_WEIGHTS = 10_000_000
#: Terms and their idf come from evenly spaced texts of at most this length in all.
MAX_CHARACTERS = 8_000_000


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


def _terms(
    texts: Iterable[str], of_words: Callable[[list[int]], Any], of_characters: Callable[[list[int]], Any]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each text's two kinds of terms, as the functions number them. A word is cut into its terms once."""
    of_word = lru_cache(1 << 17)(lambda word: np.array(of_characters(_character_terms(word)), np.int64))
    for text in texts:
        words = np.array(of_words(_word_terms(text)), np.int64)
        yield words, np.concatenate(list(map(of_word, _spaced_words(text))))


def _numbering(terms: list[int], first: int) -> Callable[[list[int]], list[int]]:
    """From any terms to the columns of those that are among these."""
    columns = {term: column for column, term in enumerate(terms, first)}
    return partial(_columns_of, columns)


def _columns_of(columns: dict[int, int], terms: list[int]) -> list[int]:
    return [column for column in map(columns.get, terms) if column is not None]


def _commonest(rows: Sequence[np.ndarray], limit: int) -> tuple[list[int], np.ndarray]:
    """The terms that are in the most texts, and their idf: 1 + log((1 + texts) / (1 + texts with it))."""
    terms, frequencies = np.unique(np.concatenate(rows), return_counts=True)
    kept = np.sort(np.argsort(-frequencies, kind="stable")[:limit])
    return terms[kept].tolist(), 1 + np.log((1 + len(rows)) / (1 + frequencies[kept]))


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
        distinct = ([np.unique_counts(kind).values for kind in row] for row in _terms(texts, list, list))
        (words, word_idf), (characters, character_idf) = (
            _commonest(kind, limit) for kind in zip(*distinct, strict=True)
        )
        return cls(words, characters, np.concatenate([word_idf, character_idf]).round(4))

    @cached_property
    def _numberings(self) -> tuple[Any, Any]:
        return _numbering(self.words, 0), _numbering(self.characters, len(self.words))

    def rows(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights of all the texts' terms, their columns, and where each text starts: a CSR matrix."""
        counts, columns, starts = array("f"), array("i"), [0]
        for kinds in _terms(texts, *self._numberings):
            own, times = np.unique_counts(np.concatenate(kinds))
            counts.frombytes(times.astype(np.float32).tobytes())
            columns.frombytes(own.astype(np.int32).tobytes())
            starts.append(len(columns))
        terms = np.asarray(columns)
        weights = (1 + np.log(counts)) * self.idf.astype(np.float32)[terms]
        halves = np.repeat(2 * np.arange(len(texts), dtype=np.int32), np.diff(starts)) + (
            terms >= len(self.words)
        )
        weights /= np.sqrt(2 * np.bincount(halves, weights**2)).astype(np.float32)[halves]
        return weights, terms, np.array(starts)

    def transform(self, texts: Sequence[str]) -> "sparse.csr_matrix":
        """[texts, terms]"""
        from scipy import sparse  # An export runs without it.

        return sparse.csr_matrix(self.rows(texts), (len(texts), len(self)))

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
