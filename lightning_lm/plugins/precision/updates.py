"""Backward passes and optimizer steps under a loss scale."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, LightningModule
from torch import Tensor
from torch.optim import Optimizer

from lightning_lm.errors import UserError
from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.precision import gradients
from lightning_lm.plugins.precision.loss_scaler import LossScaler
from lightning_lm.plugins.precision.masters import MasterWeights
from lightning_lm.plugins.precision.skipping import RunningStatistics, ScheduleHold

log = logging.getLogger(__name__)

_CLIPPING_HOOKS = ("on_before_optimizer_step", "configure_gradient_clipping", "clip_gradients")


class ScaledUpdates:
    """What `ScaledPrecision` does and remembers during one `fit`.

    All gradients carry the scale, or none does. Where the module can look at them between a backward pass
    and the step, they are unscaled at once and rescaled for the next pass. Otherwise they are unscaled by
    the pass that checks them for overflow, and that clips them too if no hook comes in between.
    """

    def __init__(self, module: LightningModule, scaler: LossScaler, masters: MasterWeights | None) -> None:
        self._module, self._scaler, self._masters = module, scaler, masters
        self._trainer = trainer = module.trainer
        self._device = trainer.strategy.root_device
        self._distributed = trainer.world_size > 1 and dist.is_initialized()
        self._known_params: list[Tensor] = []
        self._groups_outline: list[tuple[int, int]] = []
        self._watched = not module.automatic_optimization or _has_hook(module, "on_after_backward")
        self._clips_unseen = not self._watched and not _has_hook(module, *_CLIPPING_HOOKS)
        self._scaled = False
        self._in_training_step = False
        self._loss: Tensor | None = None
        self._outcomes: list[tuple[bool, float]] = []  # overflow and peak, for each optimizer of this batch
        self._skips_at_floor: Counter[Optimizer] = Counter()
        self._bad_losses = 0
        self._logged: tuple[float, ...] = ()
        self._schedules = ScheduleHold()
        self._statistics = RunningStatistics(module)
        self._undo = ExitStack()
        self._undo.enter_context(lightning_internals.checkpoints_held_back(trainer, lambda: self.diverged))
        if masters is not None:
            self._undo.enter_context(
                lightning_internals.checkpoint_weights(trainer, lambda: masters.state_dict(module))
            )
            for optimizer in trainer.optimizers:
                masters.attach(optimizer)
            if self._distributed:
                masters.broadcast(self._device)

    @property
    def diverged(self) -> bool:
        return self._bad_losses >= 2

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

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        scale = self._scaler.scale
        if not self._scaled:
            gradients.rescale(self._params(), scale)
            self._scaled = True
        self._loss = loss.detach()
        self._module.backward(loss if scale == 1 else loss.float() * scale, *args, **kwargs)
        if self._watched:
            params = self._params()
            if self._unscale(params).item():
                gradients.mark_overflow(gradients.gradients_of(params))

    def step(self, optimizer: Optimizer, **kwargs: Any) -> None:
        params = [param for group in optimizer.param_groups for param in group["params"]]
        max_norm = self._norm_limit()
        overflow, peak = self._inspect(params, max_norm)
        self._outcomes.append((overflow, peak))
        self._statistics.end_step(skipped=overflow)
        if overflow:
            self._skip(optimizer, params)
        else:
            self._skips_at_floor[optimizer] = 0
            self._schedules.release(optimizer)
            if max_norm is None:
                lightning_internals.run_hooks_and_clip(self._module, optimizer)
            with self._masters.lent_to(optimizer) if self._masters else nullcontext():
                optimizer.step(**kwargs)
        if not self._in_training_step:
            self._conclude()

    def _norm_limit(self) -> float | None:
        """The norm to clip to while unscaling, or None where Lightning's hooks must do the clipping."""
        by_norm = self._trainer.gradient_clip_algorithm in (None, "norm")
        limit = self._trainer.gradient_clip_val or 0
        return limit if limit > 0 and by_norm and self._clips_unseen and not self._scaler.wants_peak else None

    def _params(self) -> list[Tensor]:
        """The module's parameters and the optimizers', whose groups may have changed since the last call."""
        groups = [group["params"] for each in self._trainer.optimizers for group in each.param_groups]
        if (outline := [(id(group), len(group)) for group in groups]) != self._groups_outline:
            self._groups_outline = outline
            self._known_params = list(dict.fromkeys(chain(self._module.parameters(), *groups)))
        return self._known_params

    def _unscale(self, params: list[Tensor], max_norm: float | None = None) -> Tensor:
        """Unscale every gradient, if that is still to do, and flag an overflow among those of `params`."""
        scale = 1.0
        if self._scaled:
            scale, self._scaled = self._scaler.scale, False
            every_param = self._params()
            if self._masters is not None:
                gradients.widen(every_param)
            if len(params) < len(every_param):
                gradients.unscale(gradients.gradients_of(set(every_param) - set(params)), scale, self._device)
        if max_norm is not None:
            return gradients.unscale_and_clip(gradients.gradients_of(params), scale, max_norm, self._device)
        return gradients.unscale(gradients.gradients_of(params), scale, self._device)

    def _inspect(self, params: list[Tensor], max_norm: float | None) -> tuple[bool, float]:
        """Whether any rank overflowed, and the largest gradient on any rank if the scaler wants it."""
        findings = self._unscale(params, max_norm).reshape(1)
        if self._scaler.wants_peak:
            peak = gradients.peak(gradients.gradients_of(params), self._device)
            findings = torch.cat([findings, peak.nan_to_num().reshape(1)])
        overflow, *peaks = self._largest_on_any_rank(findings).tolist()
        return bool(overflow), max(peaks, default=0.0)

    def _largest_on_any_rank(self, values: Tensor) -> Tensor:
        if self._distributed:
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return values

    def _skip(self, optimizer: Optimizer, params: list[Tensor]) -> None:
        self._schedules.hold(self._trainer, optimizer)
        self._skips_at_floor[optimizer] += self._scaler.at_floor
        if self._skips_at_floor[optimizer] < self._scaler.patience:
            return
        names = {param: name for name, param in self._module.named_parameters()}
        bad = {param for param in params if param.grad is not None and not gradients.is_finite(param.grad)}
        first = next((name for param, name in names.items() if param in bad), "a parameter held elsewhere")
        cause = (
            "The loss is not finite either: check the data and the learning rate"
            if self.diverged
            else "Look for a division, root or logarithm at zero, or lower min_scale, or try bf16"
        )
        raise UserError(
            f"Gradients were not finite for {self._scaler.patience} steps in a row at the lowest loss scale "
            f"({self._scaler.scale:g}), first in {first}. None of these steps was applied. {cause}."
        )

    def _conclude(self) -> None:
        """Move the scale once a batch, however many optimizers stepped."""
        if not self._outcomes:
            return
        overflow, peak = map(max, zip(*self._outcomes, strict=True))
        self._outcomes.clear()
        if overflow:
            log.debug("Skipped step %d at loss scale %g.", self._trainer.global_step, self._scaler.scale)
        self._bad_losses = self._bad_losses + 1 if overflow and self._loss_is_bad() else 0
        self._scaler.update(overflow, peak)
        # Lightning repeats a logged value until the epoch ends, and logging costs more than the rest of this.
        news = (self._scaler.scale, self._scaler.skipped_steps, self._trainer.current_epoch)
        if news != self._logged and not self._trainer.barebones:
            self._logged = news
            values = {"loss_scale": self._scaler.scale, "skipped_steps": float(self._scaler.skipped_steps)}
            on_host = {name: torch.tensor(value) for name, value in values.items()}  # a number is uploaded
            self._module.log_dict(on_host, on_step=True, on_epoch=False)

    def _loss_is_bad(self) -> bool:
        bad = self._loss is not None and not self._loss.isfinite().all()
        return bool(self._largest_on_any_rank(torch.tensor(float(bad), device=self._device)))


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
