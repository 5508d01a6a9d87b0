"""Reading the likeliest class of each step. `best` [batch, steps] is its log-probability."""

import numpy as np

#: Each row's character positions, and its confidence.
Decoded = tuple[list[list[int]], list[float]]
START, END = 0, 1  # the attention head's tokens


def collapse_ctc(best: np.ndarray, classes: np.ndarray, reserved: int = 1) -> Decoded:
    fresh = np.diff(classes, prepend=0) != 0
    return _characters(classes * fresh, reserved), np.exp(best.sum(1, dtype=np.float64)).tolist()


def until_end(best: np.ndarray, classes: np.ndarray, reserved: int = 2) -> Decoded:
    before_end = (classes == END).cumsum(1) == 0
    characters = _characters(classes * before_end, reserved)
    confidences = np.exp(best.sum(1, dtype=np.float64, where=before_end)).tolist()
    return characters, [value if row else 0.0 for row, value in zip(characters, confidences, strict=True)]


def _characters(classes: np.ndarray, reserved: int) -> list[list[int]]:
    return [[index - reserved for index in row if index >= reserved] for row in classes.tolist()]
