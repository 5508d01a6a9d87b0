"""The values of a column as groups of rows, or as periods where they are dates."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from lightning_lm.errors import UserError, check_choice, unknown
from lightning_lm.io.sources import natural_order
from lightning_lm.io.tables.cells import cell_at, cell_text
from lightning_lm.io.tables.reader import TableReader

EMPTY = "(empty)"
_MOST_GROUPS, _PERIODS_WANTED = 1000, 60
_PERIODS: dict[str, Callable[[date], str]] = {
    "day": date.isoformat,
    "week": lambda day: f"{day.isocalendar().year}-W{day.isocalendar().week:02}",
    "month": lambda day: f"{day.year}-{day.month:02}",
    "quarter": lambda day: f"{day.year}-Q{(day.month + 2) // 3}",
    "year": lambda day: str(day.year),
}
#: Those that need no `date_format`, unless two of them fit every row. A time of day is cut off first.
_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y", "%a, %d %b %Y"),
    "%a %b %d %Y",
)
_TIME = re.compile(r"[T ]\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M|Z|UTC|GMT|[+-]\d\d:?\d\d)?(?= |$)")


@dataclass
class Groups:
    column: str
    #: In order. Periods leave no gap, and `EMPTY` comes last.
    labels: list[str]
    of_rows: list[int]
    period: str | None


def read_groups(table: TableReader, column: str, period: str | None, date_format: str | None) -> Groups:
    if period is not None:
        check_choice("period", period, _PERIODS)
    cells = [cell_text(cell_at(row, column)).strip() for row in table.rows()]
    values = [value for value in dict.fromkeys(cells) if value]
    if not values:
        if column not in table.columns:
            raise unknown(f"column of {table.name}", column, table.columns)
        raise UserError(f"The column '{column}' of {table.name} is empty.")
    if date_format is None and all(re.fullmatch(r"(1[5-9]|20)\d\d(\.0)?", value) for value in values):
        days, period = {value: date(int(value[:4]), 1, 1) for value in values}, period or "year"
    else:
        days = _days(values, date_format, column)
    if len(days) == len(values):
        period, labels = _periods(min(days.values()), max(days.values()), period, set(days.values()))
        names = {value: _PERIODS[period](day) for value, day in days.items()}
    elif period or date_format or 2 * len(days) > len(values):
        wrong = next(value for value in values if value not in days)
        raise UserError(
            f"{table.location(cells.index(wrong))}: cannot read '{wrong}' as a date. Mend or empty that "
            "cell, or give the column's date_format=, such as %d/%m/%Y."
        )
    else:
        labels, names = sorted(values, key=natural_order), {value: value for value in values}
    if len(labels) > _MOST_GROUPS:
        raise UserError(
            f"by={column} gives {len(labels):,} groups, and at most {_MOST_GROUPS:,} can be shown. If these "
            "are dates, give a longer period=, or their date_format=, such as %d/%m/%Y or unix."
        )
    if "" in cells and EMPTY not in labels:
        labels.append(EMPTY)
    places = {label: place for place, label in enumerate(labels)}
    return Groups(column, labels, [places[names.get(cell, EMPTY)] for cell in cells], period)


def _days(values: list[str], date_format: str | None, column: str) -> dict[str, date]:
    """The values that are dates in the format that fits most of them. Time zones are ignored."""
    if date_format is not None:
        return _parsed(values, date_format)
    plain = {value: _TIME.sub("", value) for value in values}
    texts = list(dict.fromkeys(plain.values()))
    readings = {form: _parsed(texts, form) for form in _FORMATS if _parsed(texts[:20], form)}
    best = max(readings.values(), key=len, default={})
    rivals = [form for form, days in readings.items() if len(days) == len(texts)]
    if any(readings[form] != best for form in rivals):
        raise UserError(
            f"The dates in '{column}' can be read two ways. Add date_format={' or '.join(rivals)}"
        )
    return {value: best[text] for value, text in plain.items() if text in best}


def _parsed(texts: list[str], date_format: str) -> dict[str, date]:
    days = {}
    for text in texts:
        with suppress(ValueError, OverflowError, OSError):
            if date_format == "unix":
                days[text] = datetime.fromtimestamp(float(text), UTC).date()
            else:
                days[text] = datetime.strptime(text, date_format).date()
    return days


def _periods(first: date, last: date, period: str | None, days: set[date]) -> tuple[str, list[str]]:
    """By default the shortest period that gives few enough. Dates that are all a month's first are months."""
    choices = [period] if period else list(_PERIODS)
    if period is None and all(day.day == 1 for day in days):
        choices = choices[2:]
    span = [first + timedelta(number) for number in range((last - first).days + 1)]
    for name in choices:
        labels = list(dict.fromkeys(map(_PERIODS[name], span)))
        if len(labels) <= _PERIODS_WANTED:
            break
    return name, labels
