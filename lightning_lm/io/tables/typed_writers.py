"""Writing the formats whose cells have types: Parquet and xlsx."""

import datetime
import logging
import math
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import IO, Any

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.rows import Row

logger = logging.getLogger(__name__)

MAX_SHEET_ROWS, MAX_SHEET_COLUMNS, MAX_SHEET_CELL = 1_048_576, 16_384, 32_767
_GROUP_BYTES = 16 << 20
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


class ParquetCells:
    """A column takes the narrowest type that holds all of its values exactly, or else text."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._arrow, self._file, self._name = import_extra("pyarrow", "parquet"), file, name
        self._types: dict[str, Any] = {}
        self._as_text: set[str] = set()
        self._kinds: dict[str, set[tuple[tuple[str, ...], str]]] = {}

    def convert(self, rows: list[Row]) -> list[Row]:
        for key in {key for row in rows for key in row} - self._as_text:
            try:
                self._widen(key, [row.get(key) for row in rows])
            except (self._arrow.ArrowException, OverflowError, TypeError, ValueError):
                self._as_text.add(key)
        return rows

    def save(self, columns: list[str], rows: Iterator[Row]) -> None:
        import pyarrow.parquet

        types = {key: self._types.get(key, pyarrow.null()) for key in columns}
        self._as_text |= {
            key for key in columns if "struct<>" in str(types[key])
        }  # Parquet has no such type.
        if changed := [key for key in columns if key in self._as_text and types[key] != pyarrow.string()]:
            logger.warning(
                "%s: no one type fits %s, so they are written as text.", self._name, ", ".join(changed)
            )
        types |= dict.fromkeys(self._as_text, pyarrow.string())
        schema = pyarrow.schema([(cell_text(key), types[key]) for key in columns])
        with pyarrow.parquet.ParquetWriter(self._file, schema) as writer:
            group, size = [], 0
            while batch := list(islice(rows, 1024)):
                arrays = [pyarrow.array(self._values(key, batch), types[key]) for key in columns]
                group.append(pyarrow.table(arrays, schema=schema))
                size += group[-1].nbytes
                if size > _GROUP_BYTES or len(group) == 64:
                    writer.write_table(pyarrow.concat_tables(group))
                    group, size = [], 0
            if group:
                writer.write_table(pyarrow.concat_tables(group))

    def _values(self, key: str, rows: list[Row]) -> list[Any]:
        values = [row.get(key) for row in rows]
        return (
            [None if value is None else cell_text(value) for value in values]
            if key in self._as_text
            else values
        )

    def _widen(self, key: str, values: list[Any]) -> None:
        arrow = self._arrow
        # Arrow would make 1.0 of True, bytes of text, and a date of a number or of a time of day.
        kinds = self._kinds.setdefault(key, set())
        _note_kinds(values, (), kinds)
        by_path: dict[tuple[str, ...], set[str]] = {}
        for path, kind in kinds:
            by_path.setdefault(path, set()).add(kind)
        if any(
            len(found) > 1 and found not in ({"int", "float"}, {"int", "long"}) for found in by_path.values()
        ):
            raise TypeError(key)
        types = [arrow.array(values).type, self._types.get(key, arrow.null())]
        schemas = [arrow.schema([("value", kind)]) for kind in reversed(types)]
        self._types[key] = arrow.unify_schemas(schemas, promote_options="permissive").types[0]


def _note_kinds(values: Any, path: tuple[str, ...], kinds: set[tuple[tuple[str, ...], str]]) -> None:
    """Collect the kinds of value found at each path into nested values."""
    for value in values:
        if value is None:
            continue
        kind = "float" if isinstance(value, float) else type(value).__name__
        if isinstance(value, dict):
            for key, item in value.items():
                _note_kinds((item,), (*path, key), kinds)
        elif isinstance(value, list | tuple):
            _note_kinds(value, (*path, "[]"), kinds)
        elif kind == "int" and abs(value) > 2**53:
            kind = "long"  # A float would round it.
        elif getattr(value, "nanosecond", 0) or (isinstance(value, datetime.time) and value.tzinfo):
            raise TypeError("Arrow would drop the nanoseconds or the zone.")
        elif isinstance(value, datetime.datetime) and value.tzinfo:
            kind += " with a zone"
        kinds.add((path, kind))


class SheetCells:
    def __init__(self, file: IO[bytes], name: str) -> None:
        import_extra("openpyxl")  # before the work
        self._file, self._name = file, name
        self._rows = 0

    def convert(self, rows: list[Row]) -> list[Row]:
        converted = []
        for row in rows:
            self._rows += 1
            if self._rows >= MAX_SHEET_ROWS:
                raise self._too_big(f"a sheet holds only {MAX_SHEET_ROWS - 1:,} rows")
            converted.append({key: self._value(key, value) for key, value in row.items()})
        return converted

    def save(self, columns: list[str], rows: Iterator[Row]) -> None:
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell
        from openpyxl.writer.excel import ExcelWriter

        if len(columns) > MAX_SHEET_COLUMNS:
            raise self._too_big(f"a sheet holds only {MAX_SHEET_COLUMNS:,} columns")
        header = [self._value(key, key) for key in columns]
        book = Workbook(write_only=True)
        sheet = book.create_sheet("Sheet1")

        def cell(value: Any) -> Any:
            if isinstance(value, str) and value.startswith(("=", "#")):  # Not a formula, nor the error #N/A.
                value = WriteOnlyCell(sheet, value)
                value.data_type, value.quotePrefix = "s", True
            return value

        with storage.on_temporary_disk():  # openpyxl collects the sheet there.
            sheet.append([cell(name) for name in header])
            for row in rows:
                sheet.append([cell(row.get(key)) for key in columns])
            sheet.close()
        # Unlike `book.save`, this closes the archive when a write fails.
        with zipfile.ZipFile(self._file, "w", zipfile.ZIP_DEFLATED) as archive:
            ExcelWriter(book, archive).write_data()

    def _value(self, key: str, value: Any) -> Any:
        if value is None or _fits_a_sheet(value):
            return value
        text = _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", cell_text(value))
        if len(text) > MAX_SHEET_CELL // 2 and len(text.encode("utf-16-le")) > 2 * MAX_SHEET_CELL:
            raise self._too_big(
                f"'{key}' of row {self._rows} is over a cell's limit of {MAX_SHEET_CELL:,} characters"
            )
        return text

    def _too_big(self, problem: str) -> UserError:
        return UserError(f"Cannot write {self._name}: {problem}. Write .csv, .jsonl or .parquet instead.")


def _fits_a_sheet(value: object) -> bool:
    """A sheet keeps 15 digits of a number, no time zone, and no date before 1900."""
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(str(value).lstrip("-").replace(".", "")) <= 15
    if isinstance(value, datetime.date | datetime.time):
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1901) > 1900
    return isinstance(value, datetime.timedelta)
