"""Models that hold only a LoRA adapter and a head: finding their base, and merging them into it.

`card.adapter` names the base. A layer's tensors are named as in peft, which nothing here imports.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning_lm.errors import UserError, import_extra
from lightning_lm.io import storage
from lightning_lm.store.card import CARD, WEIGHTS
from lightning_lm.store.families import family_of
from lightning_lm.store.folder import StoredModel, uncompiled, weights_digest
from lightning_lm.store.runs import Run
from lightning_lm.store.zoo import zoo_folder, zoo_names

DOWN, UP = ".lora_A.default.weight", ".lora_B.default.weight"
#: Reads a model as it is stored, from a path or an `hf:` id.
Reader = Callable[[str], StoredModel]


def plain_name(name: str) -> str:
    """A tensor's name without the wrappers of peft and `torch.compile`."""
    return uncompiled(name).replace(".base_layer.", ".")


def public_name(source: str) -> str:
    """An `hf:` id as it is. Of a path, the name of the file, the model folder or its run."""
    if _on_hub(source):
        return source
    for inner in (CARD, WEIGHTS, "model"):
        source = source.removesuffix(f"/{inner}")
    return source.partition("?")[0].rpartition("/")[2]


def _on_hub(name: str) -> bool:
    return name.startswith("hf:") and not storage.is_url(name)


def _digest(model: StoredModel) -> str:
    return model.digest or weights_digest(model.weights)


def _note(digest: str) -> Path:
    """The file of the cache that says where these weights were last seen."""
    return storage.cache_folder("bases") / digest


def reference(base: StoredModel, files: list[str]) -> dict[str, Any]:
    """How a card names this base. `files` are the arguments, such as a tokenizer, that are the base's own.

    A commit of the Hub needs no digest. The digest covers only weights, so a local base lends no files.
    """
    if _on_hub(base.source):
        return {"base": base.source, "arguments": files}
    name, digest = public_name(base.source), _digest(base)
    if name in zoo_names() and base.source == storage.absolute(zoo_folder(name)):
        return {"base": name, "digest": digest, "arguments": files}
    storage.write_bytes(_note(digest), os.fsencode(base.source))
    return {"base": name, "digest": digest}


def _places(name: str, digest: str, adapter: str) -> Iterator[str]:
    """Where a base may be. A card gets published, so it has no path."""
    if name in zoo_names():
        yield str(zoo_folder(name))
    if digest.isalnum() and _note(digest).exists():
        yield os.fsdecode(_note(digest).read_bytes())
    if adapter and not _on_hub(adapter):
        if run := Run.around(adapter):
            yield from filter(None, [run.config.get("init_from")])
        yield storage.join((run.folder if run else adapter).rpartition("/")[0], name)
    yield storage.absolute(name)


def _find_base(model: StoredModel, read: Reader) -> StoredModel:
    name, digest = (str(model.card.adapter.get(key, "")) for key in ("base", "digest"))
    opening = f"{model.source or 'The checkpoint'} is an adapter on {name}"
    if _on_hub(name):
        try:
            return read(name)
        except UserError as error:
            raise UserError(f"{opening}. {error}") from error
    problem = "which was not found"
    for place in filter(storage.exists, dict.fromkeys(_places(name, digest, model.source))):
        try:
            base = read(place)
        except UserError as error:
            problem = f"which does not open at {place} ({error})"
            continue
        if _digest(base) == digest:
            return base
        problem = f"whose weights at {place} have changed"
    raise UserError(
        f"{opening}, {problem}. Put the model that it was trained from, or a link to it, under that name "
        "beside the adapter or in the current folder."
    )


def with_base(model: StoredModel, read: Reader) -> StoredModel:
    """An adapter with all that it takes from its base, and not yet merged. Any other model as it is."""
    if not model.card.adapter:
        return model
    if needs := family_of(model.card.family).needs:
        import_extra(*needs)  # before a long download
    base, card = merged(_find_base(model, read), read), model.card
    taken = {k: v for k, v in base.card.arguments.items() if k in card.adapter.get("arguments", ())}
    own = {plain_name(name): tensor for name, tensor in model.weights.items()}
    return replace(
        model,
        card=replace(card, arguments=taken | card.arguments, files=base.card.files | card.files),
        weights=base.weights | own,
        own_names=frozenset(own),
        digest=_digest(model),  # merged weights would differ between machines in their last bits
    )


def merged(model: StoredModel, read: Reader) -> StoredModel:
    """An ordinary model. Each adapted weight becomes W + alpha / rank * B A (Hu et al., 2021)."""
    if not model.card.adapter:
        return model
    model = with_base(model, read)
    weights, adapter = model.weights, model.card.adapter
    try:
        for layer in [name.removesuffix(DOWN) for name in weights if name.endswith(DOWN)]:
            down, up = weights.pop(layer + DOWN).float(), weights.pop(layer + UP).float()
            scale = adapter["alpha"] / adapter["rank"]
            weights[f"{layer}.weight"] = weights[f"{layer}.weight"].float().addmm(up, down, alpha=scale)
    except (KeyError, TypeError, RuntimeError) as error:
        raise UserError(f"The adapter {model.source} does not fit its card or its base: {error}") from error
    return replace(model, card=replace(model.card, adapter={}), own_names=frozenset())
