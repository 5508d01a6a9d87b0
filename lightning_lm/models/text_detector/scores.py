"""F1 of the lines that were found, and of the words that were read."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from lightning_lm.tasks.pictures.annotations import Mark
from lightning_lm.tasks.pictures.boxes import areas_of, box_around, join_into_lines, shared_areas

Counts = tuple[int, int, int]  # right, given, true


def counted(boxes: Sequence[np.ndarray], marks: Sequence[Mark]) -> np.ndarray:
    """Which boxes count. One that lies mostly on unreadable text counts neither way."""
    unreadable = [mark.points for mark in marks if not mark.text]
    return shared_areas(boxes, unreadable).sum(1) <= 0.5 * areas_of(boxes)


def _lines(boxes: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [box_around(np.concatenate([boxes[i] for i in line])) for line in join_into_lines(boxes)]


def line_counts(boxes: Sequence[np.ndarray], marks: Sequence[Mark]) -> Counts:
    """Both sides are joined into lines first, so marks may be of words. A match has an IoU of 0.5."""
    found = _lines([box for box, counts in zip(boxes, counted(boxes, marks), strict=True) if counts])
    true = _lines([box_around(mark.points) for mark in marks if mark.text])
    shared = shared_areas(found, true)
    close = shared > 0.5 * (np.add.outer(areas_of(found), areas_of(true)) - shared)
    return int((maximum_bipartite_matching(csr_array(close)) >= 0).sum()), len(found), len(true)


def _words(texts: Sequence[str]) -> Counter[str]:
    words = ("".join(filter(str.isalnum, word)) for text in texts for word in text.lower().split())
    return Counter(filter(None, words))


def word_counts(boxes: Sequence[np.ndarray], texts: Sequence[str], marks: Sequence[Mark]) -> Counts:
    """Words match wherever they are in the picture, by their letters and digits in either case."""
    read = _words([text for text, counts in zip(texts, counted(boxes, marks), strict=True) if counts])
    true = _words([mark.text for mark in marks])
    return (read & true).total(), read.total(), true.total()


def summary(name: str, counts: Sequence[float]) -> dict[str, float]:
    """With nothing to find and nothing found, all is right."""
    right, given, true = counts
    return {
        f"{name}_f1": 2 * right / (given + true) if given + true else 1.0,
        f"{name}_precision": right / given if given else float(not true),
        f"{name}_recall": right / true if true else 1.0,
    }
