"""Scaled steps in a loop of the user's own."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim import Optimizer

from lightning_lm.plugins.optim.elementwise import step_without_loss
from lightning_lm.plugins.precision import gradients
from lightning_lm.plugins.precision.loss_scaler import LossScaler
from lightning_lm.plugins.precision.skipping import RunningStatistics
from lightning_lm.plugins.precision.updates import ScaledUpdates, check_can_skip, has_bf16_weights, params_of


class FabricUpdates(ScaledUpdates):
    """Fabric shows a plugin each module as it is set up, and an optimizer only when it clips or steps."""

    def __init__(self, scaler: LossScaler) -> None:
        self._modules = nn.ModuleList()
        super().__init__(self._modules, scaler, watched=True)
        self._bf16_weights = False
        self._seen: list[Optimizer] = []
        self._last_scale = 1.0
        self.steps = 0

    def add(self, module: nn.Module) -> None:
        self._modules.append(module)
        self._bf16_weights |= has_bf16_weights(module)
        self._module = module if len(self._modules) == 1 else self._modules  # for the names in an error
        self._groups_outline, self._statistics = None, RunningStatistics(self._modules)

    @property
    def device(self) -> torch.device:
        """Fabric moves a module only after the plugin has seen it."""
        return next((param.device for param in self._modules.parameters()), torch.device("cpu"))

    def _optimizers(self) -> Iterable[Optimizer]:
        return self._seen

    def _is_distributed(self) -> bool:
        return dist.is_available() and dist.is_initialized()

    def before_forward(self) -> None:
        if torch.is_grad_enabled():
            self._statistics.begin_step()

    def backward(self, loss: Tensor, run: Callable[[Tensor], None]) -> None:
        self._last_scale = self._scaler.scale
        super().backward(loss, run)

    def overflowed(self, optimizer: Optimizer) -> bool:
        self._meet(optimizer)
        return self._inspect(optimizer)[0]

    def step(self, optimizer: Optimizer, **kwargs: Any) -> None:
        self._meet(optimizer)
        overflow, peak = self._inspect(optimizer)
        self._count_step(optimizer, skipped=overflow)
        if not overflow and self._bf16_weights:
            step_without_loss(optimizer, self.steps, **kwargs)
        elif not overflow:
            optimizer.step(**kwargs)
        self.steps += 1
        self._move_scale(overflow, peak)

    def _meet(self, optimizer: Optimizer) -> None:
        """The gradient of a parameter that is in no module still carries the scale when it is first seen."""
        check_can_skip(optimizer)
        known = self._known_params
        if optimizer not in self._seen:
            self._seen.append(optimizer)
        if self._params() is not known:
            strangers = set(params_of(optimizer)).difference(known)
            gradients.unscale(gradients.gradients_of(strangers), self._last_scale, self.device)
