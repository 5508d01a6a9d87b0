"""Half-precision training that asks nothing of the module."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from lightning_utilities import apply_to_collection
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from lightning_lm.errors import UserError, check_choice
from lightning_lm.plugins.optim.elementwise import check_optimizer
from lightning_lm.plugins.precision import gradients
from lightning_lm.plugins.precision.bf16_weights import BFloat16Weights, check_shards
from lightning_lm.plugins.precision.fabric_updates import FabricUpdates
from lightning_lm.plugins.precision.loss_scaler import LossScaler
from lightning_lm.plugins.precision.masters import MasterWeights
from lightning_lm.plugins.precision.recurrent import guard_recurrent_layers
from lightning_lm.plugins.precision.trainer_updates import TrainerUpdates
from lightning_lm.plugins.precision.updates import params_of
from lightning_lm.torch_internals import gathered, is_sharded

#: What each mode computes in, and Lightning's name for it.
_MODES: dict[str, tuple[torch.dtype, Any]] = {
    "fp16": (torch.float16, "16-mixed"),
    "fp16_master": (torch.float16, "16-mixed"),
    "bf16": (torch.bfloat16, "bf16-mixed"),
    "bf16_true": (torch.bfloat16, "bf16-true"),
}


class ScaledPrecision(Precision):
    """Half precision with loss scaling, for a Trainer or Fabric, on any device and with fused optimizers too.

    A step whose gradients are not finite is skipped on all ranks, and leaves the weights, the optimizer
    and a Trainer's schedule as they were. Hooks and clipping see unscaled gradients.

    Args:
        mode: "fp16" or "bf16" for autocast over fp32 weights; "fp16_master" for fp16 weights whose fp32
            master copies the optimizer updates; "bf16_true" for weights, gradients and moments in bf16,
            rounded stochastically so that small updates are not lost.
        scaler: By default a dynamic scale for fp16, and none for bf16.
    """

    def __init__(self, mode: str = "fp16", scaler: LossScaler | None = None) -> None:
        check_choice("precision mode", mode, _MODES)
        if not isinstance(scaler, LossScaler | None):
            raise UserError(f"scaler must be a lightning_lm.plugins.LossScaler, not {type(scaler).__name__}.")
        super().__init__()
        self.mode = mode
        self._dtype, self.precision = _MODES[mode]
        self.scaler = scaler or (
            LossScaler() if self._dtype == torch.float16 else LossScaler(1, dynamic=False)
        )
        self._root_device = torch.device("cpu")
        self._recurrent: list[nn.RNNBase] = []
        self._weights: MasterWeights | BFloat16Weights | None = None
        self._updates: TrainerUpdates | FabricUpdates | None = None

    @property
    def diverged(self) -> bool:
        """Whether the loss has been non-finite for several steps, so that no checkpoint should be written."""
        return self._updates is not None and self._updates.diverged

    @staticmethod
    def full_state_dict(module: LightningModule) -> dict[str, Any]:
        """The module's state in ordinary tensors, with fp32 values for the weights that the plugin halved.

        Sharded weights are gathered on the CPU, so for a sharded module every rank must call this.
        """
        plugin = _plugin_of(module)
        if isinstance(plugin, ScaledPrecision) and isinstance(plugin._weights, MasterWeights):
            return plugin._weights.state_dict(module)
        widen = isinstance(plugin, ScaledPrecision) and plugin.mode == "bf16_true"
        state = module.state_dict()
        for name, value in state.items():
            if is_sharded(value):
                value = state[name] = gathered(value).cpu()
            if widen and isinstance(value, Tensor) and value.dtype == torch.bfloat16:
                state[name] = value.cpu().float()
        return state

    def convert_module(self, module: nn.Module) -> nn.Module:
        trainer = (
            module.trainer if isinstance(module, LightningModule) and _plugin_of(module) is self else None
        )
        training = trainer is None or trainer.training
        for name, param in module.named_parameters():
            if param.dtype == torch.float16 and param.requires_grad and training:
                raise UserError(
                    f"ScaledPrecision trains from fp32 weights, but {name} is fp16. Call .float() first."
                )
        self._recurrent += guard_recurrent_layers(module)
        if self.mode == "fp16_master" and trainer is not None:
            self._weights = MasterWeights(module)
        elif self.mode == "bf16_true" and (training or any(map(is_sharded, module.parameters()))):
            self._weights = BFloat16Weights(module)  # mere evaluation leaves fp32 weights unrounded
        if trainer is None:
            self._in_fabric().add(module)
        else:
            self._root_device = trainer.strategy.root_device
        return module

    def _in_fabric(self) -> FabricUpdates:
        if self.mode == "fp16_master":
            raise UserError(
                "Mode 'fp16_master' needs a Trainer, as Fabric would save no master copies. Use mode 'fp16'."
            )
        if not isinstance(self._updates, FabricUpdates):
            self._updates = FabricUpdates(self.scaler)
        return self._updates

    def connect(
        self, model: nn.Module, optimizers: list[Optimizer], lr_schedulers: list[Any]
    ) -> tuple[nn.Module, list[Optimizer], list[Any]]:
        module = model.module if isinstance(model, DistributedDataParallel) else model
        assert isinstance(module, LightningModule)
        if isinstance(self._weights, BFloat16Weights):
            check_shards(module)
            for optimizer in optimizers:
                check_optimizer(optimizer)
        if module.trainer.training:
            masters = self._weights if isinstance(self._weights, MasterWeights) else None
            self._updates = TrainerUpdates(module, self.scaler, masters)
        return model, optimizers, lr_schedulers

    def teardown(self) -> None:
        if isinstance(self._updates, TrainerUpdates):
            self._updates.close()
        if self._weights is not None:
            self._weights.restore()
        self._updates = self._weights = None
        while self._recurrent:
            del self._recurrent.pop().forward

    @property
    def _device(self) -> torch.device:
        return self._root_device if self._updates is None else self._updates.device

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        if isinstance(self._updates, FabricUpdates):
            self._updates.before_forward()
        # Cached casts would go stale when manual optimization steps in the middle of `training_step`.
        with torch.autocast(self._device.type, self._dtype, cache_enabled=False):
            yield

    @contextmanager
    def train_step_context(self) -> Iterator[None]:
        assert isinstance(self._updates, TrainerUpdates)
        with self._updates.training_step(), self.forward_context():
            yield

    def convert_output(self, data: Any) -> Any:
        """For Fabric, where the loss is computed outside autocast."""
        return apply_to_collection(data, Tensor, lambda x: x.float() if x.dtype == self._dtype else x)

    def pre_backward(self, tensor: Tensor, module: Any) -> Tensor:
        in_trainer = isinstance(self._updates, TrainerUpdates)  # the base class calls a Trainer's hooks
        return super().pre_backward(tensor, module) if in_trainer else tensor

    def post_backward(self, tensor: Tensor, module: Any) -> Tensor:
        return super().post_backward(tensor, module) if isinstance(self._updates, TrainerUpdates) else tensor

    def backward(self, tensor: Tensor, model: Any, *args: Any, **kwargs: Any) -> None:
        with self._outside_autocast():
            if isinstance(self._updates, TrainerUpdates):  # which passes its optimizer first
                self._updates.backward(tensor, lambda loss: model.backward(loss, *args[1:], **kwargs))
            else:
                self._in_fabric().backward(tensor, lambda loss: loss.backward(*args, **kwargs))

    def optimizer_step(  # type: ignore[override]
        self, optimizer: Optimizer, model: Any = None, closure: Callable[[], Any] | None = None, **kwargs: Any
    ) -> Any:
        if self.mode == "bf16_true":  # for Fabric, and for groups that were added meanwhile
            check_optimizer(optimizer)
        result = closure() if closure else None
        with self._outside_autocast():
            (self._updates or self._in_fabric()).step(optimizer, **kwargs)
        return result

    def main_params(self, optimizer: Optimizer) -> Any:
        """What is clipped. Fabric's clipping would raise on the gradients of a step that is to be skipped."""
        if isinstance(self._updates, FabricUpdates) and self._updates.overflowed(optimizer):
            stand_in = torch.zeros((), device=self._device)
            stand_in.grad = torch.zeros_like(stand_in)
            return [stand_in]
        return params_of(optimizer)

    def clip_grad_by_norm(self, optimizer: Optimizer, clip_val: float) -> None:
        gradients.unscale_and_clip(gradients.gradients_of(params_of(optimizer)), 1.0, clip_val, self._device)

    def _outside_autocast(self) -> Any:
        """Manual optimization runs the backward pass and the optimizer from within `training_step`."""
        kind = self._device.type
        return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()

    def state_dict(self) -> dict[str, Any]:
        """For `fabric.save`."""
        if not isinstance(self._updates, FabricUpdates):
            return {}
        return {"loss_scaler": self.scaler.state_dict(), "steps": self._updates.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.scaler.load_state_dict(state_dict["loss_scaler"])
        self._in_fabric().steps = state_dict["steps"]

    # These two, unlike `state_dict`, use a key that does not change with the name of a subclass.
    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["loss_scaler"] = self.scaler.state_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "loss_scaler" in checkpoint and self._updates is not None:
            self.scaler.load_state_dict(checkpoint["loss_scaler"])


def _plugin_of(module: LightningModule) -> Precision | None:
    try:
        return None if module.fabric else module.trainer.precision_plugin
    except RuntimeError:  # it has no Trainer
        return None
