"""Backward passes and optimizer steps under a loss scale, for a Trainer and for Fabric alike."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import chain

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import LBFGS, Optimizer

from lightning_lm.errors import UserError
from lightning_lm.plugins.precision import gradients
from lightning_lm.plugins.precision.loss_scaler import LossScaler
from lightning_lm.plugins.precision.skipping import RunningStatistics


class ScaledUpdates(ABC):
    """What `ScaledPrecision` does and remembers while a module trains.

    All gradients carry the scale, or none does. Where the user's code can look at them between a backward
    pass and the step (`watched`), they are unscaled at once and rescaled for the next pass. Otherwise they
    are unscaled by the pass that checks them for overflow, and that may clip them too.
    """

    def __init__(self, module: nn.Module, scaler: LossScaler, watched: bool) -> None:
        self._module, self._scaler, self._watched = module, scaler, watched
        self._known_params: list[Tensor] = []
        self._groups_outline: list[tuple[int, int]] | None = None
        self._scaled = False
        self._loss: Tensor | None = None
        self._skips_at_floor: Counter[Optimizer] = Counter()
        self._bad_losses = 0
        self._statistics = RunningStatistics(module)

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def _optimizers(self) -> Iterable[Optimizer]: ...

    @abstractmethod
    def _is_distributed(self) -> bool: ...

    @property
    def diverged(self) -> bool:
        return self._bad_losses >= 2

    def backward(self, loss: Tensor, run: Callable[[Tensor], None]) -> None:
        scale = self._scaler.scale
        if not self._scaled:
            gradients.rescale(self._params(), scale)
            self._scaled = True
        self._loss = loss.detach()
        run(loss if scale == 1 else loss.float() * scale)
        if self._watched:
            params = self._params()
            if self._unscale(params).item():
                gradients.mark_overflow(gradients.gradients_of(params))

    def _params(self) -> list[Tensor]:
        """The module's parameters and the optimizers', whose groups may have changed since the last call."""
        groups = [group["params"] for each in self._optimizers() for group in each.param_groups]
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
            if len(params) < len(every_param):
                gradients.unscale(gradients.gradients_of(set(every_param) - set(params)), scale, self.device)
        if max_norm is not None:
            return gradients.unscale_and_clip(gradients.gradients_of(params), scale, max_norm, self.device)
        return gradients.unscale(gradients.gradients_of(params), scale, self.device)

    def _inspect(self, optimizer: Optimizer, max_norm: float | None = None) -> tuple[bool, float]:
        """Whether any rank overflowed, and the largest gradient on any rank if the scaler wants it."""
        params = params_of(optimizer)
        findings = self._unscale(params, max_norm).reshape(1)
        if self._scaler.wants_peak:
            peak = gradients.peak(gradients.gradients_of(params), self.device)
            findings = torch.cat([findings, peak.nan_to_num().reshape(1)])
        overflow, *peaks = self._largest_on_any_rank(findings).tolist()
        return bool(overflow), max(peaks, default=0.0)

    def _largest_on_any_rank(self, values: Tensor) -> Tensor:
        if self._is_distributed():
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return values

    def _count_step(self, optimizer: Optimizer, skipped: bool) -> None:
        """After a skip, put the running statistics back. Stop the run if no scale is left to try."""
        self._statistics.end_step(skipped)
        self._skips_at_floor[optimizer] = (
            self._skips_at_floor[optimizer] + self._scaler.at_floor if skipped else 0
        )
        if self._skips_at_floor[optimizer] < self._scaler.patience:
            return
        names = {param: name for name, param in self._module.named_parameters()}
        bad = {p for p in params_of(optimizer) if p.grad is not None and not gradients.is_finite(p.grad)}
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

    def _move_scale(self, overflow: bool, peak: float) -> None:
        self._bad_losses = self._bad_losses + 1 if overflow and self._loss_is_bad() else 0
        self._scaler.update(overflow, peak)

    def _loss_is_bad(self) -> bool:
        bad = self._loss is not None and not gradients.is_finite(self._loss)
        return bool(self._largest_on_any_rank(torch.tensor(float(bad), device=self.device)))


def params_of(optimizer: Optimizer) -> list[Tensor]:
    return [param for group in optimizer.param_groups for param in group["params"]]


def has_bf16_weights(module: nn.Module) -> bool:
    return any(param.dtype == torch.bfloat16 for param in module.parameters())


def check_can_skip(optimizer: Optimizer) -> None:
    if isinstance(optimizer, LBFGS):
        raise UserError(
            "LBFGS cannot skip a step. Use another optimizer, or full precision (hardware.precision=fp32)."
        )
