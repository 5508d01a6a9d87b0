"""Whole pictures with their text marked: a table, PaddleOCR's list, or a folder of ICDAR's files."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, is_image_name, read_image
from lightning_lm.io.sources import Source, expand, is_hub, walk
from lightning_lm.io.streams import extension
from lightning_lm.io.tables.folders import is_folder
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table

UNREADABLE = ("###", "*")  # ICDAR's mark and PaddleOCR's
PLACEHOLDERS = ("TEMPORARY", "待识别", "无法识别")  # PPOCRLabel's, in a box that was not transcribed
PADDLE_LISTS = ("Label.txt", "det_gt.txt")
_NUMBER = r"\s*-?\d+(?:\.\d+)?\s*"
_CORNERS = re.compile(rf"((?:{_NUMBER},){{7}}{_NUMBER}),(.*)")  # ICDAR 2015
_SIDES = re.compile(r'\s*(-?\d+),? ?(-?\d+),? ?(-?\d+),? ?(-?\d+),? ?"(.*)"\s*')  # ICDAR 2013
_MORE_POINTS = re.compile(rf"({_NUMBER}),({_NUMBER}),((?:{_NUMBER},){{2}})?")
_DIFFICULTY = re.compile(r'([01]),"(.*)"')  # RCTW
_SCRIPT = re.compile("(?:Arabic|Bangla|Chinese|Hindi|Japanese|Korean|Latin|Mixed|None|Symbols),")


@dataclass(frozen=True)
class Mark:
    """A word or a line, and its outline [points, 2] as x and y. With no text it counts neither way."""

    text: str
    points: np.ndarray


class MarkedPicture:
    """Not a dataclass, which Lightning would take apart when it moves a batch to a device."""

    def __init__(self, name: str, source: ImageSource, marks: list[Mark]) -> None:
        self.name, self.source, self.marks = name, source, marks

    def image(self) -> Image.Image:
        return read_image(self.source, self.name)

    def check(self) -> None:
        """The picture must open, and its marks must lie on it."""
        size = self.image().size
        for mark in self.marks:
            if (mark.points.min(0) >= size).any() or (mark.points.max(0) <= 0).any():
                raise UserError(
                    f"The mark of {mark.text or 'unreadable text'!r} lies outside {self.name}, which is "
                    f"{size[0]} by {size[1]} pixels. Was the picture scaled or turned after it was marked?"
                )
        if self.marks and max(mark.points.max() for mark in self.marks) <= 1:
            raise UserError(f"The marks of {self.name} are shares of its size. Give them in pixels.")


def read_pictures(
    source: Source, options: ReadOptions = NO_OPTIONS, *, unmarked: bool = False
) -> list[MarkedPicture]:
    """With `unmarked`, plain images will do too, and stand for pictures that have no text."""
    pictures: list[MarkedPicture] = []
    for item in expand(source):
        if not isinstance(item, str) or is_hub(item):
            pictures += _from_table(item, options)
        elif is_folder(item):
            pictures += _from_folder(item, options, unmarked)
        elif is_image_name(item) and unmarked:
            pictures.append(MarkedPicture(item, item, []))
        elif is_image_name(item):
            raise UserError(f"{item} is a picture alone. Name the folder or the list that marks its text.")
        elif options.format == "paddleocr" or extension(item) == ".txt":
            pictures += _from_paddle(item, options)
        else:
            pictures += _from_table(item, options)
    if not pictures:
        raise UserError("The source of marked pictures is empty.")
    return pictures


def _mark(text: Any, points: Any, place: str) -> Mark:
    try:
        outline = np.array(points, dtype=float).reshape(-1, 2)
    except (TypeError, ValueError):
        outline = np.zeros((0, 2))
    if len(outline) < 3 or not np.isfinite(outline).all():
        raise UserError(f"{place}: an outline needs x and y of three points or more, not {str(points)[:80]}.")
    text = "" if text is None else str(text).strip()
    return Mark("" if text in UNREADABLE else text, outline)


def _text_of(item: dict[str, Any]) -> Any:
    text = item["text" if "text" in item else "transcription"]
    return None if item.get("difficult") or item.get("transcription") in PLACEHOLDERS else text


def _marks(items: Any, place: str) -> list[Mark]:
    """From a list of objects, or from its JSON, as in a cell of a CSV file."""
    try:
        items = json.loads(items) if isinstance(items, str) else items
        pairs = [(_text_of(each), each["points"]) for each in items]
    except (AttributeError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise UserError(
            f'{place}: expected a list like [{{"text": "EXIT", "points": [[x, y], ...]}}], not '
            f"{str(items)[:60]!r}."
        ) from error
    return [_mark(text, points, place) for text, points in pairs]


def _lines(location: str, options: ReadOptions) -> Iterator[tuple[str, str]]:
    """The place and the text of each line that is not blank."""
    if not storage.read_bytes(location).strip():  # a picture with no text
        return
    (part,) = open_table(location, ReadOptions(format="text", encoding=options.encoding)).parts
    yield from ((f"{location}, line {n}", row["text"]) for n, row in part.records() if row["text"].strip())


def _located(path: str, listed_in: str, options: ReadOptions) -> str:
    path = path.strip().replace("\\", "/")
    if storage.is_url(path) or os.path.isabs(path):
        return path
    folder = options.image_folder or os.path.dirname(listed_in) or "."
    own_name, _, rest = path.partition("/")
    if own_name == os.path.basename(storage.absolute(folder)) and not storage.exists(f"{folder}/{path}"):
        path = rest  # PPOCRLabel starts its paths with the name of the list's own folder.
    return storage.join(folder, path)


def _from_paddle(location: str, options: ReadOptions) -> Iterator[MarkedPicture]:
    for place, line in _lines(location, options):
        path, tab, marks = line.partition("\t")
        if not tab:
            raise UserError(
                f"{place}: expected a picture's path, a tab and a JSON list, as PaddleOCR writes. For "
                "ICDAR's files, name the folder that holds them and the pictures."
            )
        path = _located(path, location, options)
        yield MarkedPicture(path, path, _marks(marks, place))


def _from_table(source: Source, options: ReadOptions) -> Iterator[MarkedPicture]:
    (part,) = open_table(source, options).parts
    column = str(options.label_column or "words")
    if not {"image", column} <= set(part.columns):
        raise UserError(
            f"{part.name} needs the columns 'image' and {column!r}, and has {part.columns[:20]}. The second "
            "lists each picture's words, with their text and points; data.label_column= names another."
        )
    for number, row in part.records():
        image: Any = row.get("image")
        place = part.place(number)
        if isinstance(image, dict):
            image = image.get("bytes") or image.get("path")
        if isinstance(image, str | os.PathLike):
            image = _located(os.fspath(image), source if isinstance(source, str) else "", options)
        name = image if isinstance(image, str) else str(row.get("name") or place)
        yield MarkedPicture(name, image, _marks(row.get(column), place))


def _from_folder(folder: str, options: ReadOptions, unmarked: bool) -> Iterator[MarkedPicture]:
    files = list(walk(folder, ()))
    if lists := [file for file in files if os.path.basename(file) in PADDLE_LISTS]:
        for file in lists:
            yield from _from_paddle(file, options)
        return
    texts: dict[str, list[str]] = {}
    for file in files:
        if file.endswith(".txt"):
            texts.setdefault(_stem(file).removeprefix("gt_"), []).append(file)
    for image in filter(is_image_name, files):
        found = texts.get(_stem(image)) or texts.get(os.path.basename(image), [])
        if len(found) > 1:
            raise UserError(f"Both {found[0]} and {found[1]} may mark {image}. Name a folder with only one.")
        if not found and extension(image) == ".pdf":  # such as the set's description
            continue
        if not found and not unmarked:
            raise UserError(
                f"{image} has no gt_{_stem(image)}.txt anywhere in {folder}. "
                "If it has no text, add an empty one."
            )
        yield MarkedPicture(image, image, _icdar_marks(found[0], options) if found else [])


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]


def _icdar_marks(file: str, options: ReadOptions) -> list[Mark]:
    marks = [_icdar_mark(line, place) for place, line in _lines(file, options)]
    texts = [mark.text for mark in marks]
    if all(map(_SCRIPT.match, texts)):  # ICDAR's MLT puts the script before the text
        texts = [text.partition(",")[2] for text in texts]
    elif all(map(_DIFFICULTY.fullmatch, texts)):
        texts = [text[3:-1] if text.startswith("0") else "" for text in texts]
    return [_mark(text, mark.points, file) for text, mark in zip(texts, marks, strict=True)]


def _icdar_mark(line: str, place: str) -> Mark:
    if found := _CORNERS.fullmatch(line):
        mark = _mark(found[2], found[1].split(","), place)
        if not _has_more_points(mark):
            return mark
    elif found := _SIDES.fullmatch(line):
        left, top, right, bottom = found.groups()[:4]
        return _mark(
            found[5].replace('\\"', '"'), [left, top, right, top, right, bottom, left, bottom], place
        )
    raise UserError(
        f'{place}: expected x1,y1,x2,y2,x3,y3,x4,y4,text or left,top,right,bottom,"text". Give outlines of '
        "more points, and texts that begin like a point, in a table or in PaddleOCR's list."
    )


def _has_more_points(mark: Mark) -> bool:
    """Two numbers, as in 1,250,000, are text only if they would be a point far from the other four."""
    if not (found := _MORE_POINTS.match(mark.text)):
        return False
    distances = np.hypot(*(mark.points - (float(found[1]), float(found[2]))).T)
    return bool(found[3] or distances.min() <= np.ptp(mark.points, axis=0).max())
