"""DataLoaders whose batches follow a plan, so that a run can go on in the middle of an epoch.

A training batch is a pure function of the seed, the epoch and its place in the epoch. A checkpoint
therefore needs no loader state, and one process can serve the same global batches as many.
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.distributed as dist
from lightning.pytorch import Trainer
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import next_batch_index

#: From an epoch to the keys of this process's batches. A key is whatever `fetch` makes a batch of.
Plan = Callable[[int], Sequence[Any]]


@dataclass(frozen=True)
class Layout:
    """How a global batch is shared out: `accumulation` micro-batches on each of `world_size` processes."""

    rank: int = 0
    world_size: int = 1
    accumulation: int = 1

    @property
    def parts(self) -> int:
        return self.world_size * self.accumulation

    @property
    def own_parts(self) -> range:
        """The parts of every global batch that this process takes, in order."""
        return range(self.rank * self.accumulation, (self.rank + 1) * self.accumulation)

    def steps_and_parts(self, steps: int, epoch: int) -> list[tuple[int, int]]:
        """This process's keys for an epoch of endless data, where a batch is made from its number."""
        return [(epoch * steps + step, part) for step in range(steps) for part in self.own_parts]


@dataclass(frozen=True)
class FixedPlan:
    """The same batches in every epoch."""

    keys: Sequence[Any]

    def __call__(self, epoch: int) -> Sequence[Any]:
        return self.keys


class _Key(NamedTuple):
    value: Any


class PlannedBatches(Dataset):
    """Item i is batch i of the first epoch. The sampler asks for any batch, by its key."""

    def __init__(self, first_epoch: Sequence[Any], fetch: Callable[[Any], Any]) -> None:
        self.keys, self.fetch = first_epoch, fetch

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int | _Key) -> Any:
        key = index.value if isinstance(index, _Key) else self.keys[index]
        return None if key is None else self.fetch(key)


class PlanSampler(DistributedSampler):
    """The keys of an epoch's batches, from wherever the training of `trainer` has got to.

    A plan is one process's share already. Lightning does not divide a `DistributedSampler` again.
    """

    #: How many rows all processes have in an epoch, where that can be fewer than a global batch.
    epoch_rows: int | None = None

    def __init__(
        self, batches: PlannedBatches, plan: Plan, batch_size: int, layout: Layout, trainer: Trainer | None
    ) -> None:
        super().__init__(batches, layout.world_size, layout.rank, shuffle=False)
        self.plan, self.batch_size, self.trainer, self.num_samples = plan, batch_size, trainer, len(batches)

    def __iter__(self) -> Iterator[Any]:
        if dist.is_available() and dist.is_initialized() and dist.get_world_size() > self.num_replicas:
            raise UserError(
                "This loader was made for one process, so every rank would get the same batches. Give the "
                "Trainer the data module itself."
            )
        start = 0 if self.trainer is None else next_batch_index(self.trainer)
        keys = self.plan(self.epoch)
        return (_Key(keys[index]) for index in range(start, len(keys)))


class Batches(DataLoader):
    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        # Lightning makes the iterator before it restores its counters, so workers start at the first batch.
        yield from super().__iter__()


class ResumableBatches(Batches):
    """These two methods tell Lightning that the loader resumes. Its position is Lightning's own count."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def workers_fork() -> bool:
    """A worker that is not forked takes seconds to start in every epoch, and runs an unguarded script again.

    So on Linux ours fork, though Python's default is a fork server from 3.14 on. A program's own choice wins.
    """
    default = multiprocessing.get_all_start_methods()[0]
    method = multiprocessing.get_start_method(allow_none=True) or default
    return method == "fork" or (method == default and sys.platform == "linux")


def unchanged(batch: Any) -> Any:
    return batch


def batch_values(batch: object, *keys: str) -> list[Any]:
    """The entries that a step needs, or what to do about a batch of another form."""
    if not isinstance(batch, dict) or not batch.keys() >= set(keys):
        found = f"the keys {list(batch)}" if isinstance(batch, dict) else f"a {type(batch).__name__}"
        raise UserError(
            f"A batch must be a dict with the keys {list(keys)}, not {found}. Give your DataLoader "
            "collate_fn=module.collator()."
        )
    return [batch[key] for key in keys]


def count_rows(batch: object) -> int:
    """The length of the first tensor or list of texts in a batch, or 0."""
    if isinstance(batch, Tensor):
        return len(batch) if batch.ndim else 0
    if isinstance(batch, list | tuple) and all(isinstance(row, str) for row in batch):
        return len(batch)
    if isinstance(batch, Mapping):
        batch = list(batch.values())
    if isinstance(batch, list | tuple):
        return next(filter(None, map(count_rows, batch)), 0)
    return 0
