"""A Trainer for a config's hardware, and the global batch that follows from both."""

import logging
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.plugins.ddp.large_batch import GlobalBatch, scaled_lr
from lightning_lm.plugins.lightning_internals import leave_signals_alone, read_progress_only_when_logging
from lightning_lm.run import ranks
from lightning_lm.run.hardware import as_list, trainer_arguments
from lightning_lm.run.launch import launching
from lightning_lm.run.monitoring import Progress
from lightning_lm.signatures import check_keywords

log = logging.getLogger(__name__)


def make_trainer(config: dict[str, Any], **defaults: Any) -> Trainer:
    """The callbacks and loggers of the `trainer` node join those in `defaults`. Its other keys win."""
    check_keywords(Trainer, config["trainer"], "trainer.")
    arguments = trainer_arguments(config["hardware"], config["trainer"])
    callbacks = [*defaults.pop("callbacks", []), *as_list(arguments.pop("callbacks", None))]
    if arguments.get("enable_progress_bar", True) and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(Progress())
    loggers = [*defaults.pop("logger", []), *as_list(arguments.pop("logger", None))]
    loggers = [logger for logger in loggers if logger is not True]
    defaults["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    defaults["enable_model_summary"] = False
    try:
        trainer = Trainer(**{**defaults, **arguments}, callbacks=callbacks, logger=loggers or False)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"The trainer settings are not valid: {' '.join(str(error).split())}") from error
    leave_signals_alone(trainer)
    if arguments["accelerator"] in ("cuda", "gpu"):
        read_progress_only_when_logging(trainer)
    return ranks.attach(trainer)


def resolve_batch_size(config: dict[str, Any], fixed_batch_size: bool) -> None:
    """Work out `derived`: what follows from the hardware."""
    settings = {**config["trainer"], "profiler": None}
    if settings.get("max_epochs") == "auto":  # known only once the data is read
        del settings["max_epochs"]
    with launching():
        world_size = make_trainer({**config, "trainer": settings}).world_size
    strategy, wanted = config["hardware"]["strategy"] or {}, config["global_batch_size"]
    if strategy.get("global_batch_size") is not None:  # the same setting, by the strategy's name for it
        if wanted not in (None, strategy["global_batch_size"]):
            raise UserError("Set either global_batch_size or hardware.strategy.global_batch_size, not both.")
        wanted = config["global_batch_size"] = strategy.pop("global_batch_size")
    batch_size, accumulation = (
        config["data"].get("batch_size"),
        config["trainer"].get("accumulate_grad_batches"),
    )
    config["derived"] = {
        "global_batch_size": None,
        "processes": world_size,
        "accumulation": accumulation or 1,
    }
    if batch_size is None:
        if wanted is not None or config["lr_scaling"]["rule"] is not None:
            raise UserError("A global batch needs the batch size of one device. Set data.batch_size.")
        return
    check_at_least(1, **{"data.batch_size": batch_size})
    if wanted is not None and not fixed_batch_size:
        check_at_least(1, global_batch_size=wanted)
        if wanted % world_size == 0:
            batch_size = max(n for n in range(1, batch_size + 1) if wanted // world_size % n == 0)
            config["data"]["batch_size"] = batch_size
    batch = GlobalBatch.resolve(wanted, batch_size, world_size, accumulation)
    config["derived"] |= {"global_batch_size": batch.size, "accumulation": batch.accumulation}
    line = str(batch)
    if (lr := (config.get("optimizer") or {}).get("lr")) is not None:
        check_at_least(0.0, **{"optimizer.lr": lr})
        config["derived"]["lr"] = scaled_lr(lr, batch.size, **config["lr_scaling"])
        line += f"; learning rate {config['derived']['lr']:g}"
        if rule := config["lr_scaling"]["rule"]:
            line += f" ({lr:g} with {rule} scaling)"
    log.info(line)
