"""Rows of word images and their labels: in memory, in LMDB, or in a `datasets.Dataset`."""

import os
import weakref
from collections.abc import Iterator
from typing import Any, Protocol

from PIL import Image

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, read_image
from lightning_lm.io.tables.arrow_rows import dataset_rows
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.rows import Row


class RowList(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Row: ...


class ImageSet:
    """Rows with an image each, and a label if there is a `label_column`. Relative paths start at `folder`."""

    def __init__(
        self,
        name: str,
        rows: RowList,
        image_column: str = "image",
        label_column: str | None = "label",
        folder: str = "",
    ) -> None:
        self.name, self.rows, self.folder = name, rows, folder
        self.image_column, self.label_column = image_column, label_column

    def __len__(self) -> int:
        return len(self.rows)

    def label(self, index: int) -> str:
        if self.label_column is None:
            return ""
        return cell_text(self.rows[index].get(self.label_column)).strip()

    def labels(self) -> Iterator[str]:
        return map(self.label, range(len(self)))

    def source(self, index: int) -> ImageSource:
        """The image's path, or the image itself."""
        value: Any = self.rows[index].get(self.image_column)
        if isinstance(value, dict):
            value = value.get("bytes") or value.get("path")
        if not isinstance(value, str | os.PathLike):
            return value
        path = os.fspath(value).strip()
        if storage.is_url(path) or os.path.isabs(path):
            return path
        path = path.replace("\\", "/")
        return storage.join(self.folder, path) if self.folder else path

    def place(self, index: int) -> str:
        source = self.source(index)
        return source if isinstance(source, str) else f"{self.name}, image {index + 1}"

    def image(self, index: int) -> Image.Image:
        return read_image(self.source(index), self.place(index))

    def row(self, index: int) -> Row:
        """The row's own columns, with its place standing for an embedded image."""
        row = self.rows[index]
        if isinstance(row.get(self.image_column), str):
            return row
        return {**row, self.image_column: self.place(index)}


class LmdbSet(ImageSet):
    rows: "_LmdbRows"

    def __init__(self, folder: str) -> None:
        super().__init__(folder, _LmdbRows(folder))

    def label(self, index: int) -> str:
        return self.rows.label(index)  # Without touching the image's pages.


class DatasetImages(ImageSet):
    """Stays where `datasets` keeps it, which for an `hf:` set is a memory-mapped file."""

    def __init__(
        self, name: str, dataset: Any, image_column: str, label_column: str | None, folder: str
    ) -> None:
        import datasets

        rows = dataset.with_format(None)
        if isinstance(rows.features[image_column], datasets.Image):
            rows = rows.cast_column(image_column, datasets.Image(decode=False))
        super().__init__(name, rows, image_column, label_column, folder)
        self._labels = [None] * len(rows)
        if label_column is not None:
            labels = dataset_rows(rows.select_columns(label_column))
            self._labels = [row[label_column] for row in labels]

    def label(self, index: int) -> str:
        return cell_text(self._labels[index]).strip()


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
