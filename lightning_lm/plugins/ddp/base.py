"""What the data-parallel strategies share: the global batch, exact evaluation and the heartbeat."""

import signal
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_info, rank_zero_warn
from torch import Tensor

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.ddp.heartbeat import Heartbeat, lost_peer_message
from lightning_lm.plugins.ddp.large_batch import (
    ACCUMULATION_SET_TWICE,
    GlobalBatch,
    multiply_lr,
    peak_lr,
    rows_per_step,
    scaled_lr,
)
from lightning_lm.plugins.ddp.uneven import NO_BATCH, Contributions
from lightning_lm.plugins.lightning_internals.evaluation import evaluate_exactly
from lightning_lm.plugins.lightning_internals.uneven_data import even_out_training_data


class GlobalBatchStrategy(DDPStrategy):
    """The base of `LargeBatchDDPStrategy`, which explains the arguments, and of `ShardedStrategy`."""

    def __init__(
        self,
        global_batch_size: int | None,
        batch_size: int | None,
        lr_scaling: str | None,
        base_batch_size: int | None,
        max_lr: float | None,
        exact_evaluation: bool,
        heartbeat_timeout: float | None,
        **kwargs: Any,
    ) -> None:
        sizes = {"global_batch_size": global_batch_size, "batch_size": batch_size}
        check_at_least(1, **{name: size for name, size in sizes.items() if size is not None})
        scaled_lr(1.0, 1, lr_scaling, base_batch_size, max_lr)  # refuses bad ones before ranks are started
        if lr_scaling is None and (base_batch_size, max_lr) != (None, None):
            raise UserError(
                "base_batch_size and max_lr have no effect without lr_scaling ('linear' or 'sqrt')."
            )
        if heartbeat_timeout is not None:
            check_at_least(1.0, heartbeat_timeout=heartbeat_timeout)
        super().__init__(**kwargs)
        self.global_batch_size, self.batch_size = global_batch_size, batch_size
        self.lr_scaling, self.base_batch_size, self.max_lr = lr_scaling, base_batch_size, max_lr
        self.exact_evaluation, self.heartbeat_timeout = exact_evaluation, heartbeat_timeout
        self._plan: dict[str, Any] = {}
        self._resumed_plan: dict[str, Any] = {}
        self._heartbeat: Heartbeat | None = None
        self._contributions: Contributions | None = None

    def setup_environment(self) -> None:
        super().setup_environment()
        if self.heartbeat_timeout is not None and self.world_size > 1:
            # A clone has its own connection, so it is not held up while torch waits on the store.
            store = dist.group.WORLD.get_group_store().clone()  # type: ignore[union-attr]
            prefix = f"heartbeat/{self.broadcast(store.add('heartbeats', 1))}"
            self._heartbeat = Heartbeat(
                dist.PrefixStore(prefix, store),
                self.global_rank,
                self.world_size,
                self.heartbeat_timeout,
                on_loss=self._end_children,
            )

    def setup(self, trainer: Trainer) -> None:
        if self.exact_evaluation and self.world_size > 1:
            evaluate_exactly(trainer)
        if trainer.training and self.world_size > 1:
            even_out_training_data(trainer)
            self._contributions = Contributions(trainer)
        if trainer.training and (self.global_batch_size or self.lr_scaling):
            self._plan_batches(trainer)
        super().setup(trainer)

    def _plan_batches(self, trainer: Trainer) -> None:
        batch_size = self.batch_size or _batch_size_of(lightning_internals.fresh_train_dataloader(trainer))
        given = trainer.accumulate_grad_batches if trainer.accumulate_grad_batches != 1 else None
        batch = GlobalBatch.resolve(self.global_batch_size, batch_size, self.world_size, given)
        if self.global_batch_size is not None:
            if any(isinstance(each, GradientAccumulationScheduler) for each in trainer.callbacks):  # type: ignore[attr-defined]
                raise UserError(ACCUMULATION_SET_TWICE)
            if batch.accumulation > 1 and not trainer.lightning_module.automatic_optimization:
                raise UserError(
                    f"global_batch_size={batch.size} needs {batch.accumulation} batches accumulated, "
                    "which Lightning cannot do under manual optimization. Raise batch_size or add devices."
                )
            trainer.accumulate_grad_batches = batch.accumulation
        self._plan = {
            "global_batch_size": batch.size,
            "batch_size": batch_size,
            "world_size": self.world_size,
            "accumulate_grad_batches": batch.accumulation,
        }
        rank_zero_info(f"{batch}.")
        if (earlier := self._resumed_plan.get("global_batch_size", batch.size)) != batch.size:
            rank_zero_warn(
                f"The checkpoint had a global batch of {earlier}. Its learning rate stays in force."
            )

    def setup_optimizers(self, trainer: Trainer) -> None:
        super().setup_optimizers(trainer)
        if self.lr_scaling is None:
            return
        schedulers = [config.scheduler for config in self.lr_scheduler_configs]
        loader, rates = lightning_internals.fresh_train_dataloader(trainer), []
        rows = rows_per_step(self._plan["global_batch_size"], loader)
        for optimizer in self.optimizers:
            base = peak_lr(optimizer)
            lr = scaled_lr(base, rows, self.lr_scaling, self.base_batch_size, self.max_lr)
            multiply_lr(optimizer, schedulers, lr / base if base else 1.0)
            rates.append(lr)
            rank_zero_info(
                f"Learning rate {lr:g}{' (the cap)' * (lr == self.max_lr)}: "
                f"{self.lr_scaling} scaling of {base:g} from batch {self.base_batch_size} to {rows}."
            )
        self._plan.update(
            lr_scaling=self.lr_scaling, base_batch_size=self.base_batch_size, max_lr=self.max_lr, lr=rates
        )

    def batch_to_device(self, batch: Any, device: Any = None, dataloader_idx: int = 0) -> Any:
        if batch is None and self._contributions is not None and self._contributions.takes_none():
            return NO_BATCH
        return super().batch_to_device(batch, device, dataloader_idx)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        if self._contributions is None:
            return super().training_step(*args, **kwargs)
        assert self.lightning_module is not None
        with lightning_internals.step_wrapped(self.lightning_module, self._contributions.training_step):
            return super().training_step(*args, **kwargs)

    def backward(self, closure_loss: Tensor, optimizer: Any, *args: Any, **kwargs: Any) -> Tensor:
        usual = super().backward
        if self._contributions is None:
            return usual(closure_loss, optimizer, *args, **kwargs)
        return self._contributions.backward(
            lambda loss: usual(loss, optimizer, *args, **kwargs), closure_loss
        )

    def all_gather(self, tensor: Tensor, group: Any | None = None, sync_grads: bool = False) -> Tensor:
        if not dist.is_initialized():
            return tensor
        module = self.lightning_module
        if self.exact_evaluation and module is not None and not module.trainer.training:
            sizes = _all_gather(torch.tensor(tensor.numel(), device=self.root_device), group)
            if sizes.min() != sizes.max():
                raise UserError(
                    f"all_gather needs equal sizes, but the ranks have {sizes.tolist()} values, as no "
                    "row is repeated in evaluation. Use torchmetrics.CatMetric, or exact_evaluation=False."
                )
        return super().all_gather(tensor, group, sync_grads) if sync_grads else _all_gather(tensor, group)

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any | None = None
    ) -> None:
        if self._plan:
            checkpoint["large_batch"] = self._plan
        super().save_checkpoint(checkpoint, filepath, storage_options)

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(checkpoint_path, weights_only)
        self._resumed_plan = checkpoint.get("large_batch", {})
        return checkpoint

    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        self._stop_heartbeat(failed=True)
        if message := lost_peer_message(exception):
            exception.add_note(message)

    def teardown(self) -> None:
        self._stop_heartbeat(failed=False)
        self._contributions = None
        super().teardown()

    def _stop_heartbeat(self, failed: bool) -> None:
        if self._heartbeat is not None:
            self._heartbeat.stop(failed)
            self._heartbeat = None

    def _end_children(self) -> None:
        if self.launcher is not None and self.local_rank == 0:
            self.launcher.kill(getattr(signal, "SIGKILL", signal.SIGTERM))


def _all_gather(tensor: Tensor, group: Any) -> Tensor:
    """Lightning's goes through a differentiable collective that torch has deprecated."""
    tensor = tensor.detach().contiguous()
    parts = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, tensor, group)
    return torch.stack(parts)


def _batch_size_of(loader: Any) -> int:
    """A loader's own, or that of its batch sampler, or of a sampler of whole batches."""
    for owner in (loader, getattr(loader, "batch_sampler", None), getattr(loader, "sampler", None)):
        if isinstance(size := getattr(owner, "batch_size", None), int):
            return size
    raise UserError("The training data does not tell its batch size. Give the strategy a batch_size.")
