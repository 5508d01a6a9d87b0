"""Whole pictures to lines of text, by any detector and any recognizer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, runtime_checkable

import numpy as np
from PIL import Image

from lightning_lm.core.prediction import Prediction
from lightning_lm.tasks.pictures.boxes import box_around, grown, join_into_lines, reading_order, size_of

MAX_PIXELS = 4_200_000  # how many the detector sees at once
MARGIN = 0.1  # of a line's height, on each side of its crop
CROP_HEIGHT = 64  # at most
MIN_CONFIDENCE = 0.6  # A region whose characters are less sure than this on average is taken for no text.
UPRIGHT = 0.85  # A line that is less sure than this may be upside down, and is if it then ranks above.
SURE = 0.92  # A page whose longest lines rank above this as they lie is upright.
VOTERS = 8  # how many regions are read to find a page's orientation

Read = Callable[[list[Image.Image]], list[Prediction]]


@dataclass(frozen=True)
class Region:
    box: np.ndarray
    score: float
    #: Of text that is bent: points along its top and its bottom, [n, 2, 2].
    band: np.ndarray | None = None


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
    part, box = _with_contrast(part.reduce(factor)), (box - low) / factor
    ground = np.median(np.asarray(part)[[0, -1]].reshape(2 * part.width, -1), axis=0)
    # Small print is enlarged here, so that it is interpolated only once.
    zoom = max(32 / max(min(size_of(box)), 4), 1)
    size = [max(round(side * zoom), 1) for side in size_of(box)]
    corners = box[[0, 3, 2, 1]].ravel().tolist()
    fill = tuple(ground.astype(int).tolist())
    return part.transform(
        (size[0], size[1]), Image.Transform.QUAD, corners, Image.Resampling.BICUBIC, fillcolor=fill
    )


def unbent(image: Image.Image, band: np.ndarray) -> Image.Image:
    """Each strip of the band is set upright."""
    height = max(np.hypot(*(band[0, 1] - band[0, 0])), 1)
    factor = max(int(height / CROP_HEIGHT), 1)
    xs = np.cumsum([0, *np.hypot(*np.diff(band.mean(1), axis=0).T) * 48 / height + 1]).astype(int).tolist()
    low = band.min((0, 1)).clip(0, np.subtract(image.size, 1)) // 1
    part = image.crop((*low.tolist(), *band.max((0, 1)).clip(low + 1, image.size).tolist())).reduce(factor)
    quads = (np.concatenate([band[:-1], band[1:, ::-1]], 1) - low).reshape(-1, 8) / factor
    mesh = [((x0, 0, x1, 48), quad) for (x0, x1), quad in zip(pairwise(xs), quads.tolist(), strict=True)]
    ground = part.getpixel((0, 0))
    return part.transform(
        (xs[-1], 48), Image.Transform.MESH, mesh, Image.Resampling.BICUBIC, fillcolor=ground
    )


def _with_contrast(crop: Image.Image) -> Image.Image:
    """Recognizers see brightness, in which red on green is blank. One channel then shows the text."""
    spreads = np.asarray(crop).reshape(crop.width * crop.height, -1).std(0)
    if spreads.max() > 3 * np.asarray(crop.convert("L")).std():
        return crop.getchannel(int(spreads.argmax()))
    return crop


def _readings(image: Image.Image, boxes: Sequence[np.ndarray], read: Read) -> Iterator[Prediction]:
    for start in range(0, len(boxes), 256):
        chunk = boxes[start : start + 256]
        for box, reading in zip(chunk, read([cut_out(image, box) for box in chunk]), strict=True):
            yield replace(reading, box=box.tolist())


def _directions(box: np.ndarray) -> tuple[int, int]:
    """The clockwise quarter turns that would set the box's longer side level."""
    width, height = size_of(box)
    return (1, 3) if height > 1.3 * width else (0, 2)


def _may_be_upside_down(reading: Prediction) -> bool:
    """A table's short cells rank low however sure they are, and a square box holds no word."""
    width, height = size_of(np.array(reading.box))
    return width > 1.3 * height and bool(np.mean(reading.character_confidences or rank(reading)) < UPRIGHT)


def _read_regions(image: Image.Image, regions: Sequence[Region], read: Read) -> list[Prediction]:
    """As they lie. Bent text is also read straightened."""
    best = list(_readings(image, [region.box for region in regions], read))
    bent = {n: unbent(image, region.band) for n, region in enumerate(regions) if region.band is not None}
    for n, reading in zip(bent, read(list(bent.values())), strict=True):
        best[n] = max(best[n], replace(reading, box=best[n].box), key=rank)
    return best


def _tried_turned(image: Image.Image, readings: Iterable[Prediction], read: Read) -> list[Prediction]:
    """A tall or unsure box is also read turned, and its corners then start where its text does."""
    best = list(readings)
    boxes = [np.array(reading.box) for reading in best]
    tried = [(n, turn) for n, box in enumerate(boxes) for turn in _directions(box) if turn]
    tried = [(n, turn) for n, turn in tried if turn != 2 or _may_be_upside_down(best[n])]
    turned = _readings(image, [np.roll(boxes[n], turn, axis=0) for n, turn in tried], read)
    for (n, turn), reading in zip(tried, turned, strict=True):
        # A character or two look like others when they are turned.
        if len(reading.prediction) > 2 and rank(reading) > max(rank(best[n]), UPRIGHT * (turn == 2)):
            best[n] = reading
    return best


def _orientation(image: Image.Image, pieces: Sequence[Prediction], read: Read) -> int:
    """The clockwise quarter turns that set the page upright. Its longest regions, read both ways, vote."""
    boxes = [np.array(piece.box) for piece in pieces]
    longest = np.argsort([min(size) / max(size) for size in map(size_of, boxes)], kind="stable")[:VOTERS]
    if not pieces or np.mean([rank(pieces[n]) * (0 in _directions(boxes[n])) for n in longest]) > SURE:
        return 0
    tried = [(boxes[n], turn) for n in longest for turn in _directions(boxes[n])]
    readings = list(_readings(image, [np.roll(box, turn, axis=0) for box, turn in tried], read))
    votes = np.zeros(4)
    for n, ((_, turn), reading) in enumerate(zip(tried, readings, strict=True)):
        if len(reading.prediction) > 2 and rank(reading) > 0.7:
            other_way = readings[n ^ 1]
            votes[turn] += max(rank(reading) - rank(other_way), 0) * len(reading.prediction)
    return int(votes.argmax()) if votes.max() > 2 * votes[0] + 0.5 else 0


def _is_text(reading: Prediction, min_confidence: float) -> bool:
    """A recognizer that gives no confidence for each character is always believed."""
    if len(reading.prediction) == 1 and reading.prediction.isdigit():
        min_confidence *= 2 / 3  # With no neighbours, a clear 0 shares its probability with O and o.
    return bool(reading.prediction) and bool(np.mean(reading.character_confidences or 1) >= min_confidence)


def _joined(parts: list[Prediction]) -> Prediction:
    sureness = None
    if all(part.character_confidences for part in parts):
        sureness = [value for part in parts for value in (1.0, *(part.character_confidences or ()))][1:]
    corners = np.array([part.box for part in parts])
    box, along = box_around(np.concatenate(corners)), corners[0, 1] - corners[0, 0]
    turns = (np.roll(box, turn, axis=0) for turn in range(4))
    return Prediction(
        " ".join(part.prediction for part in parts),
        min(part.confidence or 0 for part in parts),
        box=max(turns, key=lambda box: (box[1] - box[0]) @ along / size_of(box)[0]).tolist(),
        character_confidences=sureness,
    )


def read_page(
    image: Image.Image,
    find: Callable[[Image.Image], list[Region]],
    read: Read,
    min_confidence: float = MIN_CONFIDENCE,
) -> list[Prediction]:
    """The lines of a page that lies any way up, with their boxes in the pixels of `image`.

    A page with none gives one result with no box.
    """
    found = _read_regions(image, find(image), read)
    if turns := _orientation(image, found, read):
        image = image.rotate(-90 * turns, expand=True)
        found = _read_regions(image, find(image), read)
    pieces = [piece for piece in _tried_turned(image, found, read) if _is_text(piece, min_confidence)]
    lines, (width, height) = _lines(image, pieces, read), image.size
    for _ in range(turns):
        lines = [replace(line, box=[[y, width - x] for x, y in line.box or ()]) for line in lines]
        width, height = height, width
    return [replace(line, unreadable=len(found) - len(pieces)) for line in lines or [Prediction("")]]


def _lines(image: Image.Image, pieces: Sequence[Prediction], read: Read) -> list[Prediction]:
    """In reading order. A line that was found in pieces is read both whole and piece by piece."""
    groups = [[pieces[n] for n in line] for line in join_into_lines([np.array(p.box) for p in pieces])]
    joined = [_joined(group) for group in groups if len(group) > 1]
    whole = _readings(image, [np.array(line.box) for line in joined], read)
    lines = [group[0] for group in groups if len(group) == 1]
    lines += [max(pair, key=rank) for pair in zip(joined, whole, strict=True)]
    return in_reading_order(lines, image)


def in_reading_order(lines: Sequence[Prediction], image: Image.Image) -> list[Prediction]:
    """Also keeps the boxes within the picture, and rounds them to pixels."""
    boxes = [np.array(line.box) for line in lines]
    return [
        replace(lines[n], box=boxes[n].clip(0, image.size).round().astype(int).tolist())
        for n in reading_order(boxes, [len(line.prediction) for line in lines])
    ]
