"""Endless streams of training samples, and batches that mix them by ratio.

A sample depends only on the seed, its stream and its position there, so any batch can be made afresh.
"""

import logging
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.augment import augment
from lightning_lm.models.scene_text.collator import ImageCollator
from lightning_lm.models.scene_text.image_sets import ImageSet
from lightning_lm.models.scene_text.synthetic import SyntheticWords

log = logging.getLogger(__name__)

CHECKED_IMAGES = 20_000
Rows = list[tuple[ImageSet, np.ndarray]]


class Stream(Protocol):
    def __getitem__(self, position: int) -> tuple[Image.Image, str]: ...


class SyntheticStream:
    def __init__(self, words: SyntheticWords, seed: str) -> None:
        self.words, self.seed = words, seed

    def __getitem__(self, position: int) -> tuple[Image.Image, str]:
        return self.words.sample(random.Random(f"{self.seed} {position}"))


class RealStream:
    """Pass after pass over some sets' rows, each in a new order. `height` asks for augmentation."""

    def __init__(self, rows: Rows, seed: str, mode: str, height: int | None) -> None:
        self.rows, self.seed, self.mode, self.height = rows, seed, mode, height
        self._starts = np.cumsum([0, *(len(indices) for _, indices in rows)])
        self._order: tuple[int, np.ndarray] | None = None
        self._unreadable: set[str] = set()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _row(self, position: int) -> tuple[ImageSet, int]:
        epoch, offset = divmod(position, len(self))
        if self._order is None or self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([*self.seed.encode(), epoch]).permutation(len(self))
        row = self._order[1][offset]
        which = int(np.searchsorted(self._starts, row, side="right")) - 1
        images, indices = self.rows[which]
        return images, int(indices[row - self._starts[which]])

    def __getitem__(self, position: int) -> tuple[Image.Image, str]:
        for spare in range(100):
            images, index = self._row(position + spare)
            try:
                image = images.image(index).convert(self.mode)
            except UserError as error:
                if str(error) not in self._unreadable:
                    self._unreadable.add(str(error))
                    log.warning("%s Left out of training (%d so far).", error, len(self._unreadable))
                continue
            if self.height:
                image = augment(image, random.Random(f"{self.seed} {position}"), self.height)
            return image, images.label(index)
        raise UserError(f"100 images in a row of {images.name} cannot be read. Check its paths.")


def usable_rows(images: ImageSet, indices: np.ndarray, collator: ImageCollator) -> np.ndarray:
    """The rows that the network can learn from. The others are reported.

    The images of a large set are not opened here; `RealStream` reports those as it meets them.
    """
    problems: dict[str, list[int]] = defaultdict(list)
    kept = np.ones(len(indices), bool)
    for at, index in enumerate(indices.tolist()):
        label = images.label(index)
        if not label:
            problem = "have no label"
        elif collator.charset.missing(label):
            problem = "have characters outside the charset (model.charset=auto takes it from the labels)"
        elif not collator.fits(label):
            problem = (
                "have labels too long for the model (raise model.width, or for attention model.max_length)"
            )
        elif len(indices) <= CHECKED_IMAGES and not _is_readable(images, index):
            problem = "are missing or damaged images"
        else:
            continue
        problems[problem].append(index)
        kept[at] = False
    reports = [
        f"{len(rows):,} of {len(indices):,} rows {problem}, such as "
        + ", ".join(f"{images.label(index)[:40]!r} ({images.place(index)})" for index in rows[:3])
        for problem, rows in problems.items()
    ]
    if not kept.any():
        raise UserError(f"{images.name} has nothing to train on: {'; '.join(reports)}.")
    for report in reports:
        log.warning("Left out of training from %s: %s.", images.name, report)
    return indices[kept]


def _is_readable(images: ImageSet, index: int) -> bool:
    try:
        images.image(index)
    except UserError:
        return False
    return True


def taken(weights: Sequence[float], total: int) -> list[int]:
    """How many of the first `total` samples each stream gives. No count ever falls as `total` grows."""
    counts = []
    for index, weight in enumerate(weights):
        counts.append(int(total * (weight / sum(weights[index:]))))
        total -= counts[-1]
    return counts


def mixed_batch(weights: Sequence[float], step: int, size: int) -> list[tuple[int, int]]:
    """The stream and position of each sample in the global batch `step`."""
    spans = zip(taken(weights, step * size), taken(weights, (step + 1) * size), strict=True)
    return [(stream, position) for stream, span in enumerate(spans) for position in range(*span)]
