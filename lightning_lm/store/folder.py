"""Model folders: a card, the weights, and a vocabulary where one is needed."""

import io
import os
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import safetensors.torch
import torch

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.parts import Parts
from lightning_lm.io.storage import Location
from lightning_lm.store import checksums, large_tables
from lightning_lm.store.card import CARD, WEIGHTS, Card
from lightning_lm.store.readme import readme_for

NETWORK = "network."


def uncompiled(name: str) -> str:
    """A tensor's name without the wrappers that `torch.compile` puts around modules."""
    return name.replace("_orig_mod.", "")


@dataclass
class StoredModel:
    """A model as data. `weights` is its Lightning module's state dict.

    A large table that was read is an index among the weights. One that is yet to be written is in `tables`.
    """

    card: Card
    weights: dict[str, torch.Tensor]
    tables: dict[str, large_tables.StorableTable] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.weights = {uncompiled(name): tensor for name, tensor in self.weights.items()}

    @classmethod
    def of_network(cls, card: Card, weights: Mapping[str, torch.Tensor]) -> "StoredModel":
        return cls(card, {NETWORK + name: tensor for name, tensor in weights.items()})

    @property
    def network_weights(self) -> dict[str, torch.Tensor]:
        return {k.removeprefix(NETWORK): v for k, v in self.weights.items() if k.startswith(NETWORK)}


def read_folder(folder: Location, card: Card | None = None) -> StoredModel:
    where = storage.join(folder, CARD)
    card = card or Card.from_yaml(storage.read_bytes(where), where)
    if WEIGHTS not in card.files:
        raise UserError(f"{where} does not list {WEIGHTS} under 'files'.")
    contents = {name: _read_checked(storage.join(folder, name), card.files[name]) for name in card.files}
    in_files = {e["argument"]: contents[name] for name, e in card.files.items() if "argument" in e}
    try:
        weights = safetensors.torch.load(contents[WEIGHTS])
    except safetensors.SafetensorError as error:
        raise UserError(f"{storage.join(folder, WEIGHTS)} is not a safetensors file: {error}") from error
    large_tables.find_parts(weights, storage.join(storage.absolute(folder), large_tables.FOLDER))
    return StoredModel(replace(card, arguments={**card.arguments, **in_files}), weights)


def _read_checked(location: str, entry: dict) -> bytes:
    try:
        content = storage.read_bytes(location)
    except FileNotFoundError:
        raise UserError(f"{location} is missing. Copy the whole model folder.") from None
    if not checksums.matches(io.BytesIO(content), entry, location):
        raise UserError(f"{location} does not match the checksum in its card: it is damaged or was changed.")
    return content


def check_free(folder: Location, overwrite: bool) -> None:
    """Only a model folder is ever replaced, and only when asked."""
    if storage.exists(folder) and not storage.is_folder(folder):
        raise UserError(f"{folder} is a file. Give a folder for the model.")
    names = storage.names_in(folder)
    if names and CARD not in names:
        raise UserError(f"{folder} holds other files and is not a model folder. Choose a new or empty one.")
    if names and not overwrite:
        raise UserError(f"{folder} already holds a model. Choose another folder, or set overwrite=true.")


def write_folder(folder: Location, model: StoredModel, dtype: torch.dtype | None = None) -> None:
    """Write or replace a model folder. `dtype` narrows the floating-point weights."""
    target = storage.absolute(folder)
    readme = readme_for(model.card, target)
    if storage.is_url(target):
        _write_files(target, model, dtype, readme)
        return
    target = os.path.realpath(target)
    parent, name = os.path.split(target)
    staged, old = (os.path.join(parent, f".{name}.{uuid.uuid4().hex}{storage.PARTIAL}"), set_aside(target))
    try:
        _write_files(staged, model, dtype, readme)
        if os.path.isdir(target):
            for kept in set(os.listdir(target)) - set(os.listdir(staged)):  # what the user put beside it
                source = os.path.join(target, kept)
                if not os.path.isdir(source):
                    shutil.copy2(source, f"{staged}/{kept}")
                elif not large_tables.holds_only_parts(source):
                    shutil.copytree(source, f"{staged}/{kept}")
            shutil.rmtree(old, ignore_errors=True)
            os.rename(target, old)
        os.rename(staged, target)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def set_aside(folder: str) -> str:
    """Where a model folder waits between the two renames that replace it."""
    parent, name = os.path.split(folder)
    return os.path.join(parent, f".{name}.replaced")


def _write_files(
    folder: str, model: StoredModel, dtype: torch.dtype | None, readme: dict[str, bytes]
) -> None:
    """The card comes last, and its checksums vouch for the rest."""
    beside = storage.join(folder, large_tables.FOLDER)
    placed = large_tables.place_parts(model.weights, model.tables, beside, with_updater=False)
    weights = {name: value for name, value in model.weights.items() if not name.startswith((*model.tables,))}
    weights |= {name: large_tables.as_tensor(Parts("", own.rows, own.parts)) for name, own in placed.items()}
    for name, content in (readme | _contents(StoredModel(model.card, weights), dtype)).items():
        storage.write_bytes(storage.join(folder, name), content)
    large_tables.remove_other_parts(beside, placed.values())


def _contents(model: StoredModel, dtype: torch.dtype | None) -> dict[str, bytes]:
    def narrowed(tensor: torch.Tensor) -> torch.Tensor:
        kind = dtype if dtype and tensor.is_floating_point() else tensor.dtype
        copy = tensor.detach().to("cpu", kind, copy=True).contiguous()
        overflowed = kind != tensor.dtype and not copy.isfinite().all()
        return tensor.detach().cpu().clone().contiguous() if overflowed else copy

    contents = {WEIGHTS: safetensors.torch.save({k: narrowed(v) for k, v in model.weights.items()})}
    files = {WEIGHTS: checksums.describe(contents[WEIGHTS])}
    arguments = dict(model.card.arguments)
    names = {entry["argument"]: name for name, entry in model.card.files.items() if "argument" in entry}
    for argument in [name for name, value in arguments.items() if isinstance(value, bytes)]:
        name = names.get(argument, f"{argument}.bin")
        contents[name] = arguments.pop(argument)
        files[name] = {"argument": argument, **checksums.describe(contents[name])}
    card = replace(model.card, arguments=arguments, files=files, hub=None, convert={})
    return {**contents, CARD: card.to_yaml().encode()}
