"""The form of a text, which a mean over its words loses: its opening, ending, length and capitals."""

import math
import zlib
from collections.abc import Sequence

import numpy as np

from lightning_lm.tasks.classification.tfidf import WORD

FORM = "form"
WIDTH = 2048


def _shape(word: str) -> str:
    if word.isupper() and len(word) > 1:
        return "AA"
    if word[0].isupper():
        return "Aa"
    if word.isdigit():
        return "0"
    return "a" if word[0].isalpha() else word


def _marks(text: str) -> list[str]:
    words = WORD.findall(text)
    openings = ["^" + " ".join(words[:count]).lower() for count in (1, 2, 3)]
    endings = ["$" + " ".join(words[-count:]).lower() for count in (1, 2)]
    shapes = [f"s{shape}" for shape in set(map(_shape, words[1:]))]
    return [*openings, *endings, *shapes, f"n{int(2 * math.log2(len(words) + 1))}"]


def form_features(texts: Sequence[str]) -> np.ndarray:
    """[texts, WIDTH], with a 1 at the hash of each of a text's marks."""
    features = np.zeros((len(texts), WIDTH), np.float32)
    for row, text in enumerate(texts):
        features[row, [zlib.crc32(mark.encode(errors="replace")) % WIDTH for mark in _marks(text)]] = 1
    return features
