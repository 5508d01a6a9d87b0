"""All tables in one file: a zip of NumPy arrays, a run of rows at a time, that says nothing of shards."""

import json
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.storage import Location
from lightning_lm.paramserver.on_disk import chunks
from lightning_lm.paramserver.table import Table

FORMAT_VERSION = 1
_INDEX = "snapshot.json"


def write(path: Location, tables: Sequence[Table], note: Any) -> None:
    described: list[dict[str, Any]] = []
    try:
        json.dumps(note)
    except (TypeError, ValueError) as error:
        raise UserError(f"A snapshot's note must be plain data that JSON can hold: {error}.") from error
    with storage.atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for number, table in enumerate(tables):
            runs = []
            for ids in chunks(table._spec.rows, table._open()):
                arrays = table._open().dump(ids)
                runs.append([int(ids[0]), int(ids[-1]) + 1, list(arrays)])
                for name, array in arrays.items():
                    with archive.open(f"{number}/{ids[0]}/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
            described.append({"table": str(table._spec), "runs": runs})
        archive.writestr(
            _INDEX, json.dumps({"format_version": FORMAT_VERSION, "note": note, "tables": described})
        )


def read(path: Location, tables: Sequence[Table]) -> Any:
    """Fill the tables, and give the note."""
    if not storage.exists(path):
        raise UserError(f"The snapshot {path} does not exist.")
    try:
        with storage.open_binary(path) as file, zipfile.ZipFile(file) as archive:
            index = json.loads(archive.read(_INDEX))
            if index["format_version"] > FORMAT_VERSION:
                raise UserError(f"{path} has a newer format_version than this release. Upgrade lightning-lm.")
            saved, own = [each["table"] for each in index["tables"]], [str(table._spec) for table in tables]
            if saved != own:
                raise UserError(f"{path} holds {' and '.join(saved)}, but this job has {' and '.join(own)}.")
            for number, table in enumerate(tables):
                table._lost = False
                backend, table._lost = table._writable(), True  # until it is whole again
                for start, stop, names in index["tables"][number]["runs"]:
                    arrays = {name: _array(archive, f"{number}/{start}/{name}.npy") for name in names}
                    arrays = table._spec.check(arrays, stop - start, str(path))
                    backend.load(table._ids(np.arange(start, stop)), arrays)
                table._lost = False
            return index["note"]
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
        raise UserError(f"{path} is not a snapshot, or it is damaged. Load an earlier one.") from error


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(name) as member:
        return np.lib.format.read_array(member, allow_pickle=False)
