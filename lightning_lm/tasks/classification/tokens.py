"""From texts to a padded batch of token ids, whatever the vocabulary."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from lightning_lm.tasks.classification.settings import TransformerSettings
from lightning_lm.tasks.classification.texts import Text

if TYPE_CHECKING:
    from torch import Tensor

log = logging.getLogger(__name__)
#: The side of a token that is no part of either text, such as a separator.
CONTROL = -1
SHORTEST_BUCKET = 32


class Tokens(NamedTuple):
    """One row before truncation. `sides` is 0 in the first text, 1 in the second, else CONTROL."""

    ids: Sequence[int]
    segments: Sequence[int]
    sides: Sequence[int]


def kept_places(sides: np.ndarray, max_length: int, truncation: str) -> np.ndarray:
    """Which tokens stay. The longer text gives way first, and the second on a tie."""
    keep = sides == CONTROL
    first, second = np.flatnonzero(sides == 0), np.flatnonzero(sides == 1)
    room = max_length - int(keep.sum())
    for_second = min(len(second), max(room // 2, room - len(first)))
    for places, count in ((first, min(len(first), room - for_second)), (second, for_second)):
        # A quarter from the start and the rest from the end: a review tends to end with its verdict.
        head = {"head": count, "tail": 0, "both": count // 4}[truncation]
        keep[places[:head]] = keep[places[len(places) - count + head :]] = True
    return keep


def bucket_length(length: int, max_length: int) -> int:
    """The next of 32, 64, 128 and so on, up to `max_length`."""
    return min(max_length, max(SHORTEST_BUCKET, 1 << (length - 1).bit_length()))


class Tokenizer:
    """A family supplies `tokens` and the padding's id, segment and side."""

    pad_id: int
    pad_segment: ClassVar[int] = 0
    pads_left: ClassVar[bool] = False

    def __init__(self, settings: TransformerSettings) -> None:
        self.max_length, self.truncation = settings.max_length, settings.truncation

    def tokens(self, first: str, second: str | None) -> Tokens:
        raise NotImplementedError

    def row(self, text: Text) -> np.ndarray:
        """`Tokens` as an array [3, length]. An empty second text counts as none."""
        first, second = (text, "") if isinstance(text, str) else text
        first, second = (
            part.encode(errors="replace").decode() for part in (first, second)
        )  # lone surrogates
        return np.array(self.tokens(first, second if second.strip() else None), dtype=np.int64)

    def arrays(self, texts: Sequence[Text], bucketed: bool = False) -> dict[str, np.ndarray]:
        """`ids`, `segments`, `mask` [B, L] and `truncated` [B]. L is the longest row, or its bucket."""
        whole = [self.row(text) for text in texts]
        rows = [row[:2, kept_places(row[2], self.max_length, self.truncation)] for row in whole]
        length = max(1, *(row.shape[1] for row in rows))
        length = bucket_length(length, self.max_length) if bucketed else length
        padded = np.empty((2, len(rows), length), dtype=np.int64)
        padded[0], padded[1] = self.pad_id, self.pad_segment
        mask = np.zeros((len(rows), length), dtype=bool)
        for number, row in enumerate(rows):
            place = slice(length - row.shape[1], None) if self.pads_left else slice(row.shape[1])
            padded[:, number, place], mask[number, place] = row, True
        truncated = np.array([row.shape[1] > self.max_length for row in whole])
        return {"ids": padded[0], "segments": padded[1], "mask": mask, "truncated": truncated}

    def encode(self, texts: Sequence[Text], bucketed: bool = False) -> "dict[str, Tensor]":
        """`arrays`, as tensors."""
        import torch

        return {name: torch.from_numpy(array) for name, array in self.arrays(texts, bucketed).items()}

    def report_truncation(self, truncated: int, rows: int) -> None:
        if truncated:
            log.warning(
                "%s of %s texts are over max_length=%d tokens and were truncated (truncation=%s).",
                *(f"{truncated:,}", f"{rows:,}", self.max_length, self.truncation),
            )
