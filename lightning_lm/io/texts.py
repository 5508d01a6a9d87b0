"""Texts and their raw labels, in memory, for training and evaluation."""

import logging
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.columns import Columns, columns_by_part
from lightning_lm.io.tables.folders import split_folders
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.rows import Part, Row

__all__ = ["Texts", "read_texts", "split_folders"]

logger = logging.getLogger(__name__)


class PackedStrings(Sequence[str]):
    """Arrow's string layout, one UTF-8 buffer with offsets. Forked loaders share it without copying."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._offsets = array("q", [0])

    def append(self, text: str) -> None:
        self._data += text.encode()
        self._offsets.append(len(self._data))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[i] for i in at]
        return self._data[self._offsets[at] : self._offsets[at + 1]].decode()


@dataclass(frozen=True)
class Texts:
    texts: Sequence[str]
    pairs: Sequence[str] | None
    labels: list[tuple[str, ...]]  # for each row, one string a label column; "" where there is none
    columns: Columns

    def __len__(self) -> int:
        return len(self.texts)


def read_texts(
    source: Source, options: ReadOptions = NO_OPTIONS, *, labels: bool = True, pairs: bool | None = False
) -> Texts:
    """Every row of a source. Each file may have its own format and column names."""
    table = open_table(source, options)
    chosen = columns_by_part(table, options, labels=labels, pairs=pairs)
    first, columns = next((choice for choice in chosen if choice[1].labels), chosen[0])
    texts, seconds, raw_labels = PackedStrings(), PackedStrings(), []
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for part, own in chosen:
        keys = _label_keys(own, columns)
        if keys is None or (own.pair is None) != (columns.pair is None):
            raise UserError(
                f"{first.name} has {columns}, but {part.name} has {own}. Give both the same columns."
            )
        for text, row in texts_and_rows(part, own):
            texts.append(text)
            if own.pair is not None:
                seconds.append(cell_text(row.get(own.pair)))
            label = tuple([cell_text(row.get(key)).strip() for key in keys]) or ("",) * len(columns.labels)
            raw_labels.append(shared.setdefault(label, label))
    if not texts:
        raise UserError(f"{table.name} has no rows. If its one line is data, set data.header=false.")
    return Texts(texts, None if columns.pair is None else seconds, raw_labels, columns)


def texts_and_rows(part: Part, columns: Columns) -> Iterator[tuple[str, Row]]:
    """Each row of a file after its text, with one warning for those that have none."""
    first = empty = 0
    for number, row in part.records():
        if not (text := cell_text(row.get(columns.text))):
            first, empty = first or number, empty + 1
        yield text, row
    if empty:
        logger.warning("%s has no text. Rows kept with an empty text: %d.", part.place(first), empty)


def _label_keys(own: Columns, common: Columns) -> list[str] | None:
    """A file's label columns in the common order, or None if they are other columns."""
    if not own.labels or len(own.labels) == len(common.labels) == 1:
        return own.labels
    by_name = {name.casefold(): name for name in own.labels}
    names = [name.casefold() for name in common.labels]
    return [by_name[name] for name in names] if sorted(by_name) == sorted(names) else None
