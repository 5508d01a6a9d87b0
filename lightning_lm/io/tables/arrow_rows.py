"""Tables that arrive as Arrow batches: Parquet files and `hf:` sets."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from lightning_lm.errors import UserError, import_extra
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
                batch.rename_columns(self.columns)
                for group in range(file.num_row_groups)
                for batch in file.iter_batches(BATCH_ROWS, row_groups=[group], use_threads=False)
            )
            yield from enumerate(arrow_rows(batches, file.schema_arrow), 1)

    def class_names(self, column: str) -> list[str]:
        with self._open() as file:
            feature = _features(file.schema_arrow).get(column, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return feature["names"] if feature.get("_type") == "ClassLabel" else []

    @contextmanager
    def _open(self) -> Iterator[Any]:
        pyarrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
        with self.source.open() as file:
            try:
                yield parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
            except (pyarrow.ArrowException, UnicodeError) as error:
                raise UserError(
                    f"{self.name} is not a whole Parquet file ({error}). Copy it again."
                ) from error


class HubSet(Part):
    """One split of a set that `datasets` loads. Class numbers are given as their names."""

    unit = "row"

    def __init__(self, location: str, options: ReadOptions) -> None:
        datasets, self.name = import_extra("datasets", "datasets"), location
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
    if dataset.format["type"] == "custom":  # The user's transform has to run, and gets JSON decoded.
        return _decoded_rows(dataset, dataset.features.to_dict(), ("ClassLabel",))
    rows = (row for batch in dataset.with_format("arrow").iter(BATCH_ROWS) for row in batch.to_pylist())
    return _decoded_rows(rows, dataset.features.to_dict())


def arrow_rows(batches: Iterable[Any], schema: Any) -> Iterator[Row]:
    """Rows as `datasets` would give them, if it has left its features in the schema."""
    return _decoded_rows((row for batch in batches for row in batch.to_pylist()), _features(schema))


def _features(schema: Any) -> dict[str, Any]:
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    return info.get("features") or {}


def _decoded_rows(
    rows: Iterable[Row], features: dict[str, Any], kinds: tuple[str, ...] = ("ClassLabel", "Json")
) -> Iterator[Row]:
    coded = {key for key, feature in features.items() if any(kind in str(feature) for kind in kinds)}
    for row in rows:
        yield row | {key: _decoded(row[key], features[key], kinds) for key in coded & row.keys()}


def _decoded(value: Any, feature: Any, kinds: tuple[str, ...]) -> Any:
    """A class by its name, and JSON as its value, at any depth. `feature` is as `datasets` saves it."""
    if isinstance(feature, list):
        return _decoded(value, feature[0], kinds)
    if "_type" in feature and "feature" in feature:
        return _decoded(value, feature["feature"], kinds)
    if isinstance(value, list):
        return [_decoded(item, feature, kinds) for item in value]
    if isinstance(value, dict) and "_type" not in feature:
        return {key: _decoded(item, feature.get(key, {}), kinds) for key, item in value.items()}
    kind = feature.get("_type") in kinds and feature["_type"]
    if kind == "ClassLabel" and isinstance(value, int) and value < len(feature["names"]):
        return feature["names"][value] if value >= 0 else None  # -1 marks an unlabelled row.
    return json.loads(value) if kind == "Json" and isinstance(value, str) else value
