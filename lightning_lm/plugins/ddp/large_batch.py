"""The arithmetic of large batches: how many steps to accumulate, and at which learning rate."""

import math
from collections.abc import Iterable, Sized
from dataclasses import dataclass
from typing import Any

from torch.optim import Optimizer
from torch.utils.data import DataLoader, DistributedSampler

from lightning_lm.errors import UserError, check_at_least, check_choice

ACCUMULATION_SET_TWICE = "global_batch_size sets the gradient accumulation. Do not set it on the Trainer too."


def accumulation_steps(global_batch_size: int, batch_size: int, world_size: int) -> int:
    """How many batches each process accumulates, so that one optimizer step sees `global_batch_size` rows."""
    check_at_least(1, global_batch_size=global_batch_size, batch_size=batch_size, world_size=world_size)
    at_once = batch_size * world_size
    steps, rest = divmod(global_batch_size, at_once)
    if rest:
        nearest = " or ".join(str(count * at_once) for count in (steps, steps + 1) if count)
        raise UserError(
            f"global_batch_size={global_batch_size} is not a multiple of {at_once} "
            f"(batch_size {batch_size} on {world_size} device{'s' * (world_size > 1)}). "
            f"Use {nearest}, or another batch_size."
        )
    return steps


@dataclass(frozen=True)
class GlobalBatch:
    """The rows of one optimizer step. The strategy and the command line both work it out here."""

    batch_size: int
    world_size: int
    accumulation: int

    @classmethod
    def resolve(
        cls, size: int | None, batch_size: int, world_size: int, accumulation: int | None
    ) -> "GlobalBatch":
        """From the wanted `size` or from the Trainer's `accumulation`. Either may be None."""
        if accumulation is not None:
            check_at_least(1, accumulate_grad_batches=accumulation)
        if size is None:
            return cls(batch_size, world_size, accumulation or 1)
        needed = accumulation_steps(size, batch_size, world_size)
        if accumulation not in (None, needed):
            raise UserError(ACCUMULATION_SET_TWICE)
        return cls(batch_size, world_size, needed)

    @property
    def size(self) -> int:
        return self.batch_size * self.world_size * self.accumulation

    def __str__(self) -> str:
        return (
            f"Global batch {self.size} = {self.batch_size} rows x {self.world_size} devices x "
            f"{self.accumulation} accumulated"
        )


def rows_per_step(global_batch_size: int, loader: object) -> int:
    """The global batch, or all of an epoch's rows if they are fewer. No step reaches into the next epoch."""
    rows = getattr(getattr(loader, "sampler", None), "epoch_rows", None)  # a sampler of whole batches
    if isinstance(loader, DataLoader) and loader.batch_sampler is not None:
        epoch = loader.dataset if isinstance(loader.sampler, DistributedSampler) else loader.sampler
        rows = len(epoch) if isinstance(epoch, Sized) else None
    return min(global_batch_size, rows or global_batch_size)


def scaled_lr(
    lr: float,
    global_batch_size: int,
    rule: str | None,
    base_batch_size: int | None,
    max_lr: float | None = None,
) -> float:
    """The learning rate for `global_batch_size`, given that `lr` suits `base_batch_size`.

    "linear" multiplies by the ratio of the two sizes and "sqrt" by its root, up to `max_lr`.
    Without a rule, `lr` stands.
    """
    if rule is None:
        return lr
    check_choice("learning-rate scaling", rule, ("linear", "sqrt"))
    if base_batch_size is None:
        raise UserError(
            f"'{rule}' learning-rate scaling needs base_batch_size, the batch that the rate suits."
        )
    check_at_least(1, global_batch_size=global_batch_size, base_batch_size=base_batch_size)
    ratio = global_batch_size / base_batch_size
    lr = lr * (ratio if rule == "linear" else math.sqrt(ratio))
    if max_lr is None:
        return lr
    check_at_least(0.0, max_lr=max_lr)
    return min(lr, max_lr)


def peak_lr(optimizer: Optimizer) -> float:
    """The largest rate that the optimizer was set up with, whatever a warm-up has made of it since."""
    return max(
        float(group.get("max_lr", group.get("initial_lr", group["lr"]))) for group in optimizer.param_groups
    )


def multiply_lr(optimizer: Optimizer, schedulers: Iterable[Any], factor: float) -> None:
    """Scale the rates of a new optimizer, and the copies of them that its schedulers have taken."""
    for group in optimizer.param_groups:
        for key in group.keys() & {"lr", "initial_lr", "max_lr", "min_lr", "swa_lr"}:
            group[key] = group[key] * factor
    pending = [scheduler for scheduler in schedulers if scheduler.optimizer is optimizer]
    while pending:
        fields = vars(pending.pop())
        pending.extend(fields.get("_schedulers", ()))  # SequentialLR and ChainedScheduler
        for key in fields.keys() & {"base_lrs", "max_lrs", "min_lrs", "_last_lr", "base_values"}:
            fields[key] = [rate * factor for rate in fields[key]]
        if "eta_min" in fields:
            fields["eta_min"] *= factor
