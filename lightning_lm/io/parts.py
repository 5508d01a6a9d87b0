"""A large table as a folder of NumPy files, which many processes write and none need read whole.

A file is named by its SHA-256, so writing never changes one that an earlier index lists.
"""

import hashlib
import io
import json
import os
import re
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage

#: Ends the name under which a state dict holds an index, in place of a table's rows.
INDEX = "table_parts"
PART_FILE = re.compile(r"[0-9a-f]{64}\.npy")


def large_bytes() -> float:
    """A table above this size is stored in parts."""
    text = os.environ.get("LIGHTNING_LM_LARGE_MB", "256")
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise UserError(f"LIGHTNING_LM_LARGE_MB must be a number of megabytes, not {text!r}.")
    return float(text) * 1e6


class Part(NamedTuple):
    """The rows `range(start, stop, step)`, with a file for each of their arrays."""

    start: int
    stop: int
    step: int
    files: dict[str, str]

    @property
    def ids(self) -> range:
        return range(self.start, self.stop, self.step)

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where in `ids` this part's rows are, and where in the part."""
        positions = np.flatnonzero((ids >= self.start) & (ids < self.stop))
        positions = positions[(ids[positions] - self.start) % self.step == 0]
        return positions, (ids[positions] - self.start) // self.step


def write_part(folder: str, ids: range, arrays: Mapping[str, np.ndarray]) -> Part:
    files = {}
    for name, array in arrays.items():
        np.save(content := io.BytesIO(), array)
        files[name] = f"{hashlib.sha256(content.getbuffer()).hexdigest()}.npy"
        storage.write_bytes(storage.join(folder, files[name]), content.getvalue())
    return Part(ids.start, ids.stop, ids.step, files)


@dataclass
class Parts:
    """The index of a table of `rows` rows. Rows that no part holds are as in a new table."""

    folder: str
    rows: int
    parts: list[Part]
    _checked: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    def to_array(self) -> np.ndarray:
        """JSON as bytes, which travels wherever a tensor does."""
        return np.frombuffer(bytearray(json.dumps([self.folder, self.rows, self.parts]).encode()), np.uint8)

    @classmethod
    def from_array(cls, array: np.ndarray, folder: str | None = None) -> Self:
        with suppress(ValueError, TypeError, AttributeError):
            written_to, rows, parts = json.loads(array.tobytes())
            index = cls(written_to if folder is None else folder, rows, [Part(*part) for part in parts])
            inside = all(0 <= part.ids[0] <= part.ids[-1] < rows for part in index.parts if part.ids)
            if inside and all(map(PART_FILE.fullmatch, index.files)):
                return index
        raise UserError("The index of a table's parts is damaged.")

    @property
    def files(self) -> set[str]:
        return {name for part in self.parts for name in part.files.values()}

    def is_whole(self) -> bool:
        return sum(len(part.ids) for part in self.parts) == self.rows

    def missing(self) -> list[str]:
        return sorted(self.files - set(storage.names_in(self.folder)))

    def read(self, part: Part) -> dict[str, np.ndarray]:
        return {name: np.load(io.BytesIO(self._content(file))) for name, file in part.files.items()}

    def mapped(self, part: Part) -> dict[str, np.ndarray]:
        """Its arrays, left on the disk. Those at a URL are first brought into the cache."""
        arrays = {}
        for name, file in part.files.items():
            path = storage.join(self.folder, file)
            if storage.is_url(path):
                path = str(storage.cache_folder("parts") / file)
                if not os.path.exists(path):
                    storage.write_bytes(path, self._content(file))
            elif file not in self._checked or not os.path.exists(path):
                self._content(file)
                self._checked.add(file)
            arrays[name] = np.load(path, mmap_mode="r")
        return arrays

    def select(self, ids: np.ndarray) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]]:
        """For each part that has any of `ids`: their positions, its mapped arrays, and their places there."""
        for part in self.parts:
            positions, places = part.find(ids)
            if len(positions):
                yield positions, self.mapped(part), places

    def _content(self, file: str) -> bytes:
        path = storage.join(self.folder, file)
        try:
            content = storage.read_bytes(path)
        except FileNotFoundError:
            raise UserError(f"{path} is missing. It holds a part of a large table.") from None
        if not file.startswith(hashlib.sha256(content).hexdigest()):
            raise UserError(f"{path} does not match the checksum in its name: it is damaged or was changed.")
        return content

    def copied_to(self, folder: str) -> "Parts":
        for file in self.files - set(storage.names_in(folder)):
            storage.copy(storage.join(self.folder, file), storage.join(folder, file))
        return Parts(folder, self.rows, self.parts)

    def temporary(self) -> Self:
        """Let the folder go when this object does, or else when the process ends."""
        weakref.finalize(self, storage.remove, self.folder)
        return self


def scratch_folder(parent: storage.Location) -> str:
    """A new name, of the kind that a run clears away after a killed process."""
    return storage.join(storage.absolute(parent), f".tables-{uuid.uuid4().hex}{storage.PARTIAL}")


@contextmanager
def marker_in(folder: str) -> Iterator[str]:
    """The path of a new file, by which other processes can tell whether they have the same folder."""
    path = storage.join(folder, f".{uuid.uuid4().hex}{storage.PARTIAL}")
    storage.write_bytes(path, b"")
    try:
        yield path
    finally:
        storage.remove(path)


def can_see(path: str) -> bool:
    try:
        return storage.exists(path)
    except UserError:  # this machine lacks the bucket's client or credentials
        return False
