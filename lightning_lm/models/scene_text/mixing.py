"""Endless streams of training samples, and batches that mix them by ratio.

A sample depends only on the seed, its stream and its position there, so any batch can be made afresh.
"""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.collator import ImageCollator
from lightning_lm.models.scene_text.network import to_batch
from lightning_lm.tasks.pictures.augment import augment
from lightning_lm.tasks.pictures.image_sets import ImageSet

log = logging.getLogger(__name__)

CHECKED_IMAGES = 20_000
Rows = list[tuple[ImageSet, np.ndarray]]


class Stream(Protocol):
    def __getitem__(self, position: int) -> tuple[Image.Image, str]: ...


class SyntheticStream:
    def __init__(self, draw: Callable[[random.Random], tuple[Image.Image, str]], seed: str) -> None:
        self.draw, self.seed = draw, seed

    def __getitem__(self, position: int) -> tuple[Image.Image, str]:
        return self.draw(random.Random(f"{self.seed} {position}"))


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


def usable_rows(images: ImageSet, indices: np.ndarray, collator: ImageCollator) -> dict[int, np.ndarray]:
    """The rows that the network can learn from, by the width of their batches. The others are reported.

    The images of a large set are not opened here. `RealStream` reports those as it meets them, and their
    shapes are taken from the lengths of their labels.
    """
    problems: dict[str, list[int]] = defaultdict(list)
    kept: dict[int, list[int]] = defaultdict(list)
    shape, is_large = collator.preprocess, len(indices) > CHECKED_IMAGES
    widths = shape.training_widths()
    per_character = _aspect_per_character(images, indices) if is_large and shape.widen else 0.0
    for index in indices.tolist():
        label = images.label(index)
        if not label:
            problem = "have no label"
        elif collator.charset.missing(label):
            problem = "have characters outside the charset (model.charset=auto takes it from the labels)"
        elif not (width := next((width for width in widths if collator.fits(label, width)), 0)):
            problem = (
                "have labels too long for the model (raise model.width, or for attention model.max_length)"
            )
        elif (aspect := per_character * len(label) if is_large else _aspect(images, index)) is None:
            problem = "are missing or damaged images"
        else:
            natural = shape.width_for(aspect)
            kept[max(width, min(widths, key=lambda each: abs(each - natural)))].append(index)
            continue
        problems[problem].append(index)
    reports = [
        f"{len(rows):,} of {len(indices):,} rows {problem}, such as "
        + ", ".join(f"{images.label(index)[:40]!r} ({images.place(index)})" for index in rows[:3])
        for problem, rows in problems.items()
    ]
    if not kept:
        raise UserError(f"{images.name} has nothing to train on: {'; '.join(reports)}.")
    for report in reports:
        log.warning("Left out of training from %s: %s.", images.name, report)
    return {width: np.array(rows) for width, rows in kept.items()}


def _aspect(images: ImageSet, index: int) -> float | None:
    try:
        image = images.image(index)
    except UserError:
        return None
    return image.width / image.height


def _aspect_per_character(images: ImageSet, indices: np.ndarray) -> float:
    sample = indices[:: len(indices) // 200 + 1].tolist()
    return float(np.median([(_aspect(images, i) or 0) / max(len(images.label(i)), 1) for i in sample]))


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


@dataclass
class Shelf:
    """The streams whose samples are stretched to one width, and their shares of all batches."""

    width: int
    streams: list[Stream] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)


def training_batch(
    shelves: list[Shelf], size: int, parts: int, collator: ImageCollator, key: tuple[int, int]
) -> dict[str, Any]:
    """One part of a global batch. A wider batch has fewer images, so that each takes the same memory."""
    step, part = key
    ((number, step),) = mixed_batch([sum(shelf.weights) for shelf in shelves], step, 1)
    shelf, shape = shelves[number], collator.preprocess
    size = max(size * shape.width // shelf.width, parts)
    places = mixed_batch(shelf.weights, step, size)[part::parts]
    images, texts = zip(*(shelf.streams[stream][position] for stream, position in places), strict=True)
    pixels = [shape(image, width=shelf.width) for image in images]
    return {"images": to_batch(pixels), **collator.labelled(texts)}
