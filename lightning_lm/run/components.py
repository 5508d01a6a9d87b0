"""The data module and the module that the settings describe."""

import inspect
import os
from itertools import takewhile
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule

from lightning_lm.core.data import BaseData
from lightning_lm.core.instantiate import construct, target_and_arguments
from lightning_lm.core.module import BaseModule
from lightning_lm.core.weights import start_from
from lightning_lm.errors import UserError
from lightning_lm.run.checkpointing import ResumePoint
from lightning_lm.run.hardware import loader_workers
from lightning_lm.run.settings import Arguments, JobSettings, RunSettings
from lightning_lm.signatures import keywords
from lightning_lm.store.base_model import open_base
from lightning_lm.store.families import resolve_class
from lightning_lm.store.loader import from_checkpoint
from lightning_lm.store.upgrade import upgrade_data_arguments


def build_data(node: Arguments, seed: int, resuming: bool = False) -> LightningDataModule | None:
    """None where the module has loaders of its own."""
    if not any(value is not None for value in node.values()):
        return None
    kind = resolve_class(node.get("_target_"))
    if isinstance(kind, type) and issubclass(kind, BaseData):
        node = {"seed": seed, **node} if "seed" in (keywords(kind) or {"seed"}) else node
        if resuming and "workers" not in (keywords(kind) or ()):
            node = upgrade_data_arguments(node)
    kind, arguments = target_and_arguments(node, "data")
    data = construct(kind, arguments, "data")
    if not isinstance(data, LightningDataModule):
        raise UserError(f"data._target_ must be a LightningDataModule, not {kind!r}.")
    return data


def build_module(
    settings: RunSettings, data: LightningDataModule | None, resumed: ResumePoint | None
) -> LightningModule:
    start = None if resumed else settings.start
    kind, arguments = target_and_arguments(settings.model, "model")
    if resumed is None and start is None and settings.init_from is not None:
        start = open_base(settings.init_from)
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        module = construct(kind, arguments, "model")
        if not isinstance(module, LightningModule):
            raise UserError(f"model._target_ must be a LightningModule, not {kind!r}.")
        if start is not None:
            start_from(module, start.weights, set(start.weights))
        return module
    arguments |= _optimization(settings)
    if resumed is None:
        module = kind.for_data(data, start, **arguments)
    else:
        saved = from_checkpoint(resumed.content, resumed.path)
        others = {name: value for name, value in arguments.items() if name not in saved.card.arguments}
        module = kind.from_stored(saved, resumed.path, **others)
    for name in sorted(module.replaced_settings & settings.demanded):
        raise UserError(
            f"{kind.__name__} sets {name} itself, so your value would do nothing. Leave it out, or name "
            f"{name} in that constructor's signature and pass it on."
        )
    if not settings.distillation:
        return module
    kind, arguments = target_and_arguments(settings.distillation, "distillation")
    return kind.for_student(module, data, untrained=resumed is None and start is None, **arguments)


def choose_workers(settings: JobSettings, data: LightningDataModule | None, module: LightningModule) -> None:
    """Apply `hardware.workers`, unless a user's code makes batches: it may use the GPU, and no fork can."""
    chosen = any(settings.data.get(key) is not None for key in ("workers", "num_workers"))
    if chosen or not (isinstance(data, BaseData) and isinstance(module, BaseModule)):
        return
    methods = {
        name for part in module.modules() if isinstance(part, BaseModule) for name in _users_methods(part)
    }
    if methods & {"collator", "encode", "encoder"} or _users_methods(data) - {"__init__"}:
        return
    if workers := loader_workers(settings.hardware):
        data.num_workers = workers
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # or each fork says that it does so


def _users_methods(part: object) -> set[str]:
    """What the classes that were derived from one of ours define."""
    kinds = takewhile(lambda kind: not kind.__module__.startswith("lightning_lm."), type(part).__mro__)
    return {name for kind in kinds for name, value in vars(kind).items() if inspect.isroutine(value)}


def _optimization(settings: RunSettings) -> dict[str, Any]:
    optimizer, schedule = dict(settings.optimizer or {}), dict(settings.schedule)
    if not optimizer and schedule == {"name": "constant", "warmup": 0}:
        return {}  # a family that has no optimizer
    if settings.derived.lr is not None:
        optimizer["lr"] = settings.derived.lr
    for node in (optimizer, schedule):
        node.pop("_partial_", None)
        if "_target_" in node:
            node["name"] = resolve_class(node.pop("_target_"))
    return {"optimizer": optimizer, "schedule": schedule}
