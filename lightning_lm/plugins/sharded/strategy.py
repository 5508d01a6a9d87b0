"""Data-parallel training in which each rank holds a share of the weights, gradients and optimizer state."""

import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from copy import copy
from datetime import timedelta
from functools import partial
from typing import Any, Literal

from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.strategies import StrategyRegistry
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.distributed.constants import default_pg_timeout
from torch.distributed.device_mesh import init_device_mesh

from lightning_lm import checkpoint_shards
from lightning_lm.errors import UserError
from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.ddp.base import GlobalBatchStrategy
from lightning_lm.plugins.lightning_internals.averaging import averaging_within
from lightning_lm.plugins.sharded.allocator import freed_memory_returned
from lightning_lm.plugins.sharded.sharding import Sharding, cut_like
from lightning_lm.torch_internals import is_sharded

_IN_STEP = (
    "but sharded ranks must all run the same layers. Return a loss times zero, or use our DDP strategy."
)
_USED_OUTSIDE = (
    "Sharded weights were used outside the forward of their block, or outside training_step. Name other "
    "classes in ShardedStrategy(blocks=[...]), or in a hook use `with trainer.strategy.whole_weights():`."
)


class ShardedStrategy(GlobalBatchStrategy):
    """torch's FSDP2 for any module, with the global batch, evaluation and heartbeat of our DDP strategy.

    The module is sharded only while it trains. In validation and after `fit` it is an ordinary one.

    Args:
        global_batch_size: Rows per optimizer step. Gradient accumulation follows from it.
        batch_size: Rows per batch on one device. By default it is read from the training DataLoader.
        lr_scaling: "linear" or "sqrt": how the module's learning rate, which suits `base_batch_size`,
            grows with the global batch. `max_lr` caps the result.
        blocks: The names of the classes whose weights are gathered one layer at a time. By default those
            layers are the items of each `ModuleList` and `Sequential`.
        exact_evaluation: False restores Lightning's evaluation, which repeats rows to even out the ranks.
        heartbeat_timeout: Seconds after which a silent rank ends the job; None for never.
        process_group_backend: As in `DDPStrategy`, and so are `timeout` and `start_method`.
    """

    strategy_name = "sharded"

    def __init__(
        self,
        global_batch_size: int | None = None,
        batch_size: int | None = None,
        lr_scaling: str | None = None,
        base_batch_size: int | None = None,
        max_lr: float | None = None,
        *,
        blocks: list[str] | None = None,
        exact_evaluation: bool = True,
        heartbeat_timeout: float | None = 40.0,
        process_group_backend: str | None = None,
        timeout: timedelta | None = default_pg_timeout,
        start_method: Literal["popen", "spawn", "fork", "forkserver"] = "popen",
    ) -> None:
        super().__init__(
            *(global_batch_size, batch_size, lr_scaling, base_batch_size, max_lr),
            *(exact_evaluation, heartbeat_timeout),
            process_group_backend=process_group_backend,
            timeout=timeout,
            start_method=start_method,
        )
        self.blocks = blocks
        self._sharding: Sharding | None = None
        self._undo = ExitStack()

    def setup_environment(self) -> None:
        super().setup_environment()
        assert self.lightning_module is not None
        if is_overridden("configure_model", self.lightning_module):
            names = "data_parallel", "tensor_parallel"  # for one that was written for ModelParallelStrategy
            mesh = init_device_mesh(self.root_device.type, (self.world_size, 1), mesh_dim_names=names)
            lightning_internals.set_device_mesh(self.lightning_module, mesh)

    def setup(self, trainer: Trainer) -> None:
        module = trainer.lightning_module
        if not trainer.training:
            if any(map(is_sharded, module.parameters())):  # by its `configure_model`
                Sharding(module, self.root_device, self.blocks).remove()
            return super().setup(trainer)
        if any(isinstance(each, StochasticWeightAveraging) for each in trainer.callbacks):  # type: ignore[attr-defined]
            raise UserError("StochasticWeightAveraging cannot copy a sharded module. Use WeightAveraging.")
        if self.root_device.type == "cpu":
            self._undo.enter_context(freed_memory_returned())
        with lightning_internals.layers_synced_early(self):
            self._sharding = Sharding(module, self.root_device, self.blocks)
            super().setup(trainer)
        self._undo.enter_context(averaging_within(trainer, self.whole_weights))

    def whole_weights(self) -> AbstractContextManager[None]:
        """For a training hook that runs the module, or reads its weights. Every rank must enter it."""
        return nullcontext() if self._sharding is None else self._sharding.gathered()

    def configure_ddp(self) -> None:
        """FSDP exchanges the gradients."""

    def batch_to_device(self, batch: Any, device: Any = None, dataloader_idx: int = 0) -> Any:
        if batch is None and self._sharding is not None and self.lightning_module.trainer.training:  # type: ignore[union-attr]
            raise UserError(f"The training loader gave None, {_IN_STEP}")
        return super().batch_to_device(batch, device, dataloader_idx)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        assert self.lightning_module is not None
        with lightning_internals.step_wrapped(self.lightning_module, self._sharded_step):
            return super().training_step(*args, **kwargs)

    def _sharded_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        assert self._sharding is not None and self.lightning_module is not None
        output = self._sharding.run(partial(step, *args, **kwargs))
        if output is None and self.lightning_module.automatic_optimization:
            raise UserError(f"training_step returned None, {_IN_STEP}")
        return output

    def on_validation_start(self) -> None:
        # With whole weights, ranks may have unequal numbers of batches, and a hook may run on one alone.
        if self._sharding is not None:
            self._sharding.gather()

    def on_validation_end(self) -> None:
        if self._sharding is not None:
            self._sharding.scatter()

    def lightning_module_state_dict(self) -> dict[str, Any]:
        with self._sharding.scattered() if self._sharding else nullcontext():
            return super().lightning_module_state_dict()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: Any, storage_options: Any | None = None
    ) -> None:
        """New shards have new names and the main file comes last, so a checkpoint is never half replaced."""
        checkpoint, parts = checkpoint_shards.split(checkpoint, whole="optimizer_states" not in checkpoint)
        folder, mark = self.broadcast((f"{filepath}{checkpoint_shards.SUFFIX}", uuid.uuid4().hex[:8]))
        names = [f"{mark}-{rank}.pt" for rank in range(self.world_size)] if parts else []
        if parts:
            shard, checkpoint[checkpoint_shards.FILES] = f"{folder}/{names[self.global_rank]}", names
            self.checkpoint_io.save_checkpoint({checkpoint_shards.TENSORS: parts}, shard, storage_options)
            self.barrier()
        super().save_checkpoint(checkpoint, filepath, storage_options)
        if self.is_global_zero:
            _remove_shards(folder, kept=names)

    def remove_checkpoint(self, filepath: Any) -> None:
        super().remove_checkpoint(filepath)
        if self.is_global_zero:
            _remove_shards(f"{filepath}{checkpoint_shards.SUFFIX}", kept=[])

    def load_checkpoint(self, checkpoint_path: Any, weights_only: bool | None = None) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(checkpoint_path, weights_only)
        read = partial(self.checkpoint_io.load_checkpoint, weights_only=True)
        return checkpoint_shards.join(checkpoint, checkpoint_path, read)

    @staticmethod
    def merge_checkpoint(path: Any, output: Any) -> None:
        """Write a checkpoint and its shards as one file, for `load_from_checkpoint` or any strategy."""
        files = TorchCheckpointIO()
        read = partial(files.load_checkpoint, weights_only=True)
        files.save_checkpoint(checkpoint_shards.join(read(path), path, read), output)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        assert self.lightning_module is not None
        own = self.lightning_module.state_dict()  # which `configure_model` may have sharded
        state = copy(checkpoint["state_dict"])
        state.update({name: cut_like(state[name], own[name]) for name in state.keys() & own.keys()})
        super().load_model_state_dict({"state_dict": state}, strict)

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        for optimizer, saved in zip(self.optimizers, checkpoint["optimizer_states"], strict=False):
            params = [param for group in optimizer.param_groups for param in group["params"]]
            numbers = [number for group in saved["param_groups"] for number in group["params"]]
            for number, param in zip(numbers, params, strict=False):
                state = saved["state"].get(number, {})
                state.update({key: cut_like(value, param) for key, value in state.items() if key != "step"})
        super().load_optimizer_state_dict(checkpoint)

    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        if isinstance(exception, RuntimeError) and "DTensor" in str(exception):
            exception.add_note(_USED_OUTSIDE)
        self._sharding = None  # to gather the weights would wait for ranks that may be gone

    def teardown(self) -> None:
        if self._sharding is not None:
            self._sharding.remove()
            self._sharding = None
        self._undo.close()
        super().teardown()


def _remove_shards(folder: str, kept: list[str]) -> None:
    files = get_filesystem(folder)
    files.invalidate_cache()
    if not files.exists(folder):
        return
    if not kept:
        files.rm(folder, recursive=True)
        return
    for path in files.ls(folder, detail=False):
        if path.rpartition("/")[2] not in kept:
            files.rm_file(path)


StrategyRegistry.register(
    ShardedStrategy.strategy_name, ShardedStrategy, description="FSDP2 for any module", override=True
)
