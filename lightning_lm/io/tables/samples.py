"""What the first rows of a table show about each of its columns."""

import re
from collections.abc import Iterator, Sequence

from lightning_lm.io.tables.cells import cell_at, cell_text, flattened, is_scalar, string_list
from lightning_lm.io.tables.column_names import MISSING, is_date, is_number
from lightning_lm.io.tables.rows import Part

_FLAGS = {"0", "1", "0.0", "1.0", "true", "false"}
_WORDS = re.compile(r"[^\W\d]\W*[ \xa0]|[\u0e00-\u0eff\u3040-\u9fff]")  # several, or a script with no spaces
_LINK_OR_KEY = re.compile(r"\w+://\S+|\S+@\S+\.\w+|(?=.*\d)[0-9a-fA-F-]{16,}")


class Sample:
    """The columns are the table's own, with the paths into an object, such as "review.text", in its place.

    Args:
        named: The columns that the user has named. These may also lead into lists.
        tokens: Whether a list of tokens counts as a text.
    """

    def __init__(self, part: Part, named: Sequence[str], tokens: bool) -> None:
        rows, self._tokens = part.sample(), tokens
        self.size = len(rows)
        self.values: dict[str, list[str]] = {column: [] for column in part.columns}  # those not blank
        self.nested: dict[str, str] = {}  # the columns of lists, each with the path to a text in it
        objects: set[str] = set()
        for row in rows:
            objects.update(column for column, value in row.items() if isinstance(value, dict))
            cells = {name: cell for name in named if (cell := cell_at(row, name)) is not None}
            for column, value in (cells | flattened(row)).items():
                self._note(column, value)
        self.columns = [column for column, values in self.values.items() if values or column not in objects]

    def _note(self, column: str, value: object) -> None:
        values = self.values.setdefault(column, [])
        if self._tokens and (listed := string_list(value)) is not None:
            value = " ".join(listed)
        if not is_scalar(value):
            # A list competes by the prose in it, so that a lesser column cannot win in its place.
            prose = dict(_prose_within(value, column))
            longest = max(prose, key=lambda path: len(prose[path]), default="")
            self.nested[column] = self.nested.get(column) or longest
            value = " ".join(prose.values())
        if text := cell_text(value).strip():
            values.append(text[:500])

    def length(self, column: str) -> float:
        """The mean length of a column's texts; 0 for numbers, dates, links and keys."""
        values = self._present(column)
        if all(is_number(value) or is_date(value) or _LINK_OR_KEY.fullmatch(value) for value in values):
            return 0
        return sum(map(len, values)) / len(values)

    def is_prose(self, column: str) -> bool:
        """Mostly different values of several words, or in a script that has no spaces."""
        values = self.values[column]
        return sum(map(_is_wordy, values)) >= self.size / 2 and len(set(values)) > min(len(values) / 2, 20)

    def is_dates(self, column: str) -> bool:
        return bool(self.values[column]) and all(map(is_date, self.values[column]))

    def varies(self, column: str) -> bool:
        return len(set(self.values[column])) > 1

    def is_flag(self, column: str) -> bool:
        return {value.lower() for value in self._present(column)} <= _FLAGS

    def is_label_like(self, column: str) -> bool:
        values = self._present(column)
        if not values or column in self.nested or _counts_rows(values) or self.is_dates(column):
            return False
        if all(map(is_number, values)):
            return True
        few = len(values) < 20 and not self.is_prose(column)
        return max(map(len, values)) <= 60 and (few or len(set(values)) <= len(values) / 2)

    def _present(self, column: str) -> list[str]:
        return [value for value in self.values[column] if value.casefold() not in MISSING]


def _is_wordy(text: str) -> bool:
    return _WORDS.search(text) is not None and not is_date(text)


def _prose_within(value: object, path: str) -> Iterator[tuple[str, str]]:
    """The texts of several words among the first items of a nested value, each after its path."""
    if isinstance(value, str) and _is_wordy(value[:500]):
        yield path, value
    elif isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value[:5])
        for key, item in items:
            yield from _prose_within(item, f"{path}.{key}")


def _counts_rows(values: list[str]) -> bool:
    """0, 1, 2, ... or 1, 2, 3, ..., for longer than a scale of ratings would run."""
    return len(values) > 5 and any(values == [str(i + start) for i in range(len(values))] for start in (0, 1))
