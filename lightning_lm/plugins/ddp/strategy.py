"""Data-parallel training that is described by its global batch."""

from collections.abc import Callable
from typing import Any

from lightning.pytorch.strategies import StrategyRegistry
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.plugins.ddp.base import GlobalBatchStrategy
from lightning_lm.plugins.ddp.compression import PowerSGD
from lightning_lm.plugins.precision.plugin import ScaledPrecision
from lightning_lm.torch_internals import broadcast_buffers


class LargeBatchDDPStrategy(GlobalBatchStrategy):
    """DDP with a global batch, exact evaluation, gradient compression, and a quick end if a rank dies.

    A `training_step` may return None on any rank, and the ranks' training data may differ in length.

    Args:
        global_batch_size: Rows per optimizer step. Gradient accumulation follows from it.
        batch_size: Rows per batch on one device. By default it is read from the training DataLoader.
        lr_scaling: "linear" or "sqrt": how the module's learning rate, which suits `base_batch_size`,
            grows with the global batch. `max_lr` caps the result.
        compression: "fp16", or "powersgd" with factors of rank `powersgd_rank`.
        exact_evaluation: False restores Lightning's evaluation, which repeats rows to even out the ranks.
        heartbeat_timeout: Seconds after which a silent rank ends the job; None for never.
        **kwargs: The arguments of `DDPStrategy`.
    """

    strategy_name = "large_batch_ddp"

    def __init__(
        self,
        global_batch_size: int | None = None,
        batch_size: int | None = None,
        lr_scaling: str | None = None,
        base_batch_size: int | None = None,
        max_lr: float | None = None,
        compression: str | None = None,
        *,
        powersgd_rank: int = 4,
        exact_evaluation: bool = True,
        heartbeat_timeout: float | None = 40.0,
        **kwargs: Any,
    ) -> None:
        check_at_least(1, powersgd_rank=powersgd_rank)
        if compression is not None:
            check_choice("gradient compression", compression, ("fp16", "powersgd"))
            if kwargs.get("ddp_comm_hook") is not None:
                raise UserError(
                    "DDP takes one communication hook. Give compression or ddp_comm_hook, not both."
                )
        scaling = lr_scaling, base_batch_size, max_lr
        super().__init__(
            global_batch_size, batch_size, *scaling, exact_evaluation, heartbeat_timeout, **kwargs
        )
        self.compression, self.powersgd_rank = compression, powersgd_rank
        self._user_hook = [kwargs.get(f"ddp_comm_{part}") for part in ("state", "hook", "wrapper")]

    def configure_ddp(self) -> None:
        super().configure_ddp()
        assert isinstance(self.model, DistributedDataParallel)
        state, hook, wrapper = self._user_hook
        if self.compression == "fp16":
            self.model.register_comm_hook(None, fp16_compress_hook)
        elif self.compression == "powersgd":
            self.model.register_comm_hook(PowerSGD(self.powersgd_rank, self._loss_scale()), PowerSGD.reduce)
        elif hook is not None and self.root_device.type != "cuda":  # DDPStrategy registers it on CUDA only
            self.model.register_comm_hook(state, wrapper(hook) if wrapper else hook)

    def _loss_scale(self) -> Callable[[], float]:
        plugin = self.precision_plugin
        if isinstance(plugin, ScaledPrecision):
            return lambda: plugin.scaler.scale
        scaler = getattr(plugin, "scaler", None)  # Lightning's own MixedPrecision
        return scaler.get_scale if scaler is not None else lambda: 1.0

    def on_validation_start(self) -> None:
        # DDP would send rank 0's buffers during the first batch, which not every rank may have.
        if self.exact_evaluation and isinstance(self.model, DistributedDataParallel):
            if self.model.will_sync_module_buffers():
                broadcast_buffers(self.model)
            self.model.require_forward_param_sync = False


StrategyRegistry.register(
    LargeBatchDDPStrategy.strategy_name,
    LargeBatchDDPStrategy,
    description="DDP with exact evaluation and a quick end when a rank dies",
    override=True,
)
