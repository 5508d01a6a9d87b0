"""From a data source to sets of word images: lists, tables, LMDB, `hf:` sets, folders and single files."""

import logging
import math
import os
import re
from dataclasses import replace
from itertools import islice

import numpy as np
from PIL import Image

from lightning_lm.errors import UserError, unknown
from lightning_lm.io import storage
from lightning_lm.io.images import Readable, file_content, is_image_name
from lightning_lm.io.memory import is_instance
from lightning_lm.io.sources import STDIN, Source, expand, is_hub, listing, walk
from lightning_lm.io.streams import extension
from lightning_lm.io.tables.arrow_rows import HubSet
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.column_names import plain, words
from lightning_lm.io.tables.delimited import DelimitedFile
from lightning_lm.io.tables.folders import is_folder
from lightning_lm.io.tables.memory_rows import DatasetPart, MemoryPart
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.rows import Part
from lightning_lm.io.tables.sheets import Sheet
from lightning_lm.tasks.pictures import layouts
from lightning_lm.tasks.pictures.image_sets import DatasetImages, ImageSet, LmdbSet

log = logging.getLogger(__name__)

#: In a folder, the first of these files speaks for everything beside and below it.
INDEXES = ("data.mdb", "gt.txt", "labels.csv", "metadata.csv", "metadata.jsonl")
#: These names have other uses too, so they count only where labels are needed and none of the above is there.
LIKELY_INDEXES = ("rec_gt.txt", "labels.json", "labels.txt", "label.txt", "labels.tsv")
LABEL_NAMES = ("label", "text", "word", "words", "transcription", "transcript", "gt", "groundtruth", "labels")
_IMAGE_NAMES = ("image", "img", "imagepath", "imgpath", "filename", "file", "path")
_NOT_LABELS = {"id", "index", "score", "confidence", "script", "language", "split", "width", "height"}
_TEXT_FILES = (".txt", ".csv", ".tsv")
_TYPED_TABLES = (".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
_NO_IMAGES = (*_TEXT_FILES, *_TYPED_TABLES, ".md", ".html", ".xml", ".yaml", ".yml")
# The start of an object or of a list's items, in JSON or as Python prints it.
_STRUCTURE = re.compile(r"""(\[\s*)?\{\s*["'][^"']+["']\s*:|\[\s*(\[\s*\d|["'].*["']\s*\]$)""")
_IMAGES_TRIED = 200


def open_sets(source: Source, options: ReadOptions = NO_OPTIONS, *, labelled: bool) -> list[ImageSet]:
    """One set for each list, table or database. Unless `labelled`, plain images will do too."""
    sets: list[ImageSet] = []
    for item in expand(source):
        if not isinstance(item, str) or is_hub(item):
            sets.append(_checked(_from_table(item, options), labelled))
        elif is_folder(item):
            sets += _open_folder(item, options, labelled)
        elif _is_index(item, options, labelled):
            sets.append(_open_index(item, options, labelled))
        else:
            sets.append(_unlabelled(item, [item], labelled))
    return sets


def _is_index(location: str, options: ReadOptions, labelled: bool) -> bool:
    if location == STDIN or extension(location) in (".mdb", *_TEXT_FILES, *_TYPED_TABLES):
        return True
    return not is_image_name(location) and (labelled or options.format is not None)


def _unlabelled(name: str, files: list[str], labelled: bool, hint: str = "") -> ImageSet:
    if labelled:
        raise _no_labels(name, hint)
    return ImageSet(name, [{"image": file} for file in files], label_column=None)


def _no_labels(name: str, hint: str = "") -> UserError:
    return UserError(
        f"{name} has no labels. Give a gt.txt whose lines are an image's path, a tab and its text, or a "
        f"table with both.{hint}"
    )


def _open_folder(folder: str, options: ReadOptions, labelled: bool) -> list[ImageSet]:
    indexes: tuple[str, ...] = () if options.format == "tesstrain" else INDEXES
    files = list(walk(folder, indexes))
    if options.format == "tesstrain":
        pairs = layouts.label_files(files, (".gt.txt", ".txt"))
    else:
        pairs = layouts.label_files(files, (".gt.txt",))
        if labelled and not pairs and not any(os.path.basename(file) in INDEXES for file in files):
            indexes = LIKELY_INDEXES
            files = list(walk(folder, indexes))

    lists = [file for file in files if os.path.basename(file) in indexes]
    loose = [file for file in files if is_image_name(file) and file not in pairs]
    used = {*lists, *loose, *pairs, *pairs.values()}
    others = [file for file in files if file not in used]
    if loose and not labelled:  # Whatever is no text or table may be an image, and gets a row.
        others = [file for file in others if extension(file) in _NO_IMAGES]
        passed_over = used.difference(loose).union(others)
        loose = [file for file in files if file not in passed_over]
    sets = [_open_index(file, options, labelled) for file in lists]
    if pairs:
        rows = [{"image": image, "label": _label_in(file, options)} for image, file in pairs.items()]
        sets.append(ImageSet(folder, rows))

    hint = ""
    if others:
        log.info("Skipped %d files that are not named as images, such as %s.", len(others), others[0])
        hint = (
            f" If {others[0]} lists the images, name that file. If each image has a .txt file with its "
            "label, set data.format=tesstrain."
        )
    if not sets and not loose:
        raise UserError(f"{folder} holds no images and none of {', '.join(INDEXES)}.{hint}")
    if loose and labelled and sets:
        log.warning("Left out %d images that have no labels, such as %s.", len(loose), loose[0])
    elif loose:
        sets.append(_unlabelled(folder, loose, labelled, hint))
    return sets


def _lines(location: str, options: ReadOptions) -> layouts.Lines:
    (part,) = open_table(location, ReadOptions(format="text", encoding=options.encoding)).parts
    return {number: row["text"] for number, row in part.records() if row["text"]}


def _label_in(file: str, options: ReadOptions) -> str:
    lines = _lines(file, options)
    if len(lines) > 1:
        raise UserError(f"{file}, line {list(lines)[1]}: an image's label is one line of text.")
    return "".join(lines.values())


def _open_index(location: str, options: ReadOptions, labelled: bool) -> ImageSet:
    if location.endswith(".mdb"):
        return _checked(LmdbSet(os.path.dirname(location) or "."), labelled)
    if options.format in ("lmdb", "tesstrain"):
        raise UserError(f"data.format={options.format} is the layout of a folder, and {location} is a file.")
    layout = options.format
    may_be_a_list = layout is None and options.separator is None and extension(location) not in _TYPED_TABLES
    if not may_be_a_list and layout not in layouts.LINE_LAYOUTS:
        return _checked(_from_table(location, options), labelled)

    lines = _lines(location, options)
    if not lines:
        raise UserError(f"{location} is empty.")
    layout = layout or layouts.find_layout(lines, location, labelled=labelled)
    if layout is None and location == STDIN:
        raise UserError("Standard input is no plain list of images. Name its layout with data.format=.")
    if layout is None:
        try:
            images = _from_table(location, _as_csv(options, lines))
        except UserError as error:
            if not any("," in line for line in lines.values()):
                raise
            raise UserError(
                f"{error} If all that follows a path and a comma is the label, set data.format=easyocr."
            ) from error
    else:
        log.info("Reading the images listed in %s (%s).", location, layout)
        rows = list(layouts.list_rows(lines, location, layout))
        label_column = "label" if any("label" in row for row in rows) else None
        images = ImageSet(
            location, rows, "image", label_column, options.image_folder or os.path.dirname(location)
        )
    return _checked(images, labelled)


def _as_csv(options: ReadOptions, lines: layouts.Lines) -> ReadOptions:
    """A comma after an image's name is a separator, even with a space after it, as in prose."""
    second = next(islice(lines.values(), 1, None), "")
    has_comma = is_image_name(second.partition(",")[0]) and "," in second
    return replace(options, format="csv", separator="," if has_comma else None)


def _from_table(source: Source, options: ReadOptions) -> ImageSet:
    layout = options.format
    if layout in ("doctr", "mmocr"):
        options = replace(options, format="json")
    (part,) = open_table(source, options).parts
    folder = options.image_folder or _own_folder(part)
    if layout == "mmocr" or layouts.is_mmocr(part):
        return ImageSet(part.name, list(layouts.mmocr_rows(part)), folder=folder)
    if layout == "doctr" or layouts.is_doctr(part):
        if not options.image_folder and is_folder(storage.join(folder or ".", "images")):
            folder = storage.join(folder or ".", "images")
        return ImageSet(part.name, list(layouts.doctr_rows(part)), folder=folder)

    image, others = _image_column(part)
    if options.header is None and _header_is_data(part, image):
        (part,) = open_table(source, replace(options, header=False)).parts
        image, others = _image_column(part)
    label = _label_column(part, others, options)
    log.info("Reading %s: images in %r, labels in %r.", part.name, image, label)
    if isinstance(part, HubSet):
        return DatasetImages(part.name, part.dataset, image, label, folder)
    if isinstance(part, DatasetPart) and part.data.format["type"] != "custom":
        return DatasetImages(part.name, part.data, image, label, folder)
    if isinstance(part, DelimitedFile | Sheet):
        _refuse_title(part, image, folder)
    rows = [row for _, row in part.records()]
    for row in rows:
        if isinstance(row.get(image), Readable):  # An open file cannot be sent to a loader's worker.
            row[image] = file_content(row[image])
    return ImageSet(part.name, rows, image, label, folder)


def _header_is_data(part: Part, image: str) -> bool:
    """Whether the row that the table reader took for a header names a file, such as a.png or crop_0."""
    if not isinstance(part, DelimitedFile | Sheet):
        return False
    if any(map(is_image_name, part.columns)):
        return True
    numbered = [re.fullmatch(r"(column_)?\d+", name) for name in part.columns]  # by the reader, or by pandas
    return not all(numbered) and any(map(str.isdigit, image))


def _refuse_title(part: Part, image: str, folder: str) -> None:
    """With no header below it, the table reader takes a title for a row."""
    number, row = next(part.records(), (0, {}))
    path = cell_text(row.get(image)).strip()
    if not path or is_image_name(path) or storage.is_url(path) or storage.exists(os.path.join(folder, path)):
        return
    if any(_is_path(other[image]) for other in part.sample()):
        raise UserError(f"{part.place(number)}: {path[:60]!r} is not an image. If it is a title, delete it.")


def _own_folder(part: Part) -> str:
    if isinstance(part, MemoryPart):
        return ""
    if isinstance(part, HubSet):
        folder = part.name.removeprefix("hf:").partition(":")[0]
        return folder if os.path.isdir(folder) else ""
    return os.path.dirname(part.name)


def _is_embedded(value: object) -> bool:
    if isinstance(value, dict):
        return "bytes" in value
    if isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor"):
        return np.ndim(value) >= 2  # type: ignore[arg-type]
    return isinstance(value, bytes | bytearray | Image.Image | Readable)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and is_image_name(os.fspath(value).strip())


def _image_column(part: Part) -> tuple[str, list[str]]:
    """Also gives the columns that hold no images."""
    first = [row for _, row in islice(part.records(), 20)]
    embedded = [column for column in part.columns if any(_is_embedded(row.get(column)) for row in first)]
    paths = [column for column in part.columns if any(_is_path(row.get(column)) for row in first)]
    paths.sort(key=lambda column: extension(cell_text(first[0].get(column))) == ".pdf")  # crops' sources
    named = [column for column in part.columns if plain(column) in _IMAGE_NAMES]
    images = embedded + paths or named
    if not images:
        raise UserError(f"{part.name} has no column of images or image paths among {part.columns[:20]}.")
    others = [column for column in part.columns if column not in images or plain(column) in LABEL_NAMES]
    return images[0], [column for column in others if column != images[0]]


def _label_column(part: Part, others: list[str], options: ReadOptions) -> str | None:
    if (named := options.label_column or options.text_column) is not None:
        if named not in part.columns:
            raise UserError(f"{part.name}, data.label_column: {unknown('column', named, part.columns)}")
        return str(named)
    if likely := [column for name in LABEL_NAMES for column in others if plain(column) == name]:
        return likely[0]
    filled = [column for column in others if any(row.get(column) not in (None, "") for row in part.sample())]
    if len(filled) == 1 and not _NOT_LABELS.intersection(words(filled[0])):
        return filled[0]
    return None


def _checked(images: ImageSet, labelled: bool) -> ImageSet:
    if not len(images):
        raise UserError(f"{images.name} is empty.")
    if labelled and images.label_column is None:
        row = images.row(0)
        cells = [f"{key} ({str(row[key])[:20]!r})" for key in row if key != images.image_column]
        hint = f" Name the labels' column with data.label_column=, of: {', '.join(cells[:12])}."
        raise _no_labels(images.name, hint if cells else "")
    tried = range(0, len(images), math.ceil(len(images) / _IMAGES_TRIED))
    for index in tried if labelled else ():
        if _STRUCTURE.match(label := images.label(index)):
            raise UserError(
                f"The label of {images.place(index)} is a list or JSON, not its text: {label[:60]!r}. "
                "Give the text alone (data.label_column=). If this set marks words in whole pictures, "
                "train recipe=text_detector on it, evaluate with detect=true, or crop them first."
            )
    if isinstance(images.source(0), str):
        _check_paths(images, tried)
    return images


def _check_paths(images: ImageSet, tried: range) -> None:
    """A set of which nothing is found would be scored as all wrong."""
    errors = []
    for index in tried:
        try:
            images.image(index)
            return
        except UserError as error:
            errors.append(error)
    path = str(images.rows[0].get(images.image_column))
    nearby = []
    if not storage.is_url(images.folder) and not os.path.isabs(path):
        folder = os.path.abspath(images.folder)
        folders = [os.path.dirname(folder), os.getcwd(), *(listing(folder)[1] if is_folder(folder) else [])]
        nearby = [other for other in folders if other != folder and os.path.isfile(os.path.join(other, path))]
    raise UserError(
        f"None of the {len(tried)} images tried from {images.name} can be read. {errors[0]} Name the folder "
        f"where their paths start, as in data.image_folder={nearby[0] if nearby else 'FOLDER'}."
    )
