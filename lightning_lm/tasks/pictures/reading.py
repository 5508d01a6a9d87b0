"""Whole pictures to lines of text, by any detector and any recognizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

import numpy as np
from PIL import Image

from lightning_lm.core.prediction import Prediction
from lightning_lm.tasks.pictures.boxes import box_around, grown, join_into_lines, reading_order, size_of

MAX_PIXELS = 4_200_000  # A larger picture is scaled down for the detector.
MARGIN = 0.1  # of a line's height, on each side of its crop
CROP_HEIGHT = 64  # at most
MIN_CONFIDENCE = 0.6  # A region whose characters are less sure than this on average is taken for no text.

Read = Callable[[list[Image.Image]], list[Prediction]]


@dataclass(frozen=True)
class Region:
    box: np.ndarray
    score: float


@runtime_checkable
class Detector(Protocol):
    def regions(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]: ...


@runtime_checkable
class Recognizer(Protocol):
    def reader(self) -> Read: ...


def rank(reading: Prediction) -> float:
    """What readings of one crop are compared by. A word on its side reads as a letter or two."""
    if not reading.prediction:
        return 0
    if sureness := reading.character_confidences:
        return float(np.mean(sureness)) * (1 - 0.5 / len(sureness))
    return (reading.confidence or 0) ** (1 / len(reading.prediction))  # A product favours short texts.


def cut_out(image: Image.Image, box: np.ndarray) -> Image.Image:
    """The box with a margin, set level. Beyond the picture it has the colour of its ground."""
    box = grown(box, MARGIN * min(size_of(box)))
    low, high = np.floor(box.min(0)).clip(0, np.subtract(image.size, 1)), np.ceil(box.max(0))
    part = image.crop((*low.tolist(), *high.clip(low + 1, image.size).tolist()))
    factor = max(int(min(size_of(box)) / CROP_HEIGHT), 1)
    part, box = part.reduce(factor), (box - low) / factor
    ground = np.median(np.asarray(part)[[0, -1]].reshape(2 * part.width, -1), axis=0)
    # Small print is enlarged here, so that it is interpolated only once.
    zoom = max(32 / max(min(size_of(box)), 4), 1)
    size = [max(round(side * zoom), 1) for side in size_of(box)]
    corners = box[[0, 3, 2, 1]].ravel().tolist()
    fill = tuple(ground.astype(int).tolist())
    return part.transform(
        (size[0], size[1]), Image.Transform.QUAD, corners, Image.Resampling.BICUBIC, fillcolor=fill
    )


def _read_boxes(image: Image.Image, boxes: Sequence[np.ndarray], read: Read) -> list[Prediction]:
    """A tall box is also read turned each way, and its corners then start where its text does."""
    tried = []
    for number, box in enumerate(boxes):
        width, height = size_of(box)
        for quarters in (0, 1, 3) if height > 1.3 * width else (0,):
            tried.append((number, np.roll(box, quarters, axis=0)))
    best: dict[int, Prediction] = {}
    for start in range(0, len(tried), 256):
        chunk = tried[start : start + 256]
        for (number, box), reading in zip(
            chunk, read([cut_out(image, box) for _, box in chunk]), strict=True
        ):
            if number not in best or rank(reading) > rank(best[number]):
                best[number] = replace(reading, box=box.tolist())
    return list(best.values())


def _is_text(reading: Prediction, min_confidence: float) -> bool:
    """A recognizer that gives no confidence for each character is always believed."""
    return bool(reading.prediction) and bool(np.mean(reading.character_confidences or 1) >= min_confidence)


def _joined(parts: list[Prediction]) -> Prediction:
    sureness = None
    if all(part.character_confidences for part in parts):
        sureness = [value for part in parts for value in (1.0, *(part.character_confidences or ()))][1:]
    return Prediction(
        " ".join(part.prediction for part in parts),
        min(part.confidence or 0 for part in parts),
        box=box_around(np.concatenate([np.array(part.box) for part in parts])).tolist(),
        character_confidences=sureness,
    )


def read_lines(
    image: Image.Image, regions: Sequence[Region], read: Read, min_confidence: float = MIN_CONFIDENCE
) -> list[Prediction]:
    """In reading order. A line that was found in pieces is read both whole and piece by piece."""
    pieces = _read_boxes(image, [region.box for region in regions], read)
    pieces = [piece for piece in pieces if _is_text(piece, min_confidence)]
    groups = [[pieces[n] for n in line] for line in join_into_lines([np.array(p.box) for p in pieces])]
    joined = [_joined(group) for group in groups if len(group) > 1]
    whole = _read_boxes(image, [np.array(line.box) for line in joined], read)
    lines = [group[0] for group in groups if len(group) == 1]
    lines += [max(pair, key=rank) for pair in zip(joined, whole, strict=True)]
    return in_reading_order(lines, image)


def in_reading_order(lines: Sequence[Prediction], image: Image.Image) -> list[Prediction]:
    """Also keeps the boxes within the picture, and rounds them to pixels."""
    boxes = [np.array(line.box) for line in lines]
    return [
        replace(lines[n], box=boxes[n].clip(0, image.size).round().astype(int).tolist())
        for n in reading_order(boxes)
    ]
