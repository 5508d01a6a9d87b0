"""The one loader behind `checkpoint=`, `init_from=`, `load` and `from_pretrained`."""

import os
from dataclasses import replace
from typing import Any

from lightning_lm.errors import UserError, unknown
from lightning_lm.io import storage
from lightning_lm.io.outputs import set_aside
from lightning_lm.io.storage import Location
from lightning_lm.store.adapters import merged, with_base
from lightning_lm.store.card import CARD, WEIGHTS, Card
from lightning_lm.store.downloads import fetch_files
from lightning_lm.store.families import is_plain_family
from lightning_lm.store.folder import StoredModel, read_folder
from lightning_lm.store.foreign import Foreign, convert_foreign
from lightning_lm.store.graphs import open_export
from lightning_lm.store.hub import fetch_from_hub
from lightning_lm.store.runs import CARD_KEY, UNFINISHED_KEY, Run, card_of_node
from lightning_lm.store.upgrade import accepted_today, complete_plain_card, upgrade_card
from lightning_lm.store.zoo import zoo_folder, zoo_names


def open_model(checkpoint: Location, trust_code: bool = False, **convert_options: Any) -> StoredModel:
    """Read a path or URL, else a zoo name, else `hf:OWNER/NAME`. An adapter is merged into its base."""
    model = merged(_read(os.fspath(checkpoint), trust_code, **convert_options), _read)
    if is_plain_family(model.card.family) and (run := Run.around(checkpoint)):
        model.card = complete_plain_card(model.card, card_of_node(run.config["model"]))
    return model


def _read(name: str, trust_code: bool = False, /, **options: Any) -> StoredModel:
    if name and (storage.exists(name) or name in zoo_names()):
        location = storage.absolute(name if storage.exists(name) else zoo_folder(name))
        return replace(_open_location(location, options, trust_code), source=location)
    if name.startswith("hf:") and not storage.is_url(name):
        snapshot = fetch_from_hub(name.removeprefix("hf:"))  # the Hub's client names it by its commit
        pinned = f"{name.partition('@')[0]}@{os.path.basename(snapshot)}"
        return replace(_open_location(snapshot, options), source=pinned)
    if not name or "/" in name or os.sep in name:
        hub = f" For a model on the Hub, write hf:{name}" if name.count("/") == 1 and name[0] != "/" else ""
        raise UserError(f"The checkpoint '{name}' does not exist.{hub}")
    raise UserError(f"'{name}' is not a file or folder. {unknown('zoo model', name, zoo_names())}")


def _open_location(location: str, options: dict[str, Any], trust_code: bool = False) -> StoredModel:
    if open_export(location):
        raise UserError(
            f"{location} is an export, which cannot be trained or converted. Use the model that it came from."
        )
    source = Foreign(location, trust_code)
    if CARD in source.names:
        return _open_card(location, options)
    if "config.yaml" in source.names and not options:
        return _open_run(Run(location), trust_code)
    folder, _, name = location.rpartition("/")
    if name in (CARD, WEIGHTS) and storage.exists(storage.join(folder, CARD)):
        return _open_card(folder, options)
    if isinstance(source.pickled, dict) and CARD_KEY in source.pickled:
        if source.pickled.get(UNFINISHED_KEY):
            raise UserError(f"{location} holds no usable model yet. Finish its run with: train resume=RUN")
        model = _in_checkpoint(source.pickled, location)
    else:
        model = convert_foreign(source, **options)
    if is_plain_family(model.card.family) and isinstance(source.pickled, dict):
        model.checkpoint = source.pickled
    return model


def from_checkpoint(checkpoint: dict[str, Any], where: str) -> StoredModel:
    """The model that goes on training, in which an adapter stays apart from its base."""
    return with_base(replace(_in_checkpoint(checkpoint, where), source=where), _read)


def _in_checkpoint(checkpoint: dict[str, Any], where: str) -> StoredModel:
    card = upgrade_card(Card.from_dict(checkpoint.get(CARD_KEY), where))
    return StoredModel(card, dict(checkpoint["state_dict"]))


def _open_run(run: Run, trust_code: bool) -> StoredModel:
    for folder in (run.model, set_aside(run.model)):
        if storage.exists(storage.join(folder, CARD)):
            return read_folder(folder)
    if not (checkpoints := run.checkpoints()):
        raise UserError(f"{run.folder} has no model and no checkpoint yet. Run: train resume={run.folder}")
    return _open_location(checkpoints[-1], {}, trust_code)


def _open_card(folder: str, options: dict[str, Any]) -> StoredModel:
    where = storage.join(folder, CARD)
    card = Card.from_yaml(storage.read_bytes(where), where)
    if card.hub:
        folder = fetch_from_hub(card.hub)
    elif any("url" in e and not storage.exists(storage.join(folder, n)) for n, e in card.files.items()):
        folder = fetch_files(card, folder)
    if WEIGHTS in card.files or not (card.hub or card.files):
        for name in options:
            raise UserError(f"{where} is already a lightning-lm model, so '{name}' does not apply.")
        return read_folder(folder, card)
    if card.hub and storage.exists(storage.join(folder, CARD)):
        model = read_folder(folder)
    else:
        location = storage.join(folder, *card.files) if len(card.files) == 1 else folder
        model = convert_foreign(Foreign(location), **{**card.convert, **options})
    arguments = accepted_today(model.card.family, model.card.arguments | card.arguments)
    of_the_files = {name: getattr(model.card, name) for name in ("family", "files", "adapter")}
    model.card = replace(card, arguments=arguments, **of_the_files)
    return model


def refuse_subclass(card: Card, where: object) -> None:
    """A user's subclass may compute anything, so its weights are not run as the base class."""
    if is_plain_family(card.family):
        kind = card.model_class or "file.Class"
        raise UserError(
            f"{where} holds a LightningModule of your own, and loading imports no code. Pass "
            f"model_class={kind}{', or trust_code=true' if card.model_class else ''}."
        )
    if card.model_class:
        short = card.model_class.rpartition(".")[2]
        raise UserError(
            f"{where} was saved by the subclass {card.model_class}, and loading imports no code. Pass "
            f"model_class={card.model_class} (to train, as model._target_), or call {short}.from_pretrained."
        )
    for name, kind in card.objects.items():
        raise UserError(
            f"{where} was built with {name}={kind}, and loading imports no code. In Python, pass that object "
            f"again: from_pretrained(..., {name}=...). On the command line: model.{name}._target_={kind}"
        )
