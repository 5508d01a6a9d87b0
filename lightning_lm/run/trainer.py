"""A Trainer for a job's hardware."""

from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar

from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import leave_signals_alone, read_progress_only_when_logging
from lightning_lm.run import ranks
from lightning_lm.run.hardware import as_list, trainer_arguments
from lightning_lm.run.launch import launching
from lightning_lm.run.monitoring import Progress
from lightning_lm.run.settings import JobSettings
from lightning_lm.signatures import check_keywords


def make_trainer(settings: JobSettings, **defaults: Any) -> Trainer:
    """The callbacks and loggers of the `trainer` node join those in `defaults`. Its other keys win."""
    check_keywords(Trainer, settings.trainer, "trainer.")
    arguments = trainer_arguments(settings.hardware, settings.trainer)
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


def count_processes(settings: JobSettings) -> int:
    """How many the job will have. A launch or a `trainer` node that cannot work is refused here."""
    node = {**settings.trainer, "profiler": None}
    if node.get("max_epochs") == "auto":  # known only once the data is read
        del node["max_epochs"]
    with launching():
        return make_trainer(settings.replace(trainer=node)).world_size
