"""Telling data in memory from paths, without importing the libraries that make it."""

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol, TypeGuard, runtime_checkable


class Frame(Protocol):
    """A pandas DataFrame, a `datasets.Dataset` or an Arrow table."""

    @property
    def shape(self) -> tuple[int, int]: ...


@runtime_checkable
class ArrowFrame(Frame, Protocol):
    """What Arrow can read without a copy: its own tables, and those of Polars."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


Data = Frame | Mapping[str, Collection[object]] | Sequence[Mapping[str, object]]


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a heavy library. Until that is imported, nothing can be of its classes."""
    return module in sys.modules and isinstance(value, vars(sys.modules[module])[name])


def is_data(value: object) -> TypeGuard[Data]:
    """Whether this is one table in memory."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_row(value[0])
    if isinstance(value, ArrowFrame):
        return len(value.shape) == 2
    return (
        isinstance(value, Mapping)
        or is_instance(value, "pandas", "DataFrame")
        or is_instance(value, "datasets", "Dataset")
    )


def is_missing(value: object) -> bool:
    """None, NaN, and pandas' NA and NaT."""
    if isinstance(value, float):
        return value != value
    pandas = sys.modules.get("pandas")
    return value is None or (pandas is not None and (value is pandas.NA or value is pandas.NaT))


def data_name(data: Data) -> str:
    """A table in memory as messages name it."""
    if isinstance(data, Mapping):
        return f"the {type(data).__name__}"
    count = len(data) if isinstance(data, Sequence) else data.shape[0]
    return f"the {type(data).__name__} of {count:,} rows"


def _is_row(value: object) -> bool:
    return isinstance(value, Mapping) and not is_instance(value, "datasets", "DatasetDict")
