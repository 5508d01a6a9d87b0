"""What a module needs around its steps. As callbacks, no override of a Lightning hook can switch it off."""

from typing import Any, Generic, Protocol, TypeVar

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_lm.core.metrics import RowMetric

Module = TypeVar("Module")


class ModuleCallback(Callback, Generic[Module]):
    """Serves one module, which puts it first among the callbacks of any Trainer that it is given to."""

    def __init__(self, module: Module) -> None:
        self.module = module

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if pl_module is not self.module:  # the Trainer has gone on to another model
            trainer.callbacks = [each for each in trainer.callbacks if each is not self]  # type: ignore[attr-defined]
        elif stage == "fit":
            self.setup_fit(trainer)

    def setup_fit(self, trainer: Trainer) -> None:
        """The data is set up, and no checkpoint is restored yet."""


class Scored(Protocol):
    monitor: tuple[str, str]
    scores: dict[str, dict[str, Any]]

    def evaluation_results(self, stage: str) -> dict[str, Any]: ...


class Scoring(ModuleCallback[Scored]):
    """Computes `evaluation_results` after each validation or test loader, and logs the numbers in it."""

    def _start(self, pl_module: LightningModule, stage: str, loaders: int) -> None:
        self._stage, self._loaders = stage, loaders
        self._results: list[dict[str, Any]] = []
        _reset_metrics(pl_module)

    def _score_loaders_before(self, pl_module: LightningModule, index: int) -> None:
        """A process with no batch of some loader still scores it, and in the same order as the others."""
        while (number := len(self._results)) < index:
            stage = self._stage + _suffix(number) if number else self._stage
            self.module.scores[stage] = self.module.evaluation_results(stage)
            self._results.append(self.module.scores[stage])
            if number + 1 < self._loaders:
                _reset_metrics(pl_module)

    def _log(self, pl_module: LightningModule) -> None:
        self._score_loaders_before(pl_module, self._loaders)
        for number, scores in enumerate(self._results):
            suffix = _suffix(number) if self._loaders > 1 else ""
            for name, value in scores.items():
                if isinstance(value, float):
                    key, shown = f"{self._stage}_{name}{suffix}", name == self.module.monitor[0]
                    pl_module.log(key, value, prog_bar=shown, add_dataloader_idx=False)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(pl_module, "val", len(trainer.num_val_batches))

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._start(pl_module, "test", len(trainer.num_test_batches))

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._score_loaders_before(pl_module, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._log(pl_module)

    on_test_batch_start = on_validation_batch_start
    on_test_epoch_end = on_validation_epoch_end


def _suffix(number: int) -> str:
    return f"/dataloader_idx_{number}"


def _reset_metrics(module: LightningModule) -> None:
    for part in module.modules():
        if isinstance(part, RowMetric):
            part.reset()


class Resumable(Protocol):
    def checkpoint_state(self) -> dict[str, Any]: ...

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None: ...


class CheckpointState(ModuleCallback[Resumable]):
    """Puts the module's card and training state into checkpoints, and takes the state out again."""

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint.update(self.module.checkpoint_state())

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self.module.load_checkpoint_state(checkpoint)
