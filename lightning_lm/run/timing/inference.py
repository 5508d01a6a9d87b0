"""Timing a trained module's own `predict_step`, or else its `test_step` or `validation_step`."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import allow_positional_batch_size, wrap_loaders
from lightning_lm.run.hardware import gpu_settings
from lightning_lm.run.launch import launching
from lightning_lm.run.predicting import on_one_device
from lightning_lm.run.scores import can_score
from lightning_lm.run.settings import EvaluationSettings
from lightning_lm.run.timing.step_timer import StepTimer
from lightning_lm.run.trained import module_and_data
from lightning_lm.run.trainer import make_trainer
from lightning_lm.store.loader import open_model


class _Timed(Exception):
    """Nothing else ends these loops of a Trainer."""


class _Endless:
    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __iter__(self) -> Iterator[Any]:
        while True:
            batch = nothing = object()
            for batch in self.loader:
                yield batch
            if batch is nothing:
                raise UserError("The loader has run out of batches. Give it more rows, or lower batch_sizes.")


class _InferenceTimer(StepTimer):
    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        self._loaders: list[object] = []

        def endless(loader: object) -> Iterable[Any]:
            self._loaders.append(loader)
            return _Endless(loader)

        wrap_loaders(trainer, endless)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin(trainer, pl_module, self._loaders, self._measure())

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any
    ) -> None:
        self._count(batch)
        if not self._advance():
            self.on_train_end(trainer, pl_module)
            raise _Timed

    on_test_start = on_validation_start = on_predict_start
    on_test_batch_end = on_validation_batch_end = on_predict_batch_end


def time_steps(keys: dict[str, Any], timer: dict[str, Any]) -> dict[str, Any]:
    """Goes round the first loader on one device. `timer` has the arguments of a `StepTimer`."""
    EvaluationSettings.check(keys)
    settings = on_one_device(EvaluationSettings.unchecked(keys))
    with launching(), gpu_settings(settings.hardware), suppress(_Timed):
        module, data, restore = module_and_data(settings, open_model(settings.checkpoint))
        trainer = make_trainer(settings, callbacks=[restore, _InferenceTimer(**timer)])
        allow_positional_batch_size(trainer)
        has_loader = any(is_overridden("predict_dataloader", source) for source in (module, data))
        if has_loader and any(is_overridden(name, module) for name in ("predict_step", "forward")):
            step = "predict_step"
            trainer.predict(module, datamodule=data, return_predictions=False)
        elif can_score(module, data, "test"):
            step = "test_step"
            trainer.test(module, datamodule=data)
        elif can_score(module, data, "val"):
            step = "validation_step"
            trainer.validate(module, datamodule=data)
        else:
            raise UserError(
                f"There is nothing to time. {type(module).__name__} needs a predict_step, a test_step or a "
                "validation_step, and its loader: name the data module with data._target_=file.Class."
            )
    return {"step": step}
