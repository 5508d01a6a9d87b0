"""Batches of rows of like length, so that little of the work is padding."""

from collections.abc import Sequence

import numpy as np


def by_length(lengths: Sequence[int] | np.ndarray, batch_size: int) -> list[np.ndarray]:
    """Row numbers in batches, longest rows first: a batch that is too big for memory fails at once."""
    order = np.argsort(-np.asarray(lengths, dtype=np.int64), kind="stable")
    return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
