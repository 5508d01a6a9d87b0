"""Sets of word images, read where they lie: `gt.txt`, tables, LMDB, `hf:` sets, folders and single files."""

import logging
import os
import re
import weakref
from collections.abc import Iterator
from typing import Any

from PIL import Image

from lightning_lm.errors import UserError, unknown
from lightning_lm.io import storage
from lightning_lm.io.decoding import MAX_LINE, Text
from lightning_lm.io.images import is_image_name, read_image
from lightning_lm.io.sources import STDIN, Source, expand, is_hidden, is_hub, natural_order
from lightning_lm.io.streams import Input, extension
from lightning_lm.io.tables.arrow_rows import HubSet
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.column_names import plain
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.rows import Part

log = logging.getLogger(__name__)

INDEXES = ("data.mdb", "gt.txt", "labels.csv", "metadata.csv", "metadata.jsonl")
TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
LABEL_NAMES = ("label", "text", "word", "words", "transcription", "transcript", "gt", "groundtruth", "labels")


class ImageSet:
    """Rows with an image each, and with a label if the set is `labelled`."""

    def __init__(
        self, name: str, rows: Any, image_column: str = "image", label_column: str | None = "label"
    ) -> None:
        self.name, self.rows, self.image_column, self.label_column = name, rows, image_column, label_column
        self.folder = os.path.dirname(name)

    def __len__(self) -> int:
        return len(self.rows)

    def label(self, index: int) -> str:
        return cell_text(self.rows[index].get(self.label_column)).strip()

    def labels(self) -> Iterator[str]:
        return map(self.label, range(len(self)))

    def source(self, index: int) -> str | bytes | Image.Image:
        """The image's path, or the image itself."""
        value = self.rows[index].get(self.image_column)
        if isinstance(value, dict):
            value = value.get("bytes") or value.get("path")
        if not isinstance(value, str):
            return value if isinstance(value, bytes | Image.Image) else b""
        if storage.is_url(value) or os.path.isabs(value) or not self.folder:
            return value
        return storage.join(self.folder, value.replace("\\", "/"))

    def place(self, index: int) -> str:
        source = self.source(index)
        return source if isinstance(source, str) else f"{self.name}, image {index + 1}"

    def image(self, index: int) -> Image.Image:
        return read_image(self.source(index), self.place(index))

    def row(self, index: int) -> dict[str, Any]:
        """The row's own columns, with its place standing for an embedded image."""
        row = self.rows[index]
        return (
            row
            if isinstance(row.get(self.image_column), str)
            else {**row, self.image_column: self.place(index)}
        )


class _Database:
    """LMDB allows one handle for each file and process, so sets share theirs."""

    def __init__(self, folder: str) -> None:
        import lmdb

        try:
            self.environment = lmdb.open(folder, readonly=True, lock=False, readahead=False, meminit=False)
            pages = self.environment.info()["last_pgno"] + 1
        except lmdb.Error as error:
            raise UserError(f"Cannot open {folder} as a local LMDB: {error}.") from error
        # Reading past the end of a mapped file would kill the process.
        if os.path.getsize(os.path.join(folder, "data.mdb")) < pages * self.environment.stat()["psize"]:
            raise UserError(f"{folder}/data.mdb is cut short. Copy it again.")


_DATABASES: weakref.WeakValueDictionary[str, _Database] = weakref.WeakValueDictionary()


class _LmdbRows:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        key = os.path.realpath(folder)
        self._database = _DATABASES[key] = _DATABASES.get(key) or _Database(folder)
        if not (count := self.get("num-samples").strip()).isdigit():
            raise UserError(f"{folder} has no 'num-samples' entry, so it is not a set of word images.")
        self.count = int(count)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LmdbRows, (self.folder,)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": self.get(f"image-{index + 1:09d}"), "label": self.label(index)}

    def label(self, index: int) -> str:
        return self.get(f"label-{index + 1:09d}").decode(errors="replace").strip()

    def get(self, key: str) -> bytes:
        with self._database.environment.begin() as transaction:
            return transaction.get(key.encode(), b"")


class _LmdbSet(ImageSet):
    def label(self, index: int) -> str:
        return self.rows.label(index)  # Without touching the image's pages.


class _HubImages(ImageSet):
    """Stays on disk, in the memory-mapped cache of `datasets`."""

    def __init__(self, part: HubSet, image_column: str, label_column: str | None) -> None:
        import datasets

        rows = part.dataset
        if isinstance(rows.features[image_column], datasets.Image):
            rows = rows.cast_column(image_column, datasets.Image(decode=False))
        super().__init__(part.name, rows, image_column, label_column)
        folder = part.name.removeprefix("hf:").partition(":")[0]
        self.folder = folder if os.path.isdir(folder) else ""
        self._labels = (
            [] if label_column is None else list(rows.with_format("arrow")[label_column].to_pylist())
        )
        if names := getattr(rows.features.get(label_column), "names", None):
            self._labels = [names[number] if number >= 0 else "" for number in self._labels]

    def label(self, index: int) -> str:
        return cell_text(self._labels[index]).strip()


def open_sets(source: Source, options: ReadOptions = NO_OPTIONS, *, labelled: bool) -> list[ImageSet]:
    """One set for each index file, database or `hf:` set. Unless `labelled`, plain images will do too."""
    sets: list[ImageSet] = []
    for location in expand(source):
        if location == STDIN or is_hub(location):
            sets += _open_index(location, options)
        elif storage.is_folder(location):
            sets += _open_folder(location, options, labelled)
        elif extension(location) in (".txt", ".mdb", *TABLES) or options.format:
            sets += _open_index(location, options)
        else:
            sets.append(_unlabelled(location, [location]))
    for images in sets:
        if not len(images):
            raise UserError(f"{images.name} is empty.")
        if labelled and images.label_column is None:
            raise UserError(
                f"{images.name} has no labels. Give a gt.txt whose lines are an image's path, a tab and its "
                "text, or a table with both. If it has more columns, set data.label_column=."
            )
    return sets


def _unlabelled(name: str, files: list[str]) -> ImageSet:
    images = ImageSet(name, [{"image": file} for file in files], label_column=None)
    images.folder = ""
    return images


def _open_folder(folder: str, options: ReadOptions, labelled: bool) -> list[ImageSet]:
    files = list(_walk(folder))
    sets = [
        each for file in files if os.path.basename(file) in INDEXES for each in _open_index(file, options)
    ]
    loose = [file for file in files if is_image_name(file)]
    others = [file for file in files if not is_image_name(file) and os.path.basename(file) not in INDEXES]
    if not sets and not loose:
        raise UserError(f"{folder} holds no images and none of {', '.join(INDEXES)}.")
    if others:
        log.info("Skipped %d files that are not named as images, such as %s.", len(others), others[0])
    if loose and labelled and sets:
        log.warning("Left out %d images that have no labels, such as %s.", len(loose), loose[0])
    elif loose:
        sets.append(_unlabelled(folder, loose))
    return sets


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Files in natural order. An index speaks for everything beside and below it."""
    if (real := os.path.realpath(folder)) in above:  # A link back up the tree.
        return
    names = sorted((name for name in storage.names_in(folder) if not is_hidden(name)), key=natural_order)
    if index := next((name for name in INDEXES if name in names), None):
        log.info("Reading the images listed in %s.", storage.join(folder, index))
        names = [index]
    for name in names:
        path = storage.join(folder, name)
        if not is_image_name(name) and storage.is_folder(path):
            yield from _walk(path, (*above, real))
        else:
            yield path


def _open_index(location: str, options: ReadOptions) -> list[ImageSet]:
    if location.endswith(".mdb"):
        folder = os.path.dirname(location) or "."
        return [_LmdbSet(folder, _LmdbRows(folder))]
    is_list = location == STDIN or (extension(location) == ".txt" and not is_hub(location))
    if is_list and not (options.format or options.separator):
        rows = list(_ground_truth(location, options))
        return [
            ImageSet(location, rows, label_column="label" if any("label" in row for row in rows) else None)
        ]
    sets: list[ImageSet] = []
    for part in open_table(location, options).parts:
        image, label = _columns(part, options)
        log.info("Reading %s: images in '%s'%s.", part.name, image, f", labels in '{label}'" if label else "")
        if isinstance(part, HubSet):
            sets.append(_HubImages(part, image, label))
        else:
            sets.append(ImageSet(part.name, [row for _, row in part.records()], image, label))
    return sets


def _ground_truth(location: str, options: ReadOptions) -> Iterator[dict[str, str]]:
    """Lines of path, tab, label. ICDAR's `path, "label"`, a space for the tab and bare paths work too."""
    for number, line in enumerate(Text(Input(location), options.encoding).lines(MAX_LINE), 1):
        path, tab, label = line.rstrip("\r\n").partition("\t")
        if tab:
            yield {"image": path, "label": label}
        elif (match := re.fullmatch(r'(.+?\.\w{3,4})(?:, ?"(.*)"|[ ,](.*))', path)) and is_image_name(
            match[1]
        ):
            yield {"image": match[1], "label": match[3] or (match[2] or "").replace('\\"', '"')}
        elif is_image_name(path):
            yield {"image": path}
        elif path.strip():
            raise UserError(f"{location}, line {number}: expected an image's path, a tab and its text.")


def _columns(part: Part, options: ReadOptions) -> tuple[str, str | None]:
    def is_image(value: Any) -> bool:
        if isinstance(value, dict):
            return "bytes" in value
        return isinstance(value, bytes) or (isinstance(value, str) and is_image_name(value))

    first = [row for _, (_, row) in zip(range(20), part.records(), strict=False)]
    images = [column for column in part.columns if any(is_image(row.get(column)) for row in first)]
    if not images:
        raise UserError(f"{part.name} has no column of images or image paths among {part.columns}.")
    image = next((c for c in images if any(isinstance(row.get(c), dict | bytes) for row in first)), images[0])
    others = [column for column in part.columns if column not in images]
    if (named := options.label_column or options.text_column) is not None:
        if named not in part.columns:
            raise UserError(f"{part.name}, data.label_column: {unknown('column', named, part.columns)}")
        return image, str(named)
    likely = [column for name in LABEL_NAMES for column in others if plain(column) == name]
    return image, likely[0] if likely else others[0] if len(others) == 1 else None
