"""Tables that arrive as Arrow batches: Parquet files and `hf:` sets."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.tables.grids import unique_names
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.io.tables.rows import FilePart, Part, Row

BATCH_ROWS = 1024


class ParquetFile(FilePart):
    layout = "Parquet"
    unit = "row"

    @cached_property
    def columns(self) -> list[str]:
        with self._open() as file:
            return unique_names(file.schema_arrow.names)

    def records(self) -> Iterator[tuple[int, Row]]:
        with self._open() as file:
            # One group at a time: asked for all of them, Arrow keeps what it has read.
            batches = (
                batch
                for group in range(file.num_row_groups)
                for batch in file.iter_batches(BATCH_ROWS, row_groups=[group], use_threads=False)
            )
            rows = (row for batch in batches for row in batch.rename_columns(self.columns).to_pylist())
            yield from enumerate(rows, 1)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow
        import pyarrow.parquet

        with self.source.open() as file:
            try:
                yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            except (pyarrow.ArrowException, UnicodeError) as error:
                raise UserError(
                    f"{self.name} is not a whole Parquet file ({error}). Copy it again."
                ) from error


class HubSet(Part):
    """One split of a set that `datasets` loads. Class numbers are given as their names."""

    unit = "row"

    def __init__(self, location: str, options: ReadOptions) -> None:
        import datasets

        self.name = location
        path, _, split = location.removeprefix("hf:").partition(":")
        try:
            loaded = datasets.load_dataset(os.path.expanduser(path), options.subset, split=split or None)
        except Exception as error:  # The library has no common base for its errors.
            reason = " ".join(str(error.__cause__ or error).split("\nExample of usage")[0].split())
            raise UserError(
                f"Cannot load {location}: {reason.rstrip('.')}. "
                "The form is hf:OWNER/NAME[:SPLIT], with data.subset= for a set that has subsets."
            ) from error
        if not split:
            if len(loaded) > 1 and "train" not in loaded:
                raise UserError(
                    f"{location} has several splits ({', '.join(loaded)}). Add :SPLIT to name one."
                )
            split = "train" if "train" in loaded else next(iter(loaded))
            loaded = loaded[split]
        self.dataset = loaded
        self.layout = f"split {split}"

    @property
    def columns(self) -> list[str]:
        return list(self.dataset.column_names)

    @property
    def files(self) -> list[str]:
        return [self.name]

    def fingerprint(self) -> str:
        return str(self.dataset._fingerprint)  # What `datasets` keys its own cache by.

    def records(self) -> Iterator[tuple[int, Row]]:
        return enumerate(dataset_rows(self.dataset), 1)


def dataset_rows(dataset: Any) -> Iterator[Row]:
    """The rows of a `datasets.Dataset`, with classes by name. An image is a dict of "bytes" and "path"."""
    features = dataset.features.to_dict()
    classes = {key: names for key, feature in features.items() if (names := _class_names(feature))}
    if dataset.format["type"] == "custom":  # The user's transform has to run.
        rows = iter(dataset)
    else:
        rows = (row for batch in dataset.with_format("arrow").iter(BATCH_ROWS) for row in batch.to_pylist())
    for row in rows:
        for key in classes.keys() & row.keys():
            row[key] = _named(row[key], classes[key])
        yield row


def _class_names(feature: Any) -> list[str]:
    """The names of a ClassLabel, or of a list of them, from the feature as `datasets` saves it."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if "_type" in feature and "feature" in feature:
        return _class_names(feature["feature"])
    return feature["names"] if feature.get("_type") == "ClassLabel" else []


def _named(value: object, names: list[str]) -> object:
    if isinstance(value, list):
        return [_named(item, names) for item in value]
    if not isinstance(value, int):
        return value
    return names[value] if 0 <= value < len(names) else None  # -1 marks an unlabelled row.
