"""Large tables in model folders and checkpoints: an index in the state dict, and parts beside the file."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.parts import INDEX, PART_FILE, Parts

#: Where the parts are: in a model folder, and after a checkpoint's name.
FOLDER, SUFFIX = "tables", ".tables"


@runtime_checkable
class StorableTable(Protocol):
    """What is needed here of the parameter server's `Table`."""

    in_state_dict: bool

    @property
    def nbytes(self) -> int: ...

    def is_large(self) -> bool: ...

    def write_parts(self, folder: str, with_updater: bool = True) -> Parts: ...


def tables_of(module: nn.Module) -> dict[str, StorableTable]:
    """By the prefix of their names in the state dict."""
    return {f"{name}.": part for name, part in module.named_modules() if isinstance(part, StorableTable)}


def large_tables(module: nn.Module) -> dict[str, StorableTable]:
    return {prefix: table for prefix, table in tables_of(module).items() if table.is_large()}


@contextmanager
def left_out(tables: Iterable[StorableTable]) -> Iterator[None]:
    """Meanwhile `state_dict` passes over these, which it would make or gather in this process."""
    tables = list(tables)
    for table in tables:
        table.in_state_dict = False
    try:
        yield
    finally:
        for table in tables:
            table.in_state_dict = True


def as_tensor(parts: Parts) -> Tensor:
    return torch.from_numpy(parts.to_array())


def folder_beside(checkpoint: storage.Location) -> str:
    return storage.absolute(checkpoint) + SUFFIX


def _indexes(state: Mapping[Any, Any]) -> list[str]:
    return [name for name in state if isinstance(name, str) and name.endswith(INDEX)]


def find_parts(state: dict[str, Any], folder: str) -> None:
    """Turn the indexes in a state that was just read to where their parts are now."""
    for name in _indexes(state):
        parts = Parts.from_array(state[name].numpy(), folder)
        if missing := parts.missing():
            raise UserError(f"{storage.join(folder, missing[0])} is missing. Copy {folder} too, whole.")
        state[name] = as_tensor(parts)


def find_checkpoint_parts(checkpoint: Mapping[str, Any], path: storage.Location) -> None:
    for state in checkpoint.values():
        if isinstance(state, dict):
            find_parts(state, folder_beside(path))


def place_parts(
    state: Mapping[str, Any], tables: Mapping[str, StorableTable], folder: str, with_updater: bool
) -> dict[str, Parts]:
    """Bring into `folder` the parts that `state` lists, and those of `tables`. Gives their new indexes."""
    placed = {name: Parts.from_array(state[name].numpy()).copied_to(folder) for name in _indexes(state)}
    return placed | {
        prefix + INDEX: each.write_parts(folder, with_updater) for prefix, each in tables.items()
    }


def parts_in(model_folder: storage.Location) -> list[str]:
    """Their paths within it, or their folder's if that holds nothing else."""
    names = storage.names_in(storage.join(model_folder, FOLDER))
    parts = [f"{FOLDER}/{name}" for name in names if PART_FILE.fullmatch(name)]
    return [FOLDER] if parts and len(parts) == len(names) else parts


def remove_other_parts(folder: str, kept: Iterable[Parts]) -> None:
    """Call it once the new indexes are stored."""
    wanted = {file for parts in kept for file in parts.files}
    for name in set(storage.names_in(folder)) - wanted:
        if PART_FILE.fullmatch(name):
            storage.remove(storage.join(folder, name))


@contextmanager
def parts_beside(
    path: storage.Location, checkpoint: dict[str, Any], tables: Mapping[str, StorableTable]
) -> Iterator[dict[str, Any]]:
    """Surrounds the writing of a checkpoint's file, which comes last. Gives what is to go into it."""
    folder, whole = folder_beside(path), dict(checkpoint)
    kept: list[Any] = []
    for key, state in checkpoint.items():
        if isinstance(state, dict):
            placed = place_parts(state, tables if key == "state_dict" else {}, folder, with_updater=True)
            if placed:
                whole[key] = copy(state)  # keeps a state dict's `_metadata`
                whole[key].update({name: as_tensor(parts) for name, parts in placed.items()})
                kept += placed.values()
    yield whole
    if kept:
        remove_other_parts(folder, kept)
