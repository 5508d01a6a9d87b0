"""Half-precision training that asks nothing of the module."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import Precision
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import LBFGS, Optimizer

from lightning_lm.errors import UserError, check_choice
from lightning_lm.plugins.precision import gradients
from lightning_lm.plugins.precision.loss_scaler import LossScaler
from lightning_lm.plugins.precision.masters import MasterWeights
from lightning_lm.plugins.precision.updates import ScaledUpdates
from lightning_lm.torch_internals import gathered, is_sharded

_DTYPES = {"fp16": torch.float16, "fp16_master": torch.float16, "bf16": torch.bfloat16}


class ScaledPrecision(Precision):
    """Mixed precision with loss scaling, on any device and with any optimizer, fused ones included.

    A step whose gradients are not finite is skipped on all ranks, and leaves the weights, the optimizer
    and the schedule as they were. Hooks and clipping see unscaled gradients.

    Args:
        mode: "fp16" or "bf16" for autocast over fp32 weights; "fp16_master" for fp16 weights whose fp32
            master copies the optimizer updates.
        scaler: By default a dynamic scale for fp16, and none for bf16.
    """

    def __init__(self, mode: str = "fp16", scaler: LossScaler | None = None) -> None:
        check_choice("precision mode", mode, _DTYPES)
        if not isinstance(scaler, LossScaler | None):
            raise UserError(f"scaler must be a lightning_lm.plugins.LossScaler, not {type(scaler).__name__}.")
        super().__init__()
        self.mode = mode
        self.scaler = scaler or (LossScaler(1, dynamic=False) if mode == "bf16" else LossScaler())
        self.precision = "bf16-mixed" if mode == "bf16" else "16-mixed"
        self._device = torch.device("cpu")
        self._avoid_onednn = False
        self._masters: MasterWeights | None = None
        self._updates: ScaledUpdates | None = None

    @property
    def diverged(self) -> bool:
        """Whether the loss has been non-finite for several steps, so that no checkpoint should be written."""
        return self._updates is not None and self._updates.diverged

    @staticmethod
    def full_state_dict(module: LightningModule) -> dict[str, Any]:
        """The module's state in ordinary tensors, with the fp32 masters in place of fp16 weights.

        Sharded weights are gathered on the CPU, so for a sharded module every rank must call this.
        """
        plugin = _plugin_of(module)
        if isinstance(plugin, ScaledPrecision) and plugin._masters is not None:
            return plugin._masters.state_dict(module)
        state = module.state_dict()
        for name, value in state.items():
            if is_sharded(value):
                state[name] = gathered(value).cpu()
        return state

    def convert_module(self, module: nn.Module) -> nn.Module:
        if not isinstance(module, LightningModule) or _plugin_of(module) is not self:
            raise UserError(
                "ScaledPrecision works only in a Trainer, not in Fabric. "
                "Use Fabric(precision='16-mixed') or 'bf16-mixed'; FusedAdam works with both."
            )
        for name, param in module.named_parameters():
            if param.dtype == torch.float16 and param.requires_grad and module.trainer.training:
                raise UserError(
                    f"ScaledPrecision trains from fp32 weights, but {name} is fp16. Call .float() first."
                )
        self._device = module.trainer.strategy.root_device
        has_lstm = self._device.type == "cpu" and any(
            isinstance(layer, nn.LSTM) for layer in module.modules()
        )
        self._avoid_onednn = has_lstm and not _onednn_runs_lstm(_DTYPES[self.mode])
        if self.mode == "fp16_master":
            self._masters = MasterWeights(module)
        return module

    def connect(
        self, model: nn.Module, optimizers: list[Optimizer], lr_schedulers: list[Any]
    ) -> tuple[nn.Module, list[Optimizer], list[Any]]:
        module = model.module if isinstance(model, DistributedDataParallel) else model
        assert isinstance(module, LightningModule)
        if module.trainer.training:
            if any(isinstance(optimizer, LBFGS) for optimizer in optimizers):
                raise UserError(
                    "LBFGS cannot skip a step. Train in full precision, or use another optimizer."
                )
            self._updates = ScaledUpdates(module, self.scaler, self._masters)
        return model, optimizers, lr_schedulers

    def teardown(self) -> None:
        if self._updates is not None:
            self._updates.close()
        if self._masters is not None:
            self._masters.restore()
        self._updates = self._masters = None

    @contextmanager
    def forward_context(self) -> Iterator[None]:
        # Cached casts would go stale when manual optimization steps in the middle of `training_step`.
        with torch.autocast(self._device.type, _DTYPES[self.mode], cache_enabled=False), self._kernels():
            yield

    @contextmanager
    def train_step_context(self) -> Iterator[None]:
        assert self._updates is not None
        with self._updates.training_step(), self.forward_context():
            yield

    def backward(  # type: ignore[override]
        self, tensor: Tensor, model: LightningModule, optimizer: Any, *args: Any, **kwargs: Any
    ) -> None:
        assert self._updates is not None
        with self._outside_autocast(), self._kernels():  # activation checkpoints run forward again
            self._updates.backward(tensor, *args, **kwargs)

    def optimizer_step(  # type: ignore[override]
        self, optimizer: Optimizer, model: LightningModule, closure: Callable[[], Any], **kwargs: Any
    ) -> Any:
        assert self._updates is not None
        result = closure()
        with self._outside_autocast():
            self._updates.step(optimizer, **kwargs)
        return result

    def clip_grad_by_norm(self, optimizer: Optimizer, clip_val: float) -> None:
        grads = gradients.gradients_of(self.main_params(optimizer))
        gradients.unscale_and_clip(grads, 1.0, clip_val, self._device)

    def _kernels(self) -> Any:
        return _without_onednn() if self._avoid_onednn else nullcontext()

    def _outside_autocast(self) -> Any:
        """Manual optimization runs the backward pass and the optimizer from within `training_step`."""
        kind = self._device.type
        return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()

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


@contextmanager
def _without_onednn() -> Iterator[None]:
    before = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = before


@cache
def _onednn_runs_lstm(dtype: torch.dtype) -> bool:
    """On CPUs that lack the instructions, autocast sends `nn.LSTM` to a kernel that then refuses it."""
    try:
        with torch.random.fork_rng([]), torch.enable_grad(), torch.autocast("cpu", dtype):
            nn.LSTM(1, 1)(torch.zeros(1, 1, 1))
    except RuntimeError:
        return False
    return True
