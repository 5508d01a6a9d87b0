"""A trained module and the data module to run it on, for ours and for a user's alike."""

from functools import partial
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, seed_everything

from lightning_lm.core.instantiate import merged
from lightning_lm.core.loading import TO_CHANGE_IT, trained_module
from lightning_lm.core.plain import load_trained, untrained_module
from lightning_lm.core.trust import check_trusted
from lightning_lm.errors import UserError
from lightning_lm.run.components import build_data
from lightning_lm.run.restoring import Load, Restore, data_state, present_weights
from lightning_lm.run.settings import EvaluationSettings
from lightning_lm.signatures import keywords
from lightning_lm.store.families import family_of, is_plain_family, resolve_class
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.graphs import Graph
from lightning_lm.store.loader import refuse_subclass
from lightning_lm.store.runs import OBJECT, Run, objects_in

BATCH_SIZE = 64


def module_and_data(
    settings: EvaluationSettings, model: StoredModel | Graph
) -> tuple[LightningModule, LightningDataModule | None, Restore]:
    """The data is None where the module has loaders of its own. The Trainer needs the callback.

    They are seeded and built as in training, so that a `random_split` is the same.
    """
    if isinstance(model, Graph):
        _check_export(settings, model)
    is_plain = is_plain_family(model.card.family)
    if is_plain and not (settings.model_class or settings.trust_code):
        refuse_subclass(model.card, settings.checkpoint)
    resolve_class(settings.model_class)  # its file may register the family
    run = Run.around(settings.checkpoint) if is_plain or settings.data.get("test") is None else None
    config: dict[str, Any] = run.config if run else {"seed": 0, "seeded_setup": True, "data": {}}
    node = _data_node(settings, config["data"])
    if not is_plain:
        node["_target_"] = node.get("_target_") or family_of(model.card.family).part("data")
    accepted = keywords(resolve_class(node["_target_"])) if node.get("_target_") else set()
    if accepted is not None and "batch_size" not in accepted:
        if settings.batch_size and is_plain:
            raise UserError("batch_size= would do nothing here. Set the data's own key, as data.NAME.")
    elif "batch_size" not in settings.data and (settings.batch_size or not is_plain):
        node["batch_size"] = settings.batch_size or BATCH_SIZE
    seed_everything(config["seed"], verbose=False)
    data = build_data(node, config["seed"])
    if (state := data_state(data, settings, model.card)) is not None and data is not None:
        data.load_state_dict(state)  # for its `setup` to read, and again after it
    load: Load | None = None
    where, arguments = settings.checkpoint, (settings.model_class, settings.model, settings.trust_code)
    if isinstance(model, Graph):
        module = family_of(model.card.family).part("export_module")(model, **settings.model)
    elif is_plain:
        module = untrained_module(model, where, *arguments)
        load = partial(load_trained, model=model, where=where, trust_code=settings.trust_code)
    else:
        load = present_weights(module := trained_module(model, where, *arguments))
    if config["seeded_setup"]:
        seed_everything(config["seed"], verbose=False)
    return module, data, Restore(load, state)


def _check_export(settings: EvaluationSettings, graph: Graph) -> None:
    if is_plain_family(graph.card.family) or not (kind := family_of(graph.card.family).part("export_module")):
        raise UserError(
            f"{graph.where} is an export of your own module. Evaluate the model that it came from."
        )
    changed = settings.model_class or settings.model.keys() - set(keywords(kind) or ())
    if changed or "graph" in settings.model or settings.hardware.precision not in ("auto", "fp32"):
        raise UserError(f"{graph.where} is an export, which runs as it is. {TO_CHANGE_IT}")


def _data_node(settings: EvaluationSettings, recorded: dict[str, Any]) -> dict[str, Any]:
    """The run's own, with what was typed. Another class takes none of its keys."""
    typed = {key: value for key, value in settings.data.items() if (key, value) != ("test", None)}
    node = merged(recorded, typed)
    if not settings.trust_code:
        check_trusted(node, settings.checkpoint, typed)
    for key, description in objects_in(node, "data"):
        raise UserError(f"{key} was {description[OBJECT]}, which a saved config cannot hold. Give it again.")
    return node
