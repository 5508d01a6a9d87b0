"""Batches of rows of like length, so that little of the work is padding."""

import sys
from collections.abc import Sequence

import numpy as np


def by_length(
    lengths: Sequence[int] | np.ndarray, batch_size: int, padded_size: int = sys.maxsize
) -> list[np.ndarray]:
    """Row numbers in batches, longest rows first: a batch that is too big for memory fails at once.

    A batch has fewer rows where their number times the longest would pass `padded_size`.
    """
    lengths = np.asarray(lengths, dtype=np.int64)
    order, batches, start = np.argsort(-lengths, kind="stable"), [], 0
    while start < len(order):
        rows = max(1, min(batch_size, padded_size // max(1, int(lengths[order[start]]))))
        batches.append(order[start : start + rows])
        start += rows
    return batches
