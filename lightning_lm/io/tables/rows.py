"""What every format's reader gives: named columns and numbered rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import Any, NamedTuple

from lightning_lm.io.streams import Input

Row = dict[str, Any]
SAMPLE_ROWS = 1000


class CsvStyle(NamedTuple):
    """What a spreadsheet needs of a CSV file, and results therefore take from their input."""

    separator: str = ","
    marked: bool = False  # with a byte-order mark


PLAIN_CSV = CsvStyle()


class Part(ABC):
    """One file of a table, or one folder of class folders, or one `hf:` set."""

    name: str
    layout: str  # for the log: "CSV, utf-8"
    unit = "line"
    csv_style = PLAIN_CSV
    open_ended: Sequence[str] = ()  # the columns that a survey marks as free text

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @property
    @abstractmethod
    def files(self) -> list[str]: ...

    @abstractmethod
    def records(self) -> Iterator[tuple[int, Row]]:
        """Every row, after the number of the line or row where it starts."""

    @property
    def label_columns(self) -> list[str] | None:
        """The only columns that may hold labels, if the format tells."""
        return None

    def class_names(self, column: str) -> list[str]:
        """The names that stand for the numbers from 0 in a column, if the file holds those."""
        return []

    def place(self, number: int) -> str:
        return self.placer()(number)

    def placer(self) -> Callable[[int], str]:
        """What `place` calls. It holds no rows and no open file, so it can be kept and pickled."""
        return partial("{}, {} {}".format, self.name, self.unit)

    def sample(self) -> list[Row]:
        """The first rows, to choose columns by."""
        return [
            {key: value[:500] if isinstance(value, str) else value for key, value in row.items()}
            for _, row in islice(self.records(), SAMPLE_ROWS)
        ]


class FilePart(Part):
    def __init__(self, source: Input) -> None:
        self.source = source
        self.name = source.name

    @cached_property
    def files(self) -> list[str]:
        return [self.source.location]
