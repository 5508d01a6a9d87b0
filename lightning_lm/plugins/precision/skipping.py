"""What a skipped step must leave alone besides the optimizer: schedules and running statistics."""

from functools import cache
from typing import Any

import torch
from lightning.pytorch import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_lm.torch_internals import copy_each


class ScheduleHold:
    """Makes per-step schedulers ignore `step()`, be it Lightning or the module that calls it."""

    def __init__(self) -> None:
        self._held: list[Any] = []

    def hold(self, trainer: Trainer, optimizer: Optimizer) -> None:
        for config in trainer.lr_scheduler_configs:
            scheduler = config.scheduler
            if trainer.lightning_module.automatic_optimization:
                per_step = config.interval == "step"
            else:
                # Nothing is declared, but a per-epoch schedule moves at an epoch's end and counts only those.
                per_step = (
                    not trainer.is_last_batch or getattr(scheduler, "last_epoch", 0) > trainer.current_epoch
                )
            if per_step and scheduler.optimizer is optimizer and scheduler not in self._held:
                # The class changes, because an attribute would end up in the scheduler's `state_dict`.
                scheduler.__class__ = _standing_still(scheduler.__class__)  # type: ignore[arg-type]
                self._held.append(scheduler)

    def release(self, optimizer: Optimizer | None = None) -> None:
        for scheduler in list(self._held):
            if optimizer is None or scheduler.optimizer is optimizer:
                scheduler.__class__ = scheduler.__class__.__base__
                self._held.remove(scheduler)


@cache
def _standing_still(scheduler_class: type) -> type:
    def stand_still(*args: Any, **kwargs: Any) -> None:
        pass

    # `step_update` is timm's name for a step.
    return type(
        scheduler_class.__name__, (scheduler_class,), {"step": stand_still, "step_update": stand_still}
    )


class RunningStatistics:
    """A way back for batch-norm statistics, which one non-finite forward pass would spoil for good."""

    def __init__(self, module: nn.Module) -> None:
        self._layers = [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]
        self._saved: dict[str, list[Tensor]] = {}
        self._in_step = False

    def _buffers(self, name: str) -> list[Tensor]:
        # `.data`, so that a graph which the module has retained stays valid.
        return [each.data for layer in self._layers if (each := getattr(layer, name, None)) is not None]

    def begin_step(self) -> None:
        if self._layers and not self._in_step:
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                if buffers := self._buffers(name):
                    self._saved[name] = [torch.empty_like(buffer) for buffer in buffers]
                    copy_each(self._saved[name], buffers)
            self._in_step = True

    def end_step(self, skipped: bool) -> None:
        for name, saved in self._saved.items() if skipped else ():
            copy_each(self._buffers(name), saved)
        self._in_step = False
