"""Training or evaluating what the settings describe, on every process."""

import errno
import logging
import os
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_lm.core.data import BaseData
from lightning_lm.core.instantiate import build
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.paramserver import JobFailed
from lightning_lm.plugins.checkpoint_io import AtomicCheckpointIO
from lightning_lm.run.checkpointing import Interrupted, ResumePoint, Stopped, resume_command
from lightning_lm.run.compile_and_ema import add_compile_and_ema
from lightning_lm.run.components import build_data, build_module, choose_workers
from lightning_lm.run.hardware import (
    find_accelerator,
    for_training,
    gpu_settings,
    on_devices,
    warn_of_emulation,
)
from lightning_lm.run.launch import launching
from lightning_lm.run.loggers import open_loggers
from lightning_lm.run.memory import memory_advice, reset_peak_memory
from lightning_lm.run.min_steps import MinSteps
from lightning_lm.run.process import JOB_VARIABLE
from lightning_lm.run.run_writer import RunWriter
from lightning_lm.run.scores import can_score, evaluate
from lightning_lm.run.settings import EvaluationSettings, Hardware, RunSettings
from lightning_lm.run.trainable import Trainable
from lightning_lm.run.trained import module_and_data
from lightning_lm.run.trainer import make_trainer
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.graphs import Graph, open_export
from lightning_lm.store.loader import open_model
from lightning_lm.store.pickles import read_pickle
from lightning_lm.store.runs import Run

log = logging.getLogger(__name__)
#: Two cores of a TPU can be threads of one process, which draw their weights from one generator.
_seeded = threading.RLock()


def replay() -> None:
    """The work of a rank that the first one launched."""
    settings, path = pickle.loads(Path(os.environ[JOB_VARIABLE]).read_bytes())
    try:
        with suppress(Interrupted):  # the first rank reports it
            if isinstance(settings, EvaluationSettings):
                score(settings, open_export(path) or open_model(path, settings.trust_code))
            else:
                fit(settings, path and ResumePoint(path, read_pickle(path, settings.trust_code)))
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
        run = Run.latest(settings.output_dir)
        resumed = ResumePoint.last_of(run, settings.trust_code) if settings.resuming else None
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
        with _seeded:
            seed_everything(settings.seed, verbose=False)
            data = build_data(settings.data, settings.seed, settings.resuming)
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
        hardware = settings.hardware  # the run keeps `auto`, as it may resume on another machine
        if Trainable(module).uses_gradients:
            hardware = for_training(hardware, settings.trainer)
        trainer = make_trainer(
            settings.replace(hardware=hardware),
            callbacks=callbacks,
            logger=[writer.curves, *loggers],
            accumulate_grad_batches=settings.derived.accumulation,
            default_root_dir=settings.output_dir,
        )
        add_compile_and_ema(settings, module, trainer)
        if trainer.world_size > 1:
            _check_processes(module, trainer)
        if resumed is not None and isinstance(trainer.strategy.checkpoint_io, AtomicCheckpointIO):
            trainer.strategy.checkpoint_io.preloaded[resumed.path] = resumed.release()
        smaller = "Lower data.batch_size."
        if total := settings.derived.global_batch_size:
            smaller = f"Lower data.batch_size, and set global_batch_size={total} to accumulate gradients."
        with _way_on(writer.run), memory_advice(smaller, Trainable(module).memory_remedies(training=True)):
            if settings.seeded_setup and not isinstance(data, BaseData):
                seed_everything(settings.seed, verbose=False)
            with isolate_rng(include_cuda=False), gpu_settings(hardware):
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
        raise UserError(f"{problem} To go on: {resume_command(run)}") from error


def score(settings: EvaluationSettings, model: StoredModel | Graph) -> tuple[LightningModule, dict[str, Any]]:
    """Evaluate a model on its test data. The module then has the figures of its results."""
    with launching((settings, settings.checkpoint)), gpu_settings(settings.hardware):
        module, data, restore = module_and_data(settings, model)
        _check_hardware(settings.hardware, module)
        with memory_advice("Lower batch_size.", Trainable(module).memory_remedies(training=False)):
            trainer = make_trainer(settings, callbacks=[restore])
            choose_workers(settings, data, module)
            if settings.data.get("test") is not None or can_score(module, data, "test"):
                return module, evaluate(trainer, module, data, "test")
            if not can_score(module, data, "val"):
                raise UserError(
                    f"There is nothing to score. {type(module).__name__} needs a test_step or a "
                    "validation_step, and its loader: name the data module with data._target_=file.Class."
                )
            log.warning("There is no test_step or no test loader, so these are the validation scores.")
            return module, {f"val_{k}": v for k, v in evaluate(trainer, module, data, "val").items()}
