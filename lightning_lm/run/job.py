"""Building and running what a finished config describes, on every process."""

import importlib.util
import json
import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lightning_lm.cli.composition import process_state
from lightning_lm.cli.main import JOB_VARIABLE
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.paramserver import JobFailed
from lightning_lm.plugins.ddp.large_batch import accumulation_steps, scaled_lr
from lightning_lm.run import ranks
from lightning_lm.run.checkpointing import Interrupted, Stopped
from lightning_lm.run.hardware import check_module, trainer_arguments
from lightning_lm.run.instantiate import build, target_and_arguments
from lightning_lm.run.monitoring import Progress
from lightning_lm.run.run_writer import RunWriter
from lightning_lm.signatures import check_keywords, keywords
from lightning_lm.store.families import resolve_class
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import from_checkpoint, open_model
from lightning_lm.store.pickles import read_pickle

log = logging.getLogger(__name__)

_NOISE = (
    "The number of training batches .* is smaller than the logging interval",
    "You defined a `validation_step` but have no `val_dataloader`",
    "Total length of .* across ranks is zero",
    "It is recommended to use `self.log",
    "`LightningModule.configure_optimizers` returned `None`",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
    r"Using `DistributedSampler` with the dataloaders",
    r"Found \d+ module\(s\) in eval mode",
    "GPU available but not used",
    "`training_step` returned `None`",
)


@contextmanager
def launching(job: dict[str, Any]) -> Iterator[None]:
    """Lightning starts the other ranks by running sys.argv again. Here they replay this one job instead."""
    main, lightning_log = sys.modules["__main__"], logging.getLogger("lightning.pytorch")
    loggers = [lightning_log, logging.getLogger("lightning.fabric")]
    spec, levels = getattr(main, "__spec__", None), [logger.level for logger in loggers]
    main.__spec__ = importlib.util.find_spec("lightning_lm.__main__")
    try:
        with (
            process_state(["lightning-lm", "train"], **{JOB_VARIABLE: json.dumps(job)}),
            warnings.catch_warnings(),
            ranks.supervised(),
        ):
            for logger in loggers:
                logger.setLevel(logging.WARNING)
            for message in _NOISE:
                warnings.filterwarnings("ignore", message)
            yield
    except (MisconfigurationException, JobFailed, ValueError) as error:
        if isinstance(error, ValueError) and "`val_check_interval`" not in str(error):
            raise
        raise UserError(" ".join(str(error).split())) from error
    finally:
        main.__spec__ = spec
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def memory_advice(first: str, module: BaseModule, training: bool) -> Iterator[None]:
    """Answer a lack of memory with the `first` remedy and the module's own."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        signs = ("can't allocate memory", "RESOURCE_EXHAUSTED")  # of the CPU and of XLA
        typed = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not (typed or any(sign in str(error) for sign in signs)):
            raise
        others = "".join(f" Or {remedy}." for remedy in module.memory_remedies(training))
        raise UserError(f"The device ran out of memory. {first}{others}") from error


def replay() -> None:
    """The work of a rank that the first one launched."""
    job = json.loads(os.environ[JOB_VARIABLE])
    try:
        with suppress(Interrupted):  # the first rank reports it
            if job["verb"] == "evaluate":
                importlib.import_module("lightning_lm.cli.evaluate").score(job["config"])
            else:
                fit(job["config"], job["checkpoint"], job["resuming"])
    except UserError:
        time.sleep(3)  # If the first rank meets the same mistake, it ends this one and says it once.
        raise


def make_trainer(config: dict[str, Any], **defaults: Any) -> Trainer:
    check_keywords(Trainer, config["trainer"], "trainer.")
    arguments = trainer_arguments(config["hardware"], config["trainer"])
    extra = arguments.pop("callbacks", None) or []
    callbacks = [*defaults.pop("callbacks", []), *(extra if isinstance(extra, list) else [extra])]
    callbacks += [Progress()] if arguments.get("enable_progress_bar", True) else []
    extra = arguments.pop("logger", None)
    loggers = [*defaults.pop("logger", []), *([] if extra in (None, True, False) else [extra])]
    defaults = {"enable_checkpointing": False, "enable_model_summary": False, **defaults}
    try:
        trainer = Trainer(**{**defaults, **arguments}, callbacks=callbacks, logger=loggers or False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The trainer settings are not valid: {' '.join(str(error).split())}") from error
    return ranks.enlist(trainer)


def settle_batches(config: dict[str, Any], fixed_batch_size: bool) -> None:
    """Work out `derived`: what follows from the hardware."""
    with launching({}):
        world_size = make_trainer({**config, "trainer": {**config["trainer"], "profiler": None}}).world_size
    batch_size, wanted = config["data"].get("batch_size", 1), config["global_batch_size"]
    turns = config["trainer"].get("accumulate_grad_batches", 1)
    check_at_least(1, **{"data.batch_size": batch_size, "trainer.accumulate_grad_batches": turns})
    if wanted is not None:
        check_at_least(1, global_batch_size=wanted)
        if not fixed_batch_size and wanted % world_size == 0:
            batch_size = max(n for n in range(1, batch_size + 1) if wanted // world_size % n == 0)
            config["data"]["batch_size"] = batch_size
        needed = accumulation_steps(wanted, batch_size, world_size)
        if config["trainer"].get("accumulate_grad_batches", needed) != needed:
            raise UserError("Set either global_batch_size or trainer.accumulate_grad_batches, not both.")
        turns = needed
    total = batch_size * world_size * turns
    config["derived"] = {"global_batch_size": total, "processes": world_size, "accumulation": turns}
    line = f"Global batch {total} = {batch_size} a device x {world_size} x {turns} accumulated"
    if (lr := (config.get("optimizer") or {}).get("lr")) is not None:
        check_at_least(0.0, **{"optimizer.lr": lr})
        config["derived"]["lr"] = scaled = scaled_lr(lr, total, **config["lr_scaling"])
        rule = config["lr_scaling"]["rule"]
        line += f"; learning rate {scaled:g}" + (f" ({lr:g} with {rule} scaling)" if rule else "")
    log.info(line)


def _module(
    config: dict[str, Any], data: Any, checkpoint: str | None, start: StoredModel | None
) -> BaseModule:
    kind, arguments = target_and_arguments(config["model"], "model")
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        raise UserError(f"model._target_ must be a lightning-lm module or a subclass, not {kind!r}.")
    if optimizer := dict(config.get("optimizer") or {}):
        if "_target_" in optimizer:
            optimizer["name"] = resolve_class(optimizer.pop("_target_"))
        lr = {"lr": config["derived"]["lr"]} if "lr" in config["derived"] else {}
        arguments |= {"optimizer": {**optimizer, **lr}, "schedule": config["schedule"]}
    if checkpoint is not None:
        saved = from_checkpoint(read_pickle(checkpoint), checkpoint)
        return kind.from_stored(
            saved, checkpoint, **{k: v for k, v in arguments.items() if k not in saved.card.arguments}
        )
    if start is None and config["init_from"] is not None:
        start = open_model(config["init_from"])
    return kind.for_data(data, start, **arguments)


def _loggers(config: dict[str, Any]) -> list[Any]:
    node = dict(config["logger"] or {})
    if not node:
        return []
    if "save_dir" in (keywords(resolve_class(node.get("_target_") or object)) or {"save_dir"}):
        node.setdefault("save_dir", config["output_dir"])
    target_and_arguments(node, "logger")
    return [build(node, "logger")]


def fit(
    config: dict[str, Any], checkpoint: str | None, resuming: bool, start: StoredModel | None = None
) -> None:
    """Train, from `checkpoint` if there is one. `start` is `init_from`, where it was already read."""
    with launching({"verb": "train", "config": config, "checkpoint": checkpoint, "resuming": resuming}):
        seed_everything(config["seed"], verbose=False)
        data_class, arguments = target_and_arguments(config["data"], "data")
        data = data_class(**{"seed": config["seed"], **arguments})
        module = _module(config, data, checkpoint, start)
        if config["derived"]["processes"] > 1 and not module.distributable:
            raise UserError(f"{type(module).__name__} runs in one process. Choose hardware=cpu or gpu.")
        check_module(config["hardware"], module)
        if parameters := sum(parameter.numel() for parameter in module.parameters()):
            log.info("%s: %s parameters", type(module).__name__, f"{parameters:,}")
        writer = RunWriter(config, resuming)
        trainer = make_trainer(
            config,
            callbacks=[
                *writer.callbacks(module),
                *filter(None, build(config["callbacks"], "callbacks").values()),
            ],
            logger=[writer.curves, *_loggers(config)],
            accumulate_grad_batches=config["derived"]["accumulation"],
            default_root_dir=config["output_dir"],
        )
        has_tables = any(hasattr(part, "checks_own_state") for part in module.modules())
        if has_tables and trainer.world_size > 1 and not hasattr(trainer.strategy, "staleness"):
            raise UserError(
                f"DDP cannot share the tables of {type(module).__name__}. Use hardware=param_server."
            )
        smaller = (
            f"Lower data.batch_size, and set global_batch_size={config['derived']['global_batch_size']} to "
            "accumulate gradients."
        )
        try:
            with memory_advice(smaller, module, training=True):
                writer.fit(trainer, module, data, checkpoint)
        except Stopped as stop:
            raise Interrupted(writer.run, stop.signal_number) from None
        except JobFailed as error:
            if not storage.exists(writer.run.path("config.yaml")):
                raise
            raise UserError(f"{error} To go on: lightning-lm train resume={writer.run.folder}") from error
