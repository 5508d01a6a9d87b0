"""Training checkpoints from which a run goes on exactly as if it had never stopped."""

import logging
import time
from dataclasses import dataclass, fields
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import Strategy

from lightning_lm.core.arguments import is_plain
from lightning_lm.core.transfers import upload
from lightning_lm.core.trust import check_trusted
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.plugins import ScaledPrecision
from lightning_lm.plugins.lightning_internals import slurm_environment
from lightning_lm.run import slurm
from lightning_lm.run.settings import Checkpointing
from lightning_lm.run.signals import STOP_SIGNALS, StopRequest
from lightning_lm.store.large_tables import folder_beside
from lightning_lm.store.pickles import read_pickle
from lightning_lm.store.runs import Run
from lightning_lm.torch_internals import gathered

log = logging.getLogger(__name__)
_HYPERPARAMETERS = {"hyper_parameters", "datamodule_hyper_parameters"}


class Stopped(Exception):
    """Carries a signal out of `Trainer.fit`, which answers KeyboardInterrupt by killing the other ranks."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def resume_command(run: Run) -> str:
    command = f"lightning-lm train resume={run.folder}"
    try:
        check_trusted(run.config, run.folder, typed={})
    except UserError:
        return f"{command} trust_code=true"
    return command


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after a checkpoint was saved."""

    def __init__(self, run: Run, signal_number: int) -> None:
        super().__init__(f"Stopped, with a checkpoint. To go on: {resume_command(run)}")
        self.signal_number = signal_number


@dataclass
class ResumePoint:
    """A checkpoint, read once for all that need it."""

    path: str
    content: dict[str, Any]

    @classmethod
    def last_of(cls, run: Run, trust_code: bool = False) -> "ResumePoint | None":
        """The last whole checkpoint of a run."""
        checkpoints = run.checkpoints()
        for path in reversed(checkpoints):
            try:
                content = read_pickle(path, trust_code)
            except UserError as error:
                if path == checkpoints[0]:
                    raise
                log.warning("Passing over a checkpoint. %s", error)
            else:
                log.info("Resuming from %s", path)
                return cls(path, content)
        if storage.exists(run.path("metrics.json")):
            raise UserError(f"{run.folder} is finished and has no checkpoints. Use init_from={run.folder}")
        log.warning("%s has no checkpoint yet, so it starts from the beginning.", run.folder)
        return None

    def release(self) -> dict[str, Any]:
        """Hand the content on, so that it is not held for the whole run."""
        content, self.content = self.content, {}
        return content


def _count_votes(strategy: Strategy, votes: list[bool]) -> list[bool]:
    """Whether any process said yes. The parameter server's are not in step, so it has its own way to ask."""
    from lightning_lm.plugins import ParameterServerStrategy

    if isinstance(strategy, ParameterServerStrategy):
        return strategy.count_votes(votes)
    return _count_votes_in_step(strategy, votes)


def _count_votes_in_step(strategy: Strategy, votes: list[bool]) -> list[bool]:
    totals = strategy.reduce(upload(torch.tensor(votes).float(), strategy.root_device), reduce_op="sum")
    return [total > 0 for total in totals.tolist()]


@dataclass
class _Position:
    """How far a run is. `global_step` would count the steps of each optimizer."""

    steps: int = 0
    just_validated: bool = False

    @classmethod
    def of(cls, state: dict[str, Any]) -> "_Position":
        return cls(**{field.name: state[field.name] for field in fields(cls)})


class RunCheckpoints(Callback):
    """Saves every `every_steps` steps or `every_minutes`, at the end, and on a signal to stop.

    It saves just before a step, when all that follows the step before (validation, the end of an epoch) is
    done. `keep` is how many checkpoints stay, null for all. Without `save_optimizer` they are a third of the
    size, and a resumed run starts its moments afresh.
    """

    def __init__(self, run: Run, settings: Checkpointing) -> None:
        self.run, self.settings = run, settings
        self.every_seconds = 60 * (settings.every_minutes or float("inf"))
        self.position = _Position()
        self._saved_steps, self._saved_time = 0, time.monotonic()
        self._saving = False
        self._stop = StopRequest()
        self._signals: list[int] = list(STOP_SIGNALS)
        self._requeue_signal: int | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        environment = slurm_environment(trainer)
        if environment is None:
            self._requeue_signal = slurm.WARNING
        elif environment.auto_requeue and environment.requeue_signal:
            self._requeue_signal = environment.requeue_signal
            self._signals = sorted({*STOP_SIGNALS, self._requeue_signal})
        self._stop.listen(self._signals)

    def _agreed_stop(self, votes: list[bool]) -> int:
        """The signal that some process received, or 0."""
        return max(number * vote for number, vote in zip(self._signals, votes, strict=True))

    def _stop_votes(self) -> list[bool]:
        return [number == self._stop.number for number in self._signals]

    def _leave(self, trainer: Trainer, signal_number: int) -> None:
        if signal_number == self._requeue_signal:
            if trainer.is_global_zero:
                slurm.requeue()
            trainer.strategy.barrier()  # srun may end the whole job as soon as one rank exits
        raise Stopped(signal_number)

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches:
            return
        stop, late = self._stop.number, time.monotonic() - self._saved_time > self.every_seconds
        if trainer.world_size > 1:  # every process must take the same branch
            late, *votes = _count_votes(trainer.strategy, [late, *self._stop_votes()])
            stop = self._agreed_stop(votes)
        due = self.settings.every_steps and self.position.steps % self.settings.every_steps == 0
        if stop or late or due:
            self.save(trainer)
        if stop:
            self._leave(trainer, stop)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if trainer.is_last_batch or (index + 1) % trainer.accumulate_grad_batches == 0:
            self.position = _Position(self.position.steps + 1)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.position.just_validated |= not trainer.sanity_checking

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.save(trainer)
        stop = self._stop.number  # it came in the last step, and a long test or a whole sweep may follow
        if trainer.world_size > 1:
            stop = self._agreed_stop(_count_votes_in_step(trainer.strategy, self._stop_votes()))
        if stop:
            self._leave(trainer, stop)
        self._stop.close()

    def save(self, trainer: Trainer) -> None:
        precision = trainer.precision_plugin
        if self.position.steps == self._saved_steps or (
            isinstance(precision, ScaledPrecision) and precision.diverged
        ):
            return
        for name, weight in trainer.lightning_module.named_parameters():
            if gathered((~weight.isfinite()).sum()):
                raise UserError(
                    f"Training diverged by step {self.position.steps}: {name} is not finite. Earlier "
                    "checkpoints are kept. Start again with a lower optimizer.lr."
                )
        path = self.run.checkpoint_path(self.position.steps)
        self._saving = True
        trainer.save_checkpoint(path, weights_only=False)
        self._saving = False
        self._saved_steps, self._saved_time = self.position.steps, time.monotonic()
        if trainer.is_global_zero and self.settings.keep:
            # A later one was passed over as damaged, and does not count.
            for old in [each for each in self.run.checkpoints() if each <= path][: -self.settings.keep]:
                trainer.strategy.remove_checkpoint(old)
                storage.remove(folder_beside(old))

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self.position))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = _Position.of(state)
        self._saved_steps = self.position.steps

    def on_save_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        # The safe loader refuses objects, and a resumed run builds them from its config.
        for key in checkpoint.keys() & _HYPERPARAMETERS if self._saving else ():
            checkpoint[key] = {name: value for name, value in checkpoint[key].items() if is_plain(value)}
        if not self.settings.save_optimizer:
            checkpoint["optimizer_states"] = [{**s, "state": {}} for s in checkpoint["optimizer_states"]]

    def on_load_checkpoint(self, trainer: Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        if self.state_key not in checkpoint["callbacks"]:
            raise UserError("This checkpoint was not written by a lightning-lm run. Use it with init_from=.")
        if not self.settings.save_optimizer:
            log.warning("The checkpoint holds no optimizer state, so the moments start afresh.")
        for stopper in trainer.early_stopping_callbacks:
            if state := checkpoint["callbacks"].get(stopper.state_key):
                state["patience"] = stopper.patience  # the config's, which a resume may raise
                if state["wait_count"] >= max(1, stopper.patience):
                    log.info("This run has stopped early. To go on, raise early_stopping.patience.")
                    trainer.should_stop = True
