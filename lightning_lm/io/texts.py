"""Texts and their raw labels, in memory, for training and evaluation."""

import logging
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.memory import is_data, is_missing
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.cells import cell_at, cell_text, string_list
from lightning_lm.io.tables.column_names import KNOWN_NAMES, plain
from lightning_lm.io.tables.columns import Columns, choose_columns, columns_by_part
from lightning_lm.io.tables.folders import split_folders
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.io.tables.reader import open_table
from lightning_lm.io.tables.rows import Part, Row

__all__ = ["Texts", "as_texts", "read_texts", "split_folders"]

logger = logging.getLogger(__name__)

_ROWS_IN_A_LIST = 10_000


class PackedStrings(Sequence[str]):
    """Strings in one buffer, which forked loaders share. They would each copy a list of strings."""

    def __init__(self, texts: list[str]) -> None:
        import numpy as np

        self._array = np.array(texts, np.dtypes.StringDType())

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, index: int | slice) -> Any:
        return self._array[index].tolist() if isinstance(index, slice) else self._array[index]


@dataclass(frozen=True)
class Texts:
    texts: Sequence[str]
    pairs: Sequence[str] | None
    labels: list[tuple[str, ...]]  # for each row, one string a label column; "" where there is none
    columns: Columns
    places: dict[tuple[str, ...], str] = field(default_factory=dict)  # where each of `labels` first stands
    class_names: Sequence[str] = ()  # in the order of their numbers, where the file has those
    lines: Sequence[int] = ()  # each row's number in its file
    placers: Sequence[tuple[int, Callable[[int], str]]] = ()  # each file's, after the row where the file ends

    def __len__(self) -> int:
        return len(self.texts)

    def place(self, row: int) -> str:
        """Where a row stands, as in "reviews.csv, line 7"."""
        return next(placer for end, placer in self.placers if row < end)(self.lines[row])


def read_texts(
    source: Source,
    options: ReadOptions = NO_OPTIONS,
    *,
    labels: bool | None = True,
    pairs: bool | None = False,
) -> Texts:
    """Every row of a source. Each file may have its own format and columns. None means: if there are any."""
    table = open_table(source, options)
    chosen = columns_by_part(table, options, labels=labels, pairs=pairs)
    first, columns = next((choice for choice in chosen if choice[1].labels), chosen[0])
    texts, seconds, raw_labels, lines, placers = [], [], [], array("q"), []
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    places: dict[tuple[str, ...], str] = {}
    for part, own in chosen:
        keys = _label_keys(own, columns)
        if keys is None or (own.pair is None) != (columns.pair is None):
            raise UserError(
                f"{first.name} has {columns}, but {part.name} has {own}. Give both the same columns."
            )
        for number, text, row in texts_and_rows(part, own):
            texts.append(text)
            lines.append(number)
            if own.pair is not None:
                seconds.append(cell_text(cell_at(row, own.pair)))
            label = tuple([_label_text(cell_at(row, key)) for key in keys]) or ("",) * len(columns.labels)
            if label not in shared:
                shared[label], places[label] = label, part.place(number)
            raw_labels.append(shared[label])
        placers.append((len(texts), part.placer()))
    if not texts:
        raise UserError(f"{table.name} has no rows. If its one line is data, set data.header=false.")
    pack = PackedStrings if len(texts) > _ROWS_IN_A_LIST else list
    names = first.class_names(columns.labels[0]) if len(columns.labels) == 1 else []
    pair = None if columns.pair is None else pack(seconds)
    return Texts(pack(texts), pair, raw_labels, columns, places, names, lines, placers)


def as_texts(
    data: object, options: ReadOptions = NO_OPTIONS, *, pairs: bool | None = False
) -> list[str | tuple[str, str]]:
    """What a predictor is given, as texts or pairs of them. A missing value is an empty text.

    That is one text, a table in memory, one row as a dict, or any iterable of texts, pairs or rows.
    `options` and `pairs` choose a table's columns, as they do for a file.
    """
    if isinstance(data, Mapping) and _is_one_row(data):
        data = [data]
    if not is_data(data):
        items = list(data) if isinstance(data, Iterable) and not isinstance(data, str | bytes) else [data]
        if not is_data(items):
            return [_as_text(item, number) for number, item in enumerate(items)]
        data = items
    table = open_table(data, options)
    if next(table.rows(), None) is None:
        return []
    return list(map(choose_columns(table, options, labels=False, pairs=pairs).text_of, table.rows()))


def _is_one_row(data: Mapping[object, object]) -> bool:
    return any(isinstance(value, str) and plain(str(key)) in KNOWN_NAMES for key, value in data.items())


def _is_text(item: object) -> bool:
    return isinstance(item, str) or is_missing(item)


def _as_text(item: object, number: int) -> str | tuple[str, str]:
    if _is_text(item):
        return cell_text(item)
    texts = string_list(item) or []
    if len(texts) == 2 and isinstance(item, Iterable) and all(map(_is_text, item)):
        return texts[0], texts[1]
    raise UserError(f"Input {number} is of the type {type(item).__name__}, not a text.")


def texts_and_rows(part: Part, columns: Columns) -> Iterator[tuple[int, str, Row]]:
    """Each row of a file after its number and its text, with one warning for those that have no text."""
    first = empty = 0
    for number, row in part.records():
        text = columns.first_text(row)
        if not text or text.isspace():
            first, empty = first or number, empty + 1
        yield number, text, row
    if empty:
        logger.warning("%s has no text. Rows kept with an empty text: %d.", part.place(first), empty)


def _label_text(cell: object) -> str:
    """A list of one label is that label. Longer lists become JSON."""
    if isinstance(cell, str):
        return cell_text(cell).strip()
    items = string_list(cell) or []
    return items[0].strip() if len(items) == 1 else cell_text(cell)


def _label_keys(own: Columns, common: Columns) -> list[str] | None:
    """A file's label columns in the common order, or None if they are other columns."""
    if not own.labels or len(own.labels) == len(common.labels) == 1:
        return own.labels
    by_name = {name.casefold(): name for name in own.labels}
    names = [name.casefold() for name in common.labels]
    return [by_name[name] for name in names] if sorted(by_name) == sorted(names) else None
