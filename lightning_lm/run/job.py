"""Training or evaluating what the settings describe, on every process."""

import errno
import logging
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer, seed_everything

from lightning_lm.core.loading import trained_module
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.paramserver import JobFailed
from lightning_lm.plugins.checkpoint_io import AtomicCheckpointIO
from lightning_lm.run.checkpointing import Interrupted, ResumePoint, Stopped
from lightning_lm.run.components import build_data, build_module, choose_workers
from lightning_lm.run.hardware import find_accelerator, gpu_settings, on_devices, warn_of_emulation
from lightning_lm.run.instantiate import build, construct
from lightning_lm.run.launch import launching
from lightning_lm.run.loggers import open_loggers
from lightning_lm.run.memory import memory_advice, reset_peak_memory
from lightning_lm.run.min_steps import MinSteps
from lightning_lm.run.process import JOB_VARIABLE
from lightning_lm.run.run_writer import RunWriter
from lightning_lm.run.scores import evaluate
from lightning_lm.run.settings import EvaluationSettings, Hardware, RunSettings
from lightning_lm.run.trainable import Trainable
from lightning_lm.run.trainer import make_trainer
from lightning_lm.signatures import check_keywords, keywords
from lightning_lm.store.families import family_of, resolve_class
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.loader import open_model
from lightning_lm.store.pickles import read_pickle
from lightning_lm.store.runs import Run

log = logging.getLogger(__name__)


def replay() -> None:
    """The work of a rank that the first one launched."""
    settings, path = pickle.loads(Path(os.environ[JOB_VARIABLE]).read_bytes())
    try:
        with suppress(Interrupted):  # the first rank reports it
            if isinstance(settings, EvaluationSettings):
                score(settings, open_model(path))
            else:
                fit(settings, path and ResumePoint(path, read_pickle(path)))
    except UserError:
        time.sleep(3)  # If the first rank meets the same mistake, it ends this one and says it once.
        raise


def _check_hardware(hardware: Hardware, module: LightningModule) -> None:
    warn_of_emulation(find_accelerator(hardware), hardware.precision)
    name = type(module).__name__
    if hardware.accelerator == "tpu" and not Trainable(module).few_shapes:
        raise UserError(
            f"{name} does not keep to a few shapes of batch, so a TPU would compile it again and again. "
            "Choose hardware=cpu or gpu."
        )


def _check_processes(module: LightningModule, trainer: Trainer) -> None:
    from lightning_lm.paramserver import Table  # numba comes with these
    from lightning_lm.plugins import ParameterServerStrategy

    name = type(module).__name__
    if not Trainable(module).distributable:
        raise UserError(f"{name} runs in one process. Choose hardware=cpu or gpu.")
    has_tables = any(isinstance(part, Table) for part in module.modules())
    if has_tables and not isinstance(trainer.strategy, ParameterServerStrategy):
        raise UserError(f"DDP cannot share the tables of {name}. Use hardware=param_server.")


def train(settings: RunSettings) -> Run:
    """`fit`, and again from the last checkpoint whenever the parameter server loses a process."""
    restarts = 0
    while True:
        resumed = ResumePoint.last_of(Run.latest(settings.output_dir)) if settings.resuming else None
        try:
            return on_devices(settings.hardware, partial(fit, settings, resumed)) or Run(settings.output_dir)
        except UserError as error:
            restarts += 1
            if restarts > settings.max_restarts or not isinstance(error.__cause__, JobFailed):
                raise
            log.warning("%s Restart %d of %d.", error.__cause__, restarts, settings.max_restarts)
        settings = settings.replace(resuming=True)


def fit(settings: RunSettings, resumed: ResumePoint | None) -> Run:
    """One process's training, from `resumed` if there is a checkpoint. All give the first rank's folder."""
    path = None if resumed is None else resumed.path
    if settings.sweep:
        reset_peak_memory()
    with (
        launching((settings.replace(start=None), path) if settings.derived.processes > 1 else None),
        gpu_settings(settings.hardware),
        open_loggers(settings) as loggers,
    ):
        seed_everything(settings.seed, verbose=False)
        data = build_data(settings)
        module = build_module(settings, data, resumed)
        if isinstance(module, BaseModule) and "optimizer" in module.replaced_settings:
            settings = settings.replace(derived=settings.derived.replace(lr=None))  # it is not the one in use
        _check_hardware(settings.hardware, module)
        choose_workers(settings, data, module)
        if parameters := sum(parameter.numel() for parameter in module.parameters()):
            log.info("%s: %s parameters", type(module).__name__, f"{parameters:,}")
        if settings.trainer.get("max_epochs") == "auto":  # the run's config then holds the number
            epochs = Trainable(module).epochs_for(data, settings.init_from is not None)
            settings = settings.replace(trainer=settings.trainer | {"max_epochs": epochs})
        writer = RunWriter(settings, Trainable(module).monitor)
        callbacks = [*writer.callbacks(), *filter(None, build(settings.callbacks, "callbacks").values())]
        if settings.min_steps is not None:
            callbacks.insert(0, MinSteps(settings.min_steps))
        trainer = make_trainer(
            settings,
            callbacks=callbacks,
            logger=[writer.curves, *loggers],
            accumulate_grad_batches=settings.derived.accumulation,
            default_root_dir=settings.output_dir,
        )
        if trainer.world_size > 1:
            _check_processes(module, trainer)
        if resumed is not None and isinstance(trainer.strategy.checkpoint_io, AtomicCheckpointIO):
            trainer.strategy.checkpoint_io.preloaded[resumed.path] = resumed.release()
        smaller = "Lower data.batch_size."
        if total := settings.derived.global_batch_size:
            smaller = f"Lower data.batch_size, and set global_batch_size={total} to accumulate gradients."
        with _way_on(writer.run), memory_advice(smaller, Trainable(module).memory_remedies(training=True)):
            trainer.fit(module, datamodule=data, ckpt_path=path)
            writer.finish(trainer, module, data)
        return Run(writer.run.folder)


@contextmanager
def _way_on(run: Run) -> Iterator[None]:
    """Where a signal, a full disk or a lost worker ends a run, say how to go on."""
    try:
        yield
    except Stopped as stop:
        raise Interrupted(run, stop.signal_number) from None
    except (JobFailed, UserError, OSError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        no_room = isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not (no_room or isinstance(error, JobFailed)) or not storage.exists(run.path("config.yaml")):
            raise
        problem = str(error)
        if isinstance(error, OSError):
            problem = f"Cannot write to the disk of {run.folder}: {error.strerror}."
        raise UserError(f"{problem} To go on: lightning-lm train resume={run.folder}") from error


def score(settings: EvaluationSettings, model: StoredModel) -> tuple[BaseModule, dict[str, Any]]:
    """Evaluate a model on `data.test`. The module then has the figures of its results."""
    with launching((settings, settings.checkpoint)), gpu_settings(settings.hardware):
        arguments = build(settings.model, "model")
        module = trained_module(model, settings.checkpoint, settings.model_class, arguments)
        options = dict(settings.data)
        data_class = resolve_class(options.pop("_target_", None)) or family_of(model.card.family).part("data")
        if "batch_size" in (keywords(data_class) or {"batch_size"}):
            options.setdefault("batch_size", settings.batch_size)
        check_keywords(data_class, options, "data.")
        _check_hardware(settings.hardware, module)
        with memory_advice("Lower batch_size.", Trainable(module).memory_remedies(training=False)):
            trainer, data = make_trainer(settings), construct(data_class, options, "data")
            choose_workers(settings, data, module)
            return module, evaluate(trainer, module, data, "test")
