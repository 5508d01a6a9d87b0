"""Model folders: a card, the weights, and a vocabulary where one is needed."""

import hashlib
import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import safetensors.torch
import torch

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.outputs import atomic_folder, is_taken
from lightning_lm.io.parts import Parts
from lightning_lm.io.storage import Location
from lightning_lm.store import checksums, large_tables
from lightning_lm.store.card import CARD, WEIGHTS, Card
from lightning_lm.store.readme import readme_for
from lightning_lm.store.upgrade import upgrade_card

NETWORK = "network."


def uncompiled(name: str) -> str:
    """A tensor's name without the wrappers that `torch.compile` puts around modules."""
    return name.replace("_orig_mod.", "")


def weights_digest(weights: Mapping[str, torch.Tensor]) -> str:
    """It changes with any tensor's content, and names what a cache keeps for these weights."""
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]


@dataclass
class StoredModel:
    """A model as data. `weights` is its Lightning module's state dict.

    A large table that was read is an index among the weights. One that is yet to be written is in `tables`.
    """

    card: Card
    weights: dict[str, torch.Tensor]
    tables: dict[str, large_tables.StorableTable] = field(default_factory=dict)
    #: Where it was read: an absolute path, a URL, or an `hf:` id with its commit.
    source: str = ""
    #: Of an adapter that has been joined to its base, the digest and the names of its own tensors.
    digest: str = ""
    own_names: frozenset[str] = frozenset()
    #: The whole of the `.ckpt` that held a plain LightningModule, for its `on_load_checkpoint`.
    checkpoint: dict[str, Any] = field(default_factory=dict)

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
    return StoredModel(upgrade_card(replace(card, arguments={**card.arguments, **in_files})), weights)


def _read_checked(location: str, entry: dict) -> bytes:
    try:
        content = storage.read_bytes(location)
    except FileNotFoundError:
        raise UserError(f"{location} is missing. Copy the whole model folder.") from None
    if not checksums.matches(io.BytesIO(content), entry, location):
        raise UserError(f"{location} does not match the checksum in its card: it is damaged or was changed.")
    return content


def check_model_folder(folder: Location) -> None:
    """A model is written only into a new folder, or over another model."""
    if is_taken(folder) and not storage.exists(storage.join(folder, CARD)):
        raise UserError(f"{folder} is not a model folder, and is not empty. Choose a new or empty folder.")


def write_folder(folder: Location, model: StoredModel, dtype: torch.dtype | None = None) -> None:
    """Write or replace a model folder. `dtype` narrows the floating-point weights."""
    readme = readme_for(model.card, folder)
    with atomic_folder(folder, last=CARD, stale=_files_of_model(folder)) as staged:
        beside = storage.join(staged, large_tables.FOLDER)
        placed = large_tables.place_parts(model.weights, model.tables, beside, with_updater=False)
        weights = {
            name: value for name, value in model.weights.items() if not name.startswith((*model.tables,))
        }
        weights |= {
            name: large_tables.as_tensor(Parts("", own.rows, own.parts)) for name, own in placed.items()
        }
        for name, content in (readme | _contents(StoredModel(model.card, weights), dtype)).items():
            storage.write_bytes(storage.join(staged, name), content)


def _files_of_model(folder: Location) -> list[str]:
    """What belongs to the model that is in a folder now."""
    names = large_tables.parts_in(folder)
    with suppress(FileNotFoundError, NotADirectoryError, UserError):
        names += Card.from_yaml(storage.read_bytes(storage.join(folder, CARD)), CARD).files
    return names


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
