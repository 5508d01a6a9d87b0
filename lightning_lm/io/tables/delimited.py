"""CSV, TSV and their kin: finding the separator and the quoting, and reading strictly."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.decoding import MAX_RECORD, TextFile, too_long
from lightning_lm.io.tables.column_names import is_number
from lightning_lm.io.tables.grids import (
    MAX_COLUMNS,
    MAX_TITLE_ROWS,
    Cells,
    find_grid,
    known_names,
    unique_names,
)
from lightning_lm.io.tables.options import SEPARATORS, ReadOptions
from lightning_lm.io.tables.rows import CsvStyle, FilePart, Row

logger = logging.getLogger(__name__)

ONE_COLUMN = "\uffff"  # A non-character, as the separator of a file that has none.
_CANDIDATES = "\t;|,"  # A tie goes to the one that prose and decimal numbers hold least.
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool = True
    padded: bool = False  # a space follows every separator
    backslashes: bool = False  # \" stands for a quote
    quote: str = '"'

    def reader(self, lines: Iterable[str], *, strict: bool) -> Iterator[Cells]:
        if csv.field_size_limit() < MAX_RECORD:
            csv.field_size_limit(MAX_RECORD)
        if self.backslashes:  # The csv module's own escape character would also turn \n into n.
            lines = (re.sub(r'\\([\\"])', lambda m: '""' if m[1] == '"' else "\\", line) for line in lines)
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return csv.reader(
            lines,
            delimiter=self.separator,
            quoting=quoting,
            quotechar=self.quote,
            skipinitialspace=self.padded,
            strict=strict,
        )


class DelimitedFile(FilePart):
    def __init__(self, text: TextFile, separator: str, options: ReadOptions) -> None:
        super().__init__(text.source)
        self._text = text
        first_lines = text.first_lines()
        self._hinted = bool(first_lines and _EXCEL_HINT.fullmatch(first_lines[0]))
        self._tail = 0  # the width of rows that bring further fields, if the file has those
        self._dialect = self._find_dialect(first_lines[self._hinted :], separator, options)
        self._grid = find_grid(self._rows(self._dialect), options)
        if self._tail:
            logger.warning("%s: only some rows have %d fields. The others end early.", self.name, self._tail)
            columns, widths = unique_names([""] * self._tail), range(self._grid.widths[0], self._tail + 1)
            self._grid = replace(self._grid, columns=columns, kept=list(range(self._tail)), widths=widths)
        names = {value: f"{name}-separated" for name, value in SEPARATORS.items()} | {
            ONE_COLUMN: "one column"
        }
        kind = names.get(separator, f"separated by {separator!r}")
        self.layout = f"{kind}, {text.encoding}, {self._grid.note}"
        self.csv_style = CsvStyle(separator if separator in ";|" else ",", text.marked)
        self.open_ended = self._grid.open_ended

    @property
    def columns(self) -> list[str]:
        return self._grid.columns

    def records(self) -> Iterator[tuple[int, Row]]:
        return self._grid.records(self._rows(self._dialect), self)

    def _rows(self, dialect: Dialect) -> Iterator[tuple[int, Cells]]:
        start = 1 + self._hinted
        read = size = 0

        def lines() -> Iterator[str]:
            nonlocal read, size
            for read, line in enumerate(self._text.lines(), 1):
                size += len(line)
                if size > MAX_RECORD and read > start:
                    raise too_long(f"{self.place(start)} (is a quote left open?)")
                if read >= start and line != "\x1a":  # DOS ends a file with Ctrl-Z.
                    yield line.lstrip("\ufeff") if read == start else line

        try:
            for cells in dialect.reader(lines(), strict=True):
                if len(cells) > MAX_COLUMNS:
                    raise UserError(
                        f"{self.place(start)}: this row has more than the limit of {MAX_COLUMNS:,} fields. "
                        "If the file is plain text, set data.format=text."
                    )
                yield start, cells
                start, size = read + 1, 0
        except csv.Error as error:
            problem = "is never closed" if "end of data" in str(error) else "closes before its field ends"
            raise UserError(
                f"{self.place(start)}: a quote {problem}. Put the whole text in quotes and double the quotes "
                "within it, or set data.separator= (data.format=text reads each line as one text)."
            ) from error

    def _find_dialect(self, lines: list[str], separator: str, options: ReadOptions) -> Dialect:
        if separator in ("\t", ONE_COLUMN):
            return Dialect(separator, quoted=self._uses_quotes(lines, separator, options))
        bare = "".join(_QUOTED.sub('"', line) for line in lines)
        follows = set(re.findall(f'{re.escape(separator)}(?=([^"\r\n]))', bare)) - {separator}
        dialect = Dialect(separator, padded=follows == {" "})
        if any('\\"' in line for line in lines):
            escaped = replace(dialect, backslashes=True)
            if self._first_fault(dialect) and not self._first_fault(escaped):
                return escaped
        single = replace(dialect, quote="'")
        fewest = min(_misfits(dialect, lines), _misfits(replace(dialect, quoted=False), lines))
        if fewest and _misfits(single, lines) < fewest and not self._first_fault(single):
            return single
        return dialect

    def _first_fault(self, dialect: Dialect) -> int | None:
        """The line before which the whole file parses, if it does not parse to its end."""
        number = 0
        try:
            for number, _ in self._rows(dialect):  # noqa: B007
                pass
        except UserError:
            return number + 1
        return None

    def _uses_quotes(self, lines: list[str], separator: str, options: ReadOptions) -> bool:
        """Whether quotes wrap fields, as spreadsheets write them, or are text, as in GLUE.

        The wrong choice merges rows or eats quotes without any error, so the whole file is asked.
        """
        grid = find_grid(enumerate(_split(lines, separator), 1 + self._hinted), options)
        ragged = stray = needed = wrapped = doubled = 0
        widths: Counter[int] = Counter()
        bare: set[int] = set()  # the columns that have a field with no quotes
        quoted: set[int] = set()
        for number, line in enumerate(self._text.lines(), 1):
            if number < grid.first or line.isspace():
                continue
            fields = line.rstrip("\r\n").split(separator, MAX_COLUMNS)
            widths[len(fields)] += 1
            if len(fields) not in grid.widths:
                ragged = ragged or number
            for i, field in enumerate(fields):
                if '"' not in field:
                    if field and number > grid.first:
                        bare.add(i)
                elif _QUOTED.fullmatch(field):
                    quoted.add(i)
                    wrapped += 1
                    doubled += '"' in field[1:-1]
                    needed += number == grid.first or field == '""' or bool(re.search("[,;]", field[1:-1]))
                else:
                    stray += 1
        # Many rows with the same extra fields, as in the STS benchmark, are no accident.
        two_widths = grid.header is None and len(widths) == 2 and min(widths) == len(grid.columns) > 4
        if two_widths and widths[max(widths)] >= max(20, widths.total() / 10):
            self._tail, ragged = max(widths), 0
        if ragged or (stray and (doubled or separator == ONE_COLUMN)):  # Fields may hold line breaks or tabs.
            fault = self._first_fault(Dialect(separator))
            return fault is None or 0 < ragged < fault
        return not stray and (doubled > 0 or needed == wrapped or not quoted & bare)


def find_separator(lines: list[str], options: ReadOptions, *, is_table: bool) -> str | None:
    """The separator that the first lines show, or None for prose.

    Unless the name or an option says that the file `is_table`, only a clear table counts as one.
    """
    if options.separator:
        return options.separator
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])):
        return hint[1]
    scores = {separator: _score(lines, separator, options, is_table) for separator in _CANDIDATES}
    best = max(scores, key=lambda separator: scores[separator] or ())
    return best if scores[best] else ONE_COLUMN if is_table else None


def _misfits(dialect: Dialect, lines: list[str]) -> int:
    """How many rows lack the usual number of fields."""
    widths = Counter(len(row) for row in dialect.reader(lines, strict=False) if row)
    return widths.total() - max(widths.values(), default=0)


def _split(lines: list[str], separator: str) -> list[Cells]:
    return [line.rstrip("\r\n").split(separator, MAX_COLUMNS) for line in lines]


def _score(
    lines: list[str], separator: str, options: ReadOptions, promised: bool
) -> tuple[float, ...] | None:
    """How well a separator explains the lines; None if they are no table under it."""
    if not any(separator in line for line in lines):
        return None
    readings = [list(Dialect(separator).reader(lines, strict=False))]
    if separator == "\t":
        readings.append(_split(lines, separator))
    if any(separator + ' "' in line for line in lines):
        readings.append(list(Dialect(separator, padded=True).reader(lines, strict=False)))
    scores = (_score_rows(rows, separator, options, promised) for rows in readings)
    return max(filter(None, scores), default=None)


def _score_rows(
    rows: list[Cells], separator: str, options: ReadOptions, promised: bool
) -> tuple[float, ...] | None:
    rows = [row for row in rows if any(cell.strip() for cell in row)]
    split = [row for row in rows if len(row) > 1]
    if not split:
        return None
    width, count = Counter(map(len, split)).most_common(1)[0]
    top = next(i for i, row in enumerate(rows) if len(row) > 1)
    # A header stands first, or under titles and above rows of its own width.
    named = max(
        (
            known_names(row[:MAX_COLUMNS], options)
            for i, row in enumerate(rows[:MAX_TITLE_ROWS])
            if len(row) > 1 and (i == 0 or (len(row) == width and count > (len(rows) - i) / 2))
        ),
        default=0,
    )
    share = count / len(rows)
    # In prose a space follows each comma; in a table it seldom does.
    tight = sum(not row[1].startswith(" ") or not row[-1].startswith(" ") for row in split) / len(split)
    full = [row for row in split if len(row) == width]
    labelled = any(_like_labels([row[i].strip() for row in full]) for i in (0, -1))
    indented = not any(row[0].strip() for row in split)

    if promised:
        if not named and top and len(rows[0]) == 1 and known_names(rows[0], options) and separator != "\t":
            return None  # One column under its name, whatever its texts hold.
        regular = share > 0.5 or (tight > 0.5 and count > (len(rows) - min(top, MAX_TITLE_ROWS)) / 2)
        is_table = (
            named or (regular and (tight > 0.5 or labelled)) or (tight > 0.9 and len(split) == len(rows))
        )
    elif named:
        is_table = len(rows) > 1 and (named > 1 or (share > 0.5 and tight > 0.5))
    elif separator == "\t":
        is_table = count > 1 and share >= 0.8 and not indented
    else:
        is_table = count > 2 and share >= 0.9 and tight >= 0.9 and labelled
    return (named, round(share + tight, 1), labelled) if is_table else None


def _like_labels(cells: Cells) -> bool:
    """Numbers, or a few short values that repeat. The first cell may be a name."""
    cells = cells[1:] or cells
    repeated = len(set(cells)) <= 0.7 * len(cells) and all(0 < len(cell) < 30 for cell in cells)
    return repeated or all(map(is_number, cells))
