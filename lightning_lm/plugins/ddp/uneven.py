"""Steps in which only some ranks have a loss. The others keep step, and have no weight in the gradient."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from torch import Tensor, nn

from lightning_lm.plugins import lightning_internals
from lightning_lm.plugins.lightning_internals.uneven_data import batch_is_repeated
from lightning_lm.plugins.precision.gradients import gradients_of
from lightning_lm.plugins.precision.skipping import RunningStatistics
from lightning_lm.torch_internals import local_shard, multiply_each


class _NoBatch:
    """Stands for a loader's None, at which Lightning would leave out the step on this rank alone."""


NO_BATCH = _NoBatch()


class Contributions:
    """Makes an optimizer step's gradient the mean over the batches that gave a loss, on whichever ranks.

    The counts stay on the device. Only a rank that had no loss, or that logs with `sync_dist`, reads them.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._module = trainer, trainer.lightning_module
        self._batches = 0  # of this rank, in the accumulation that is under way
        self._losses = torch.zeros((), device=trainer.strategy.root_device)  # of all ranks, in the same
        self._has_loss = True

    def takes_none(self) -> bool:
        """Under manual optimization the module runs the backward pass, so nothing can stand in for it."""
        return self._trainer.training and self._module.automatic_optimization

    def training_step(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs in place of the module's own. A rank whose data has ended is given its last batch again."""
        repeated, _ = batch_is_repeated(self._trainer)
        statistics = RunningStatistics(self._module) if repeated else None
        if statistics:
            statistics.begin_step()
        if self._module.automatic_optimization:
            with lightning_internals.synced_logs_held(self._trainer) as logs:
                output = None if args[0] is NO_BATCH else step(*args, **kwargs)
            self._has_loss = output is not None and not repeated
            nones = self._count(output is None)
            if logs and not nones.item():  # a rank that returned None may not have come to these
                for log in logs:
                    log()
            output = _empty_loss(self._module) if output is None else output
        else:
            output = step(*args, **kwargs)
        if statistics:
            statistics.end_step(skipped=True)
        return output

    def _count(self, returned_none: bool) -> Tensor:
        """Add this batch to the counts. Gives the number of ranks whose step returned None."""
        votes = self._losses.new_zeros(2)
        votes[0].fill_(self._has_loss)
        votes[1].fill_(returned_none)
        dist.all_reduce(votes)
        self._batches += 1
        self._losses += votes[0]
        return votes[1]

    def backward(self, backward: Callable[[Tensor], Tensor], loss: Tensor) -> Tensor:
        world_size = self._trainer.world_size
        if not self._module.automatic_optimization:
            repeated, ranks = batch_is_repeated(self._trainer)
            return backward(loss if ranks == world_size else loss * (0 if repeated else world_size / ranks))
        loss = loss if self._has_loss else loss * 0
        if lightning_internals.is_accumulating(self._trainer):
            return backward(loss)
        losses, batches = self._losses, self._batches
        self._losses, self._batches = torch.zeros_like(losses), 0
        # A division of two tensors gives exactly 1 where every batch had a loss.
        weight = torch.full_like(losses, batches * world_size) / losses.clamp(min=1)
        if batches > 1:
            self._multiply_gradients(weight)
        result = backward(loss * weight.to(loss.device))
        if not self._has_loss and not losses.item():
            self._module.zero_grad()  # as in one process: zeros would move Adam, and decay the weights
        return result

    @torch.no_grad()
    def _multiply_gradients(self, weight: Tensor) -> None:
        # Between the two passes, a sharded module shows other parameters than those that hold the gradients.
        groups = self._trainer.optimizers[0].param_groups
        grads = [local_shard(grad) for group in groups for grad in gradients_of(group["params"])]
        if grads:
            multiply_each(grads, weight)


def _empty_loss(module: nn.Module) -> Tensor:
    """Zero, with a zero gradient for every parameter, so that DDP exchanges all that the others send."""
    sparse = {layer.weight for layer in module.modules() if getattr(layer, "sparse", False) is True}
    parts = []
    for param in module.parameters():
        if param.requires_grad:
            nothing = torch.zeros(0, dtype=torch.long, device=param.device)
            rows = (
                nn.functional.embedding(nothing, param, sparse=True) if param in sparse else param[None][:0]
            )
            parts.append(rows.sum().real.float())
    return torch.stack(parts).sum()
