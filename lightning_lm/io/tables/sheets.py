"""One sheet of an xlsx workbook."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import IO, Any

from lightning_lm.errors import UserError, import_extra, unknown
from lightning_lm.io.streams import Input
from lightning_lm.io.tables.grids import Grid, find_grid, known_names
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.rows import FilePart, Row

# How a workbook spells a control character, and the underscore of text that looks like such a spelling.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})["']""")
MAX_ROWS = 1_048_576  # as many as a sheet holds
MAX_FAR_CELLS = 1_000_000  # empty cells that lie more than 256 columns beyond the last value of their row
MAX_PACKING = 100  # Real workbooks unpack to between 5 and 30 times their size.


class Sheet(FilePart):
    unit = "row"

    def __init__(self, source: Input, options: ReadOptions) -> None:
        super().__init__(source)
        with self._open(formulas=True) as book:
            titles = [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if not book.worksheets:  # openpyxl finds none in Excel's strict format.
                raise UserError(
                    f"{self.name} has no sheet that can be read. If it is a Strict Open XML Spreadsheet, "
                    "save it as an ordinary Excel Workbook."
                )
            if options.sheet is not None:
                wanted = options.sheet.strip().casefold()
                titles = [
                    sheet.title for sheet in book.worksheets if sheet.title.strip().casefold() == wanted
                ]
                if not titles:
                    raise unknown(f"sheet of {self.name} in data.sheet", options.sheet, book.sheetnames)
            grids = {title: find_grid(self._rows(book, title), options, ragged=True) for title in titles}
        self._title = self._choose(grids, options)
        self._grid = grids[self._title]
        self.layout = f"sheet '{self._title}', {self._grid.note}"
        self.open_ended = self._grid.open_ended

    @property
    def columns(self) -> list[str]:
        return self._grid.columns

    def records(self) -> Iterator[tuple[int, Row]]:
        with self._open(formulas=True) as book:
            yield from self._grid.records(self._rows(book, self._title), self)

    def _choose(self, grids: dict[str, Grid], options: ReadOptions) -> str:
        filled = [title for title, grid in grids.items() if grid.columns] or list(grids)[:1]
        named = [title for title in filled if known_names(grids[title].columns, options)]
        if len(named or filled) != 1:
            raise UserError(
                f"{self.name} has several sheets ({', '.join(filled)}). Name one with data.sheet=."
            )
        return (named or filled)[0]

    def _rows(self, book: Any, title: str) -> Iterator[tuple[int, list[Any]]]:
        """A formula gives its saved result. One that has none is text that a script wrote, as in "=)"."""
        far_cells, merged = 0, _MergedCells(book[title])
        with closing(self._results(title)) as results:  # Opened only once a formula is met.
            for number, row in enumerate(_cells(book, title), 1):
                values = [cell.value for cell in row]
                if any(cell.data_type == "f" for cell in row):
                    saved = next(cells for at, cells in results if at == number)
                    values = [
                        getattr(value, "text", value)
                        if cell.value is None and cell.data_type == "n"
                        else cell.value
                        for value, cell in zip(values, saved, strict=True)
                    ]
                while values and values[-1] is None:
                    values.pop()
                far_cells += max(0, len(row) - len(values) - 256)
                if number > MAX_ROWS:
                    raise UserError(
                        f"{self.name} has a row beyond the limit of {MAX_ROWS:,}. Save its table as CSV."
                    )
                if far_cells > MAX_FAR_CELLS:
                    raise UserError(
                        f"{self.place(number)}: the sheet is formatted far beyond its last value, past the "
                        f"limit of {MAX_FAR_CELLS:,} such cells. Delete the empty columns, or save it as CSV."
                    )
                merged.fill(number, values)
                yield number, [_unescape(value) if isinstance(value, str) else value for value in values]

    def _results(self, title: str) -> Any:
        with self._open(formulas=False) as book:
            yield from enumerate(_cells(book, title), 1)

    def _check_packing(self, file: IO[bytes]) -> None:
        for part in zipfile.ZipFile(file).infolist():
            if part.file_size > max(20_000_000, MAX_PACKING * part.compress_size):
                raise UserError(
                    f"{self.name} unpacks to more than the limit of {MAX_PACKING} times its size. "
                    "Save its table as CSV."
                )

    @contextmanager
    def _open(self, *, formulas: bool) -> Iterator[Any]:
        openpyxl = import_extra("openpyxl")
        with self.source.open() as file:
            try:
                self._check_packing(file)
                with warnings.catch_warnings(action="ignore"):  # About styles, which are not read.
                    book = openpyxl.load_workbook(
                        file, read_only=True, data_only=not formulas, keep_links=False
                    )
                with closing(book):
                    yield book
            except UserError:
                raise
            except (KeyError, IndexError, OSError, SyntaxError, TypeError, ValueError) as error:
                raise UserError(
                    f"{self.name} is not a whole xlsx workbook ({error}). Save it again."
                ) from error


class _MergedCells:
    """A cell that is merged downwards has a value in its first row only, and stands for all of them."""

    def __init__(self, sheet: Any) -> None:
        from openpyxl.utils import column_index_from_string

        self._last_rows: dict[int, dict[int, int]] = {}  # by first row and column
        self._open: dict[int, tuple[int, Any]] = {}  # by column: the last row and the value
        with sheet._get_source() as xml:  # A read-only sheet does not list them.
            block = b""
            while more := xml.read(1 << 20):
                block = block[-100:] + more
                for letters, first, last in _MERGED.findall(block) if b"mergeCell" in block else ():
                    column = column_index_from_string(letters.decode()) - 1
                    self._last_rows.setdefault(int(first), {})[column] = int(last)

    def fill(self, number: int, values: list[Any]) -> None:
        """Takes the rows in order. One with no value of its own only makes the row above it taller."""
        self._open = {column: cell for column, cell in self._open.items() if cell[0] >= number}
        for column, (_, value) in self._open.items() if values else ():
            values += [None] * (column + 1 - len(values))
            values[column] = value
        for column, last in self._last_rows.get(number, {}).items():
            if column < len(values) and values[column] is not None:
                self._open[column] = last, values[column]


def _cells(book: Any, title: str) -> Iterator[Any]:
    sheet = book[title]
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut rows off.
    return sheet.iter_rows()


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 16)), text)
