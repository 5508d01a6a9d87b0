"""Scaled steps during one `fit` of a Trainer, with its hooks, schedules, logs and checkpoints."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.lightning_internals.averaging import averages_in_fp32
from lightning_lm.plugins.optim.elementwise import step_without_loss
from lightning_lm.plugins.precision import gradients
from lightning_lm.plugins.precision.loss_scaler import LossScaler
from lightning_lm.plugins.precision.masters import MasterWeights
from lightning_lm.plugins.precision.skipping import ScheduleHold
from lightning_lm.plugins.precision.updates import ScaledUpdates, check_can_skip, has_bf16_weights

log = logging.getLogger(__name__)

_CLIPPING_HOOKS = ("on_before_optimizer_step", "configure_gradient_clipping", "clip_gradients")


class TrainerUpdates(ScaledUpdates):
    _module: LightningModule

    def __init__(self, module: LightningModule, scaler: LossScaler, masters: MasterWeights | None) -> None:
        watched = not module.automatic_optimization or _has_hook(module, "on_after_backward")
        super().__init__(module, scaler, watched)
        self._masters, self._bf16_weights = masters, has_bf16_weights(module)
        self._trainer = trainer = module.trainer
        for optimizer in trainer.optimizers:
            check_can_skip(optimizer)
        self._clips_unseen = not watched and not _has_hook(module, *_CLIPPING_HOOKS)
        self._in_training_step = False
        self._outcomes: list[tuple[bool, float]] = []  # overflow and peak, for each optimizer of this batch
        self._logged: tuple[float, ...] = ()
        self._schedules = ScheduleHold()
        self._undo = ExitStack()
        self._undo.enter_context(lightning_internals.checkpoints_held_back(trainer, lambda: self.diverged))
        if masters is not None or self._bf16_weights:
            self._undo.enter_context(averages_in_fp32(trainer))
        if masters is not None:
            self._undo.enter_context(
                lightning_internals.checkpoint_weights(trainer, lambda: masters.state_dict(module))
            )
            for optimizer in trainer.optimizers:
                masters.attach(optimizer)
            if self._is_distributed():
                masters.broadcast(self.device)

    @property
    def device(self) -> torch.device:
        return self._trainer.strategy.root_device

    def _optimizers(self) -> Iterable[Optimizer]:
        return self._trainer.optimizers

    def _is_distributed(self) -> bool:
        return self._trainer.world_size > 1 and dist.is_initialized()

    def close(self) -> None:
        self._schedules.release()
        self._undo.close()

    @contextmanager
    def training_step(self) -> Iterator[None]:
        self._schedules.release()
        self._statistics.begin_step()
        self._in_training_step = True
        try:
            yield
        finally:
            self._in_training_step = False
        self._conclude()

    def step(self, optimizer: Optimizer, **kwargs: Any) -> None:
        max_norm = self._norm_limit()
        overflow, peak = self._inspect(optimizer, max_norm)
        self._outcomes.append((overflow, peak))
        self._count_step(optimizer, skipped=overflow)
        if overflow:
            self._schedules.hold(self._trainer, optimizer)
        else:
            self._schedules.release(optimizer)
            if max_norm is None:
                lightning_internals.run_hooks_and_clip(self._module, optimizer)
            with self._masters.lent_to(optimizer) if self._masters else nullcontext():
                if self._bf16_weights:
                    step_without_loss(optimizer, self._trainer.global_step, **kwargs)
                else:
                    optimizer.step(**kwargs)
        if not self._in_training_step:
            self._conclude()

    def _norm_limit(self) -> float | None:
        """The norm to clip to while unscaling, or None where Lightning's hooks must do the clipping."""
        by_norm = self._trainer.gradient_clip_algorithm in (None, "norm")
        limit = self._trainer.gradient_clip_val or 0
        return limit if limit > 0 and by_norm and self._clips_unseen and not self._scaler.wants_peak else None

    def _unscale(self, params: list[Tensor], max_norm: float | None = None) -> Tensor:
        if self._scaled and self._masters is not None:
            gradients.widen(self._params())
        return super()._unscale(params, max_norm)

    def _conclude(self) -> None:
        """Move the scale once a batch, however many optimizers stepped."""
        if not self._outcomes:
            return
        overflow, peak = map(max, zip(*self._outcomes, strict=True))
        self._outcomes.clear()
        if overflow:
            log.debug("Skipped step %d at loss scale %g.", self._trainer.global_step, self._scaler.scale)
        self._move_scale(overflow, peak)
        # Lightning repeats a logged value until the epoch ends, and logging costs more than the rest of this.
        news = (self._scaler.scale, self._scaler.skipped_steps, self._trainer.current_epoch)
        if news != self._logged and not self._trainer.barebones:
            self._logged = news
            values = {"loss_scale": self._scaler.scale, "skipped_steps": float(self._scaler.skipped_steps)}
            on_host = {name: torch.tensor(value) for name, value in values.items()}  # a number is uploaded
            self._module.log_dict(on_host, on_step=True, on_epoch=False)


def _has_hook(module: LightningModule, *names: str) -> bool:
    """Whether the module or a callback has its own version of one of these methods."""
    callbacks = module.trainer.callbacks  # type: ignore[attr-defined]
    owners = [(module, LightningModule), *((callback, Callback) for callback in callbacks)]
    return any(
        getattr(getattr(owner, name), "__func__", None) is not getattr(base, name)
        for owner, base in owners
        for name in names
        if hasattr(base, name)
    )
