"""Character n-grams, hashed into buckets as fastText does (Bojanowski et al., 2017)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lightning_lm.io.kernel_cache import cached_njit


class Ngrams(NamedTuple):
    """The n-grams of word w have the rows `rows[starts[w] : starts[w + 1]]`."""

    starts: np.ndarray
    rows: np.ndarray


def no_ngrams() -> Ngrams:
    return Ngrams(np.zeros(0, np.int64), np.zeros(0, np.uint32))


def hash_ngrams(words: Sequence[str], shortest: int, longest: int, buckets: int) -> Ngrams:
    """The buckets of each `<word>`'s n-grams. Stored weights depend on this very hash."""
    marked = [f"<{word}>".encode(errors="surrogatepass") for word in words]
    offsets = np.cumsum([0, *map(len, marked)])
    return Ngrams(*_hash(np.frombuffer(b"".join(marked), np.int8), offsets, shortest, longest, buckets))


@cached_njit(nogil=True)
def _hash(
    text: np.ndarray, offsets: np.ndarray, shortest: int, longest: int, buckets: int
) -> tuple[np.ndarray, np.ndarray]:
    """FNV-1a over UTF-8, with the bytes signed as in fastText. A byte 10xxxxxx continues a character."""
    starts, rows = np.zeros(len(offsets), np.int64), np.empty(len(text) * (longest - shortest + 1), np.uint32)
    count = 0
    for word in range(len(offsets) - 1):
        start, stop = offsets[word], offsets[word + 1]
        for first in range(start, stop):
            if text[first] & 0xC0 == 0x80:
                continue
            value, length = 2166136261, 0
            for place in range(first, stop):
                value = ((value ^ np.int64(text[place])) * 16777619) & 0xFFFFFFFF
                if place + 1 < stop and text[place + 1] & 0xC0 == 0x80:
                    continue
                length += 1
                is_mark = length == 1 and (first == start or place + 1 == stop)
                if length >= shortest and not is_mark:
                    rows[count] = value % buckets
                    count += 1
                if length == longest:
                    break
        starts[word + 1] = count
    return starts, rows[:count].copy()
