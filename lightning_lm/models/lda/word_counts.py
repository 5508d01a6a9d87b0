"""What both samplers keep while they visit one word: its row spread out, and the changes to it.

The target is p(k) ∝ (n_dk + α_k)(n_wk + β) / (n_k + Vβ), with the counts lacking the token itself.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from lightning_lm.tasks.words.kernels import inlined


class Counts(NamedTuple):
    alpha: np.ndarray  # float32 [K]
    beta: float
    smoothing: float  # Vβ
    totals: np.ndarray  # n_k, this thread's own copy
    word: np.ndarray  # n_wk, all zero between words
    change: np.ndarray
    #: A bit for each changed topic, and one for each 64 of those bits: they give the changes in order.
    marks: np.ndarray
    marked_marks: np.ndarray
    deltas: np.ndarray  # int32 [2, room]: topic and change
    lengths: np.ndarray  # how many of them each visited word has

    @classmethod
    def start(
        cls, alpha: np.ndarray, beta: float, words: int, totals: np.ndarray, starts: np.ndarray
    ) -> "Counts":
        """`starts` bounds the tokens of each word that is to be visited."""
        rows = np.zeros((2, len(alpha)), np.int32)
        marks = (np.zeros(len(alpha) // size + 1, np.uint64) for size in (64, 4096))
        deltas = (
            np.empty((2, 2 * (starts[-1] - starts[0]) + 1), np.int32),
            np.empty(len(starts) - 1, np.int32),
        )
        return cls(alpha, float(beta), float(words * beta), totals.copy(), *rows, *marks, *deltas)


@inlined
def count(c: Counts, topic: int, step: int) -> None:
    c.word[topic] += step
    c.totals[topic] += step
    c.change[topic] += step
    c.marks[np.uint32(topic >> 6)] |= np.uint64(1) << np.uint64(topic & 63)
    c.marked_marks[np.uint32(topic >> 12)] |= np.uint64(1) << np.uint64((topic >> 6) & 63)


@inlined
def write_deltas(c: Counts, row: int, size: int) -> int:
    """Add the word's changes after the first `size` deltas, and give their new number."""
    before = size
    for high in range(len(c.marked_marks)):
        while c.marked_marks[high]:
            low = high * 64 + np.int64(trailing_zeros(c.marked_marks[high]))
            c.marked_marks[high] &= c.marked_marks[high] - np.uint64(1)
            bits, c.marks[low] = c.marks[low], 0
            while bits:
                topic = np.uint32(low * 64 + np.int64(trailing_zeros(bits)))
                bits &= bits - np.uint64(1)
                c.deltas[0, size], c.deltas[1, size] = topic, c.change[topic]
                size += c.change[topic] != 0
                c.change[topic] = 0
    c.lengths[row] = size - before
    return size
