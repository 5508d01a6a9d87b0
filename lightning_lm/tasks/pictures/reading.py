"""Whole pictures to lines of text, by any detector and any recognizer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, runtime_checkable

import numpy as np
from PIL import Image, ImageStat

from lightning_lm.core.prediction import Prediction
from lightning_lm.tasks.pictures.boxes import box_around, grown, join_into_lines, reading_order, size_of

MAX_PIXELS = 4_200_000  # how many the detector sees at once
MARGIN = 0.1  # of a line's height, on each side of its crop
CROP_HEIGHT = 64  # at most
MIN_CONFIDENCE = 0.6  # A region whose characters are less sure than this on average is taken for no text.
UPRIGHT = 0.85  # A line that is less sure than this may be upside down, and is if it then ranks above.
VOTERS = 8  # This many of a page's longest regions decide which way up it is,
LEGIBLE = 0.7  # by their readings that rank above this.

Find = Callable[[Image.Image], list["Region"]]
Read = Callable[[list[Image.Image]], list[Prediction]]
Ways = dict[int, Prediction]  # a region's readings, by the clockwise quarter turns that it was given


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
    variances = ImageStat.Stat(crop).var
    if max(variances) > 9 * ImageStat.Stat(crop.convert("L")).var[0]:
        return crop.getchannel(int(np.argmax(variances)))
    return crop


def _readings(image: Image.Image, boxes: Sequence[np.ndarray], read: Read) -> Iterator[Prediction]:
    for start in range(0, len(boxes), 256):
        chunk = boxes[start : start + 256]
        for box, reading in zip(chunk, read([cut_out(image, box) for box in chunk]), strict=True):
            yield replace(reading, box=box.tolist())


def _turns_to_try(reading: Prediction) -> tuple[int, ...]:
    """Clockwise quarters. A table's short cells rank low however sure, and a square box holds no word."""
    width, height = size_of(np.array(reading.box))
    if height > 1.3 * width:
        return 1, 3
    is_unsure = np.mean(reading.character_confidences or rank(reading)) < UPRIGHT
    return (2,) if is_unsure and width > 1.3 * height else ()


def _read_regions(image: Image.Image, regions: Sequence[Region], read: Read) -> list[Prediction]:
    """As they lie. Bent text is also read straightened."""
    best = list(_readings(image, [region.box for region in regions], read))
    bent = {n: unbent(image, region.band) for n, region in enumerate(regions) if region.band is not None}
    for n, reading in zip(bent, read(list(bent.values())), strict=True):
        best[n] = max(best[n], replace(reading, box=best[n].box), key=rank)
    return best


def _every_way(image: Image.Image, regions: Sequence[Region], read: Read) -> list[Ways]:
    """A tall or unsure box is also read turned, and its corners then start where its text does."""
    found = [{0: reading} for reading in _read_regions(image, regions, read)]
    tried = [(ways, turn) for ways in found for turn in _turns_to_try(ways[0])]
    boxes = [np.roll(np.array(ways[0].box), turn, axis=0) for ways, turn in tried]
    for (ways, turn), reading in zip(tried, _readings(image, boxes, read), strict=True):
        ways[turn] = reading
    return found


def _best_way(ways: Ways) -> Prediction:
    """A character or two look like others when they are turned."""
    turned = [way for turn, way in ways.items() if turn != 2 or rank(way) > UPRIGHT]
    return max([ways[0], *(way for way in turned if len(way.prediction) > 2)], key=rank)


def _votes(voters: Iterable[Ways]) -> np.ndarray:
    """For each turn. A legible word votes with its length, times its lead over the opposite way."""
    votes = np.zeros(4)
    for ways in voters:
        for turn, way in ways.items():
            if len(way.prediction) > 2 and rank(way) > LEGIBLE:
                opposite = ways.get(turn ^ 2, Prediction(""))
                votes[turn] += max(rank(way) - rank(opposite), 0) * len(way.prediction)
    return votes


def _upright(image: Image.Image, find: Find, read: Read) -> tuple[int, Image.Image, list[Ways]]:
    """The clockwise quarter turns that set the page upright, the page so turned, and its regions."""

    def sample(turns: int) -> tuple[Image.Image, list[Ways], list[Region]]:
        """The longest regions are read, and the others wait."""
        page = image.rotate(-90 * turns, expand=True) if turns else image
        regions = sorted(find(page), key=lambda region: min(size := size_of(region.box)) / max(size))
        return page, _every_way(page, regions[:VOTERS], read), regions[VOTERS:]

    page, voters, others = sample(0)
    votes = _votes(voters)
    if not votes.any() and len(voters) > VOTERS / 2:  # On its side, close print can look like rows of noise.
        votes = np.roll(_votes(sample(1)[1]), 1)
    if turns := int(votes.argmax()) if votes.max() > 2 * votes[0] + 0.5 else 0:
        page, voters, others = sample(turns)
    return turns, page, voters + _every_way(page, others, read)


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
    image: Image.Image, find: Find, read: Read, min_confidence: float = MIN_CONFIDENCE
) -> list[Prediction]:
    """The lines of a page that lies any way up, with their boxes in the pixels of `image`.

    A page with none gives one result with no box.
    """
    turns, image, found = _upright(image, find, read)
    pieces = [piece for piece in map(_best_way, found) if _is_text(piece, min_confidence)]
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
