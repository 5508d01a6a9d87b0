"""From rows of cells, as in a CSV file or a sheet, to a header and records."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.tables.cells import cell_text
from lightning_lm.io.tables.column_names import KNOWN_NAMES, MISSING, is_date, is_number, plain, words
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.rows import Part, Row

logger = logging.getLogger(__name__)

MAX_TITLE_ROWS = 20
MAX_COLUMNS = 16_384  # as many as a sheet holds
_QUALTRICS_NAMES = {"startdate", "enddate", "recordeddate", "responseid", "ipaddress"}
_OPEN_ENDED = "Open-Ended Response"
Cells = list[str]
Numbered = tuple[int, Sequence[Any]]


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    header: Sequence[Any] | None
    first: int  # the number of the header, or else of the first record
    kept: list[int]  # the positions of the columns; the others are empty margins
    widths: range  # how many cells a record may have
    note: str
    second_header: int = 0  # the number of a first record that may be more of the header
    last_header: int = 0  # the number of the last row of the header, which may have several
    open_ended: Sequence[str] = ()  # the columns that a survey marks as free text
    as_given: bool = False  # whether data.header= says that all below the header are records

    def records(self, rows: Iterable[Numbered], part: Part) -> Iterator[tuple[int, Row]]:
        columns, header, kept, size = self.columns, self.header, self.kept, len(self.columns)
        margins = bool(kept) and kept[-1] >= size
        named = set(kept)
        repeats = 0
        if self.second_header and not self.as_given:
            raise _doubtful(part.place(self.second_header), "part of the header")
        last: Numbered = (0, [])
        for number, cells in rows:
            if number < self.first or number <= self.last_header:
                continue
            # Writers spell an empty text in a file of one column as "", so that is a record.
            if _is_blank(cells) and not (size == 1 and cells == [""]):
                continue
            if cells == header and size > 1:
                repeats += 1
                continue
            if len(cells) not in self.widths:
                raise self._misfit(part.place(number), len(cells))
            if margins or len(cells) != size:
                if any(_filled(cell) for i, cell in enumerate(cells) if i not in named):
                    raise UserError(f"{part.place(number)}: a value stands in a column that has no name.")
                cells = [cells[i] if i < len(cells) else None for i in kept]
            last = number, cells
            yield number, dict(zip(columns, cells, strict=True))
        if _is_total(last[1]) and not self.as_given:
            raise _doubtful(part.place(last[0]), "a total")
        if repeats:
            logger.info("%s: skipped %d repeats of the header.", part.name, repeats)

    def _misfit(self, place: str, count: int) -> UserError:
        expected = self.widths[-1] if count > self.widths[-1] else self.widths[0]
        mend = "Put quotes around a text that holds the separator" if count > expected else "Complete the row"
        fields = "field" if expected == 1 else "fields"
        return UserError(
            f"{place}: expected {expected} {fields} but found {count}. {mend}, "
            "or set data.separator= (data.format=text reads each line as one text)."
        )


def _doubtful(place: str, kind: str) -> UserError:
    return UserError(
        f"{place} looks like {kind}. Delete it. To read it as data, set data.header=true, or false if the "
        "file has no header."
    )


def find_grid(all_rows: Iterable[Numbered], options: ReadOptions, *, ragged: bool = False) -> Grid:
    """The layout that the first rows show. In a `ragged` grid a row ends at its last value."""
    filled = (row for row in all_rows if not _is_blank(row[1]))
    numbered = [
        (number, [cell[:1000] if isinstance(cell, str) else cell for cell in cells])
        for number, cells in islice(filled, 500)
    ]
    if not numbered:
        return Grid([], None, 0, [], range(0), "empty")
    rows = [[cell_text(cell).strip() for cell in cells] for _, cells in numbered]
    start, height = _survey_header(rows, options)
    if not height:
        start, is_header = _find_start(rows, [number for number, _ in numbered], options)
        height = int(is_header)
    top, body, has_header = rows[start], rows[start + height :], height > 0

    longest = max(map(len, rows[start:])) if ragged else len(top)
    kept = [i for i in range(longest) if any(i < len(row) and row[i] for row in rows[start:])]
    if not has_header and not ragged:
        kept = list(range(longest))
    if ragged:
        widths = range(1 << 20)
    else:  # Some programs end every record with a separator, but not the header.
        trailing = bool(body) and all(len(row) == longest + 1 and not row[-1] for row in body)
        widths = range(kept[-1] + 1, longest + trailing + 1)
    names = [top[i].lstrip("\ufeff") if has_header and i < len(top) else "" for i in kept]
    notes = ["a header" if has_header else "no header"]
    if height > 1:
        notes = [f"a survey's header of {height} rows"]
    if start:
        notes.append(f"title rows skipped: {start}")
    number, cells = numbered[start]
    second = numbered[start + height][0] if has_header and _names_numbers(body) else 0
    last_header = numbered[start + height - 1][0] if has_header else 0
    header = cells if has_header else None
    columns, kinds = unique_names(names), dict(enumerate(rows[start + 1] if height > 1 else []))
    open_ended = [name for name, i in zip(columns, kept, strict=True) if kinds.get(i) == _OPEN_ENDED]
    note, as_given = ", ".join(notes), options.header is not None
    return Grid(columns, header, number, kept, widths, note, second, last_header, open_ended, as_given)


def known_names(row: Cells, options: ReadOptions) -> int:
    """How many cells of a row are usual column names, or ones that the user gave."""
    names = KNOWN_NAMES | {plain(name) for name in options.named_columns} - {""}
    return sum(len(cell) < 100 and plain(cell) in names and not re.search(r"[.!]\s*$", cell) for cell in row)


def unique_names(names: Sequence[str]) -> list[str]:
    """Give a blank name its position, and number a repeated one, so that no column hides another."""
    taken, result = set(names), {}
    for position, name in enumerate(names, 1):
        if not name or name in result:
            stem, count = (name, 2) if name else ("column", position)
            while (name := f"{stem}_{count}") in taken:
                count += 1
            taken.add(name)
        result[name] = position
    return list(result)


def _filled(cell: object) -> bool:
    return cell is not None and not (isinstance(cell, str) and (not cell or cell.isspace()))


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(map(_filled, cells))


def _survey_header(rows: list[Cells], options: ReadOptions) -> tuple[int, int]:
    """The first row and the height of a header that Qualtrics or SurveyMonkey wrote. Others have height 0."""
    if options.header is False:
        return 0, 0
    for start, (names, second) in enumerate(pairwise(rows[:MAX_TITLE_ROWS])):
        third = rows[start + 2] if start + 2 < len(rows) else []
        if _has_import_ids(third) and len(names) == len(third):
            return start, 3
        # Qualtrics spells "StartDate" out as "Start Date". SurveyMonkey names each kind of answer.
        repeated = {plain(a) for a, b in zip(names, second, strict=False) if a != b and plain(a) == plain(b)}
        no_id = any(plain(a) == "respondentid" and not b for a, b in zip(names, second, strict=False))
        answer_kinds = _OPEN_ENDED in second or (no_id and ("Response" in second or "Respondent ID" in names))
        if repeated & _QUALTRICS_NAMES or answer_kinds or _has_import_ids(second):
            return start, 2
    if options.format in ("qualtrics", "surveymonkey") and len(rows) > 1:
        return 0, 2
    return 0, 0


def _has_import_ids(row: Cells) -> bool:
    return sum(bool(re.match(r"""\{["']ImportId["']""", cell)) for cell in row) > len(row) / 2


def _names_numbers(rows: list[Cells]) -> bool:
    """Whether a first row has words above a column of dates, or only names and questions above numbers."""
    if len(rows) < 4:
        return False
    short = all(len(cell.split()) <= 3 or cell.endswith("?") for cell in rows[0])
    for top, *below in zip(*rows, strict=False):
        is_name = top.casefold() not in MISSING and not is_number(top) and not is_date(top)
        if is_name and (all(map(is_date, below)) or (short and all(map(is_number, below)))):
            return True
    return False


def _is_total(cells: Sequence[Any]) -> bool:
    first, *others = [cell_text(cell) for cell in cells if _filled(cell)] or [""]
    is_named = plain(first[:20]) in ("total", "totals", "grandtotal", "sum")
    return is_named and bool(others) and all(map(is_number, others))


def _find_start(rows: list[Cells], numbers: list[int], options: ReadOptions) -> tuple[int, bool]:
    """The row where the table starts, below any title, and whether that row is a header."""
    if options.header is False:
        return 0, False
    filled = [sum(map(bool, row)) for row in rows]
    width = Counter(map(len, reversed(rows))).most_common(1)[0][0]
    for start, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if filled[start] < 2:
            continue
        known = known_names(row, options)
        fits = len(row) == width or known > 1 or (known and start == 0)
        # Notes such as "Exported,2024-03-01", or names of column groups, stand above better names.
        noted = any(
            known_names(rows[i], options) > max(known, 1) and _is_header(rows[i], rows[i + 1 :], options)
            for i in range(start + 1, min(len(rows), start + 6))
            if rows[i] != row and (i == start + 1 or numbers[i] > numbers[i - 1] + 1)
        )
        if not fits or noted:
            continue
        if start == 0:
            break
        is_header = known > 1 or _is_header(row, rows[start + 1 :], options)
        if is_header and (known or not known_names(rows[0], options)):
            return start, True
        break
    if max(filled) == 1:  # One column: only a known name proves that what stands above it is a title.
        start = next((i for i, row in enumerate(rows[:4]) if known_names(row, options)), 0)
        if start and numbers[start] > numbers[start - 1] + 1:
            return start, True
    return 0, options.header or _is_header(rows[0], rows[1:], options)


def _is_header(top: Cells, body: list[Cells], options: ReadOptions) -> bool:
    if len(top) > 1 and top in ([str(i) for i in range(len(top))], ["", *map(str, range(len(top) - 1))]):
        return True  # pandas numbers the columns that have no names.
    body = [row for row in body if row != top]
    like_data = unlike_data = 0
    for i, cell in enumerate(top):
        below = [row[i] for row in body if i < len(row) and row[i].casefold() not in MISSING]
        if cell and (is_number(cell) or cell.casefold() in [*MISSING, *map(str.casefold, below)]):
            like_data += 1
        elif cell and below and all(map(is_number, below)):
            unlike_data += 1
    known = known_names(top, options)
    if known or unlike_data or like_data:
        return 2 * known + unlike_data > like_data
    cells = [cell for cell in top if cell]
    if any(len(cell.split()) > 3 or len(cell) > 40 or re.search(r"[.!…。！]$", cell) for cell in cells):
        return False
    if any(KNOWN_NAMES.intersection(words(cell)) for cell in cells):
        return True
    # Nothing else tells. In one column, only a single word above sentences is taken for a name.
    return len(cells) > 1 or (
        " " not in cells[0] and sum(" " in "".join(row) for row in body) > len(body) / 2
    )
