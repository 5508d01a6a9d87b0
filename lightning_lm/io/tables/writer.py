"""Rows to a file of any table format, in bounded memory. The file appears whole or not at all."""

import bz2
import csv
import gzip
import io
import json
import logging
import lzma
import os
import pickle
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import natural_order
from lightning_lm.io.streams import extension
from lightning_lm.io.tables.cells import cell_text, json_value
from lightning_lm.io.tables.rows import PLAIN_CSV, CsvStyle, Row
from lightning_lm.io.tables.typed_writers import ParquetCells, SheetCells

logger = logging.getLogger(__name__)

FORMATS = ("csv", "tsv", "json", "jsonl", "parquet", "xlsx")
_COMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": lambda file: gzip.GzipFile("", "wb", 6, file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
}
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[-+](\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?\s*|-")


class JsonWriter:
    def __init__(self, file: IO[bytes], *, array: bool) -> None:
        self._file, self._array = file, array
        self._encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
        self._started = False

    def write(self, rows: list[Row]) -> None:
        if not rows:
            return
        lines = [self._line(row) for row in rows]
        if self._array:
            text = (",\n" if self._started else "[\n") + ",\n".join(lines)
        else:
            text = "\n".join(lines) + "\n"
        # Some readers end a line at these. Escapes also carry lone surrogates, which UTF-8 cannot.
        text = re.sub("[\x85\u2028\u2029\ud800-\udfff]", lambda match: f"\\u{ord(match[0]):04x}", text)
        self._file.write(text.encode())
        self._started = True

    def finish(self) -> None:
        if self._array:
            self._file.write(b"\n]\n" if self._started else b"[]\n")

    def _line(self, row: Row) -> str:
        try:
            return self._encode(row)
        except (TypeError, ValueError):
            return self._encode(json_value(row))


class GridWriter:
    """Holds rows in a temporary file: the last one may still add a column or widen a type."""

    def __init__(self, cells: "Cells", columns: list[str], spool: IO[bytes]) -> None:
        self._cells, self._spool = cells, spool
        self._columns = dict.fromkeys(columns)
        self._given = len(self._columns)
        self._batches = self._halves = 0

    def write(self, rows: list[Row]) -> None:
        for row in rows:
            if not row.keys() <= self._columns.keys():
                self._columns.update(dict.fromkeys(row))
        texts = (value for row in rows for value in row.values() if isinstance(value, str))
        self._halves += sum(not text.isascii() and cell_text(text) != text for text in texts)
        with storage.on_temporary_disk():
            self._spool.write(pickle.dumps(self._cells.convert(rows)))
            self._spool.flush()
        self._batches += 1

    def finish(self) -> None:
        self._spool.seek(0)
        # The file has no name and only this object has written to it, so unpickling trusts nobody.
        rows = (row for _ in range(self._batches) for row in pickle.load(self._spool))
        columns = list(self._columns)
        self._cells.save(columns[: self._given] + sorted(columns[self._given :], key=natural_order), rows)
        if self._halves:
            logger.warning(
                "Only JSON can hold half a character. U+FFFD stands for it in %d cells.", self._halves
            )


class DelimitedCells:
    def __init__(self, file: IO[bytes], name: str, style: CsvStyle) -> None:
        self._file, self._name, self._style = file, name, style
        self._guarded = 0

    def convert(self, rows: list[Row]) -> list[Row]:
        return [{key: self._cell(value) for key, value in row.items()} for row in rows]

    def save(self, columns: list[str], rows: Iterator[Row]) -> None:
        text = io.TextIOWrapper(self._file, "utf-8", newline="")
        try:
            text.write("\ufeff" * self._style.marked)
            writer = csv.writer(text, delimiter=self._style.separator)
            writer.writerow(map(self._cell, columns))
            writer.writerows(map(row.get, columns) for row in rows)
        finally:
            text.detach()
        if self._guarded:
            logger.warning(
                "%s: cells that a spreadsheet would run as formulas now begin with ' (%d in all). "
                "JSON, Parquet and xlsx keep them as they were.",
                self._name,
                self._guarded,
            )

    def _cell(self, value: object) -> str:
        text = cell_text(value)
        if isinstance(value, str | bytes) and _FORMULA.match(text) and not _NUMBER.fullmatch(text):
            self._guarded += 1
            return "'" + text
        return text


Cells = DelimitedCells | ParquetCells | SheetCells


@contextmanager
def open_writer(
    location: storage.Location | None,
    columns: list[str],
    *,
    format: str | None = None,
    style: CsvStyle = PLAIN_CSV,
) -> Iterator[JsonWriter | GridWriter]:
    """A writer with `write(rows)`. No location, or "-", is standard output, by default as JSON lines.

    `columns` come first in a table, and keys that only rows bring follow them in natural order.
    """
    name = "-" if location is None else os.fspath(location)
    format = format or ("jsonl" if name == "-" else extension(name)[1:].replace("ndjson", "jsonl"))
    suffix = os.path.splitext(name)[1].lower()
    compressed = suffix != extension(name)
    if format not in FORMATS or (
        compressed and (suffix not in _COMPRESSORS or format in ("parquet", "xlsx"))
    ):
        raise UserError(
            f"Cannot tell how to write {name}. End the name with .csv, .tsv, .json or .jsonl "
            "(and .gz, .bz2 or .xz if you like), or with .parquet or .xlsx."
        )
    with ExitStack() as stack:
        file: Any = _StandardOutput() if name == "-" else stack.enter_context(_create(name))
        if compressed:
            file = stack.enter_context(_COMPRESSORS[suffix](file))
        writer: JsonWriter | GridWriter
        if format in ("json", "jsonl"):
            writer = JsonWriter(file, array=format == "json")
        else:
            spool = stack.enter_context(tempfile.TemporaryFile())
            writer = GridWriter(_cells(format, file, name, style), columns, spool)
        yield writer
        writer.finish()


def _cells(format: str, file: IO[bytes], name: str, style: CsvStyle) -> Cells:
    if format in ("csv", "tsv"):
        return DelimitedCells(file, name, style if format == "csv" else style._replace(separator="\t"))
    if name == "-":
        raise UserError(f"{format} cannot go to standard output. Name a file with output=.")
    return ParquetCells(file, name) if format == "parquet" else SheetCells(file, name)


@contextmanager
def _create(name: str) -> Iterator[IO[bytes]]:
    if os.path.exists(name) and not os.path.isfile(name):  # A rename would replace a pipe or a device.
        raise UserError(f"Cannot write {name}: it is a folder, a pipe or a device. Name a file.")
    try:
        with storage.atomic_file(name) as file:
            yield file
    except OSError as error:
        raise UserError(f"Cannot write {name}: {error.strerror or error}.") from error


class _StandardOutput(io.RawIOBase):
    """UTF-8 whatever the locale, flushed at each batch. A notebook's stream takes only text."""

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with storage.on_disk("standard output"):
            if isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.flush()
                sys.stdout.buffer.write(data)
            else:
                sys.stdout.write(bytes(data).decode())
            sys.stdout.flush()
        return len(data)
