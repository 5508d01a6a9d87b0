"""Tables that are already in memory. A cell that holds an object, such as an image, is handed on as it is."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping, Sequence, Sized
from functools import cached_property
from typing import Any

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io.memory import ArrowFrame, Data, data_name, is_instance, is_missing
from lightning_lm.io.tables.arrow_rows import BATCH_ROWS, arrow_rows, dataset_rows
from lightning_lm.io.tables.cells import json_value
from lightning_lm.io.tables.grids import unique_names
from lightning_lm.io.tables.rows import Part, Row


class MemoryPart(Part):
    """Rows are counted from 1, whatever the index of a DataFrame is."""

    layout = "in memory"
    unit = "row"

    def __init__(self, data: Data) -> None:
        self.data: Any = data
        self.name = data_name(data)

    @property
    def files(self) -> list[str]:
        return []

    def fingerprint(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        encode = json.JSONEncoder(default=_content).encode
        for _, row in self.records():
            digest.update(encode(row).encode())
        return digest.hexdigest()


class ColumnsPart(MemoryPart):
    """A DataFrame or a dict of columns."""

    def __init__(self, data: Data) -> None:
        super().__init__(data)
        self._columns = list(self.data.items())
        for name, column in self._columns:
            if isinstance(column, str | bytes | Mapping) or not isinstance(column, Sized):
                raise UserError(
                    f"In {self.name}, '{name}' is of the type {type(column).__name__}. "
                    'Give a list for each column, as in {"text": ["good", "bad"]}.'
                )
        if len({len(column) for _, column in self._columns}) > 1:
            lengths = ", ".join(f"'{name}' has {len(column):,}" for name, column in self._columns)
            raise UserError(f"The columns of {self.name} must have the same number of values: {lengths}.")

    @cached_property
    def columns(self) -> list[str]:
        return unique_names([_column_name(name) for name, _ in self._columns])

    def records(self) -> Iterator[tuple[int, Row]]:
        rows = zip(*(map(_cell, column) for _, column in self._columns), strict=True)
        for number, cells in enumerate(rows, 1):
            yield number, dict(zip(self.columns, cells, strict=True))


class RowsPart(MemoryPart):
    """A list of dicts."""

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for _, row in self.records() for key in row))

    def records(self) -> Iterator[tuple[int, Row]]:
        for number, row in enumerate(self.data, 1):
            if not isinstance(row, Mapping):
                raise UserError(f"{self.place(number)} is of the type {type(row).__name__}, not a dict.")
            yield number, {_column_name(key): _cell(value) for key, value in row.items()}


class DatasetPart(MemoryPart):
    """A `datasets.Dataset`, read as an `hf:` set is."""

    @property
    def columns(self) -> list[str]:
        return list(self.data.column_names)

    def records(self) -> Iterator[tuple[int, Row]]:
        return enumerate(dataset_rows(self.data), 1)


class ArrowPart(MemoryPart):
    def __init__(self, data: ArrowFrame) -> None:
        super().__init__(data)
        table = import_extra("pyarrow", "parquet").table(data)
        self._schema = table.schema
        self.data = table.rename_columns(unique_names(table.column_names))

    @property
    def columns(self) -> list[str]:
        return self.data.column_names

    def records(self) -> Iterator[tuple[int, Row]]:
        return enumerate(arrow_rows(self.data.to_batches(BATCH_ROWS), self._schema), 1)


def open_data(data: Data) -> MemoryPart:
    if is_instance(data, "datasets", "DatasetDict") and isinstance(data, Mapping):
        raise UserError(
            f"The DatasetDict is divided into splits ({', '.join(data)}), which must not mix. "
            f'Name one, as in data["{next(iter(data), "train")}"].'
        )
    if is_instance(data, "datasets", "Dataset"):
        return DatasetPart(data)
    if isinstance(data, Sequence):
        return RowsPart(data)
    if isinstance(data, ArrowFrame) and not is_instance(data, "pandas", "DataFrame"):
        return ArrowPart(data)
    return ColumnsPart(data)


def _column_name(name: object) -> str:
    if isinstance(name, tuple):  # The levels of a MultiIndex.
        return ".".join(str(level) for level in name if level != "")
    return str(name)


def _cell(value: Any) -> object:
    """Python's own scalar for one of NumPy or torch, and None for every kind of missing value."""
    if type(value) is str:
        return value
    if is_instance(value, "numpy", "generic") or (is_instance(value, "torch", "Tensor") and not value.ndim):
        value = value.item()
    elif is_instance(value, "pyarrow", "Scalar"):
        value = value.as_py()
    return None if is_missing(value) else value


def _content(value: Any) -> object:
    """What stands in the digest for a cell that JSON cannot hold."""
    if is_instance(value, "PIL.Image", "Image"):
        return [value.mode, value.size, value.getpalette(), value.tobytes()]
    if is_instance(value, "numpy", "ndarray") and value.dtype.kind in "biuf":
        return [value.dtype.str, value.shape, value.tobytes()]
    if isinstance(value, io.BytesIO):
        return value.getvalue()
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    return json_value(value)
