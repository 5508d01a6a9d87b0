"""What every family's data module shares: splits, sharding, and a loader that resumes exactly.

A training batch is a pure function of the seed, the epoch and its place in the epoch. A checkpoint
therefore needs no loader state, and one process can serve the same global batches as many.
"""

import logging
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from lightning.pytorch import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.folders import split_folders
from lightning_lm.io.tables.options import ReadOptions

log = logging.getLogger(__name__)
STAGES = ("train", "val", "test")


@dataclass(frozen=True)
class Layout:
    """How a global batch is shared out: `accumulation` turns of `world_size` processes."""

    rank: int = 0
    world_size: int = 1
    accumulation: int = 1

    @property
    def parts(self) -> int:
        return self.world_size * self.accumulation

    @property
    def own_parts(self) -> range:
        """The parts of every global batch that this process takes, in turn."""
        return range(self.rank * self.accumulation, (self.rank + 1) * self.accumulation)


class _Fetched(Dataset):
    def __init__(self, fetch: Callable[[Any], Any]) -> None:
        self.fetch = fetch

    def __getitem__(self, key: Any) -> Any:
        return None if key is None else self.fetch(key)


def _unchanged(batch: Any) -> Any:
    return batch


class Batches:
    """`fetch(key)` for each key of `plan(epoch)`, starting wherever `position()` says the run is."""

    def __init__(
        self,
        plan: Callable[[int], Sequence[Any]],
        fetch: Callable[[Any], Any],
        workers: int = 0,
        position: Callable[[], tuple[int, int]] = lambda: (0, 0),
    ) -> None:
        self.plan, self.fetch, self.workers, self.position = plan, fetch, workers, position
        self.length = len(plan(0))

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        epoch, start = self.position()  # read at the first batch, once Lightning has restored its counters
        keys, dataset = self.plan(epoch), _Fetched(self.fetch)
        remaining = (keys[index] for index in range(start, len(keys)))
        if self.workers:
            yield from DataLoader(
                dataset, batch_size=None, sampler=remaining, num_workers=self.workers, collate_fn=_unchanged
            )
        else:
            yield from map(dataset.__getitem__, remaining)

    # These two tell Lightning that the loader resumes. Its position is Lightning's own count of batches.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class BaseData(LightningDataModule):
    """Sources for the three stages. `setup` should read them all, so that a bad file stops the run early.

    Args:
        split: Weights of train, val and test, for carving the stages that have no source out of `train`.
        batch_size: Rows per device and turn.
        workers: Processes that prepare batches; with 0 the training process does.
        text_column: This and the arguments after it are needed only where a file is ambiguous.
    """

    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        split: Sequence[float] | None = None,
        batch_size: int = 32,
        eval_batch_size: int | None = None,
        workers: int = 0,
        seed: int = 0,
        text_column: str | None = None,
        pair_column: str | None = None,
        label_column: str | list[str] | None = None,
        format: str | None = None,
        encoding: str | None = None,
        separator: str | None = None,
        header: bool | None = None,
        sheet: str | None = None,
        subset: str | None = None,
    ) -> None:
        super().__init__()
        self.sources: dict[str, Any] = {"train": train, "val": val, "test": test}
        self.found_parts: set[str] = set()
        self._find_parts()
        self.batch_size = batch_size
        self.eval_batch_size = batch_size if eval_batch_size is None else eval_batch_size
        check_at_least(1, **{"data.batch_size": batch_size, "data.eval_batch_size": self.eval_batch_size})
        check_at_least(0, **{"data.workers": workers, "seed": seed})
        self.workers, self.seed = workers, seed
        self.shares = self._shares(split)
        self.read_options = ReadOptions(
            text_column=text_column,
            pair_column=pair_column,
            label_column=label_column,
            format=format,
            encoding=encoding,
            separator=separator,
            header=header,
            sheet=sheet,
            subset=subset,
        )

    def _find_parts(self) -> None:
        """A data-set folder, such as aclImdb, stands for the parts that it holds."""
        for stage, source in list(self.sources.items()):
            if source is not None and stage in (parts := split_folders(source)):
                self.sources[stage] = parts[stage]
                for other in parts if stage == "train" else ():
                    if self.sources[other] is None:
                        self.sources[other] = parts[other]
                        self.found_parts.add(other)

    def _shares(self, split: Sequence[float] | None) -> dict[str, float]:
        split = split or [1]
        numbers = isinstance(split, list | tuple) and all(type(w) in (int, float) and w >= 0 for w in split)
        if not numbers or len(split) > 3 or not split[0] > 0:
            raise UserError(
                f"data.split must list weights of train, val and test, like [8,1,1], not {split}."
            )
        weights = [*split, 1 - sum(split)] if sum(split) < 1 - 1e-9 else split
        return dict(zip(STAGES, weights, strict=False))

    def carved(self) -> dict[str, float]:
        """The stages that are cut out of the training source, and their shares of it."""
        weights = {s: w for s, w in self.shares.items() if w and (s == "train" or self.sources[s] is None)}
        return {stage: weight / sum(weights.values()) for stage, weight in weights.items()}

    def has(self, stage: str) -> bool:
        return self.sources[stage] is not None or (
            self.sources["train"] is not None and stage in self.carved()
        )

    def split_rows(self, count: int) -> dict[str, np.ndarray]:
        """The row numbers of each carved stage, in file order. Each gets at least one row."""
        shares = self.carved()
        sizes = {stage: max(1, round(share * count)) for stage, share in shares.items() if stage != "train"}
        if sum(sizes.values()) >= count:
            log.warning("data.train has too few rows to split (%d), so all of them are trained on.", count)
            self.shares, sizes = {"train": 1.0}, {}
        order = self.random("split").permutation(count)
        parts = np.split(order, np.cumsum(list(sizes.values()), dtype=np.int64))
        return {stage: np.sort(part) for stage, part in zip([*sizes, "train"], parts, strict=True)}

    @staticmethod
    def rows_outside(texts: Iterable[Any], barred: Container[Any]) -> np.ndarray:
        """The numbers of the training texts that `data.exclude` does not hold."""
        outside = np.fromiter((text not in barred for text in texts), bool)
        if not outside.any():
            raise UserError("data.exclude holds every training text, so nothing is left to train on.")
        log.info("%s training texts are also in data.exclude, and are left out.", f"{(~outside).sum():,}")
        return np.flatnonzero(outside)

    def random(self, purpose: str, *counters: int) -> np.random.Generator:
        """A generator that depends only on the seed and its arguments."""
        return np.random.default_rng([self.seed, *purpose.encode(), *counters])

    @property
    def module(self) -> Any:
        """The LightningModule, which decides how inputs are encoded."""
        if self.trainer is None:
            raise UserError(f"{type(self).__name__} makes its batches for a module: pass both to a Trainer.")
        return self.trainer.lightning_module

    @property
    def layout(self) -> Layout:
        if self.trainer is None:
            return Layout()
        return Layout(self.trainer.global_rank, self.trainer.world_size, self.trainer.accumulate_grad_batches)

    def shuffled_rows(
        self, count: int, epoch: int, lengths: np.ndarray | None = None
    ) -> list[tuple[np.ndarray, float]]:
        """This process's batches for one epoch, each with the weight that its mean loss should get.

        Every row is used once. With `lengths`, a global batch holds rows of like length.
        """
        layout, random = self.layout, self.random("rows", epoch)
        if count < layout.parts:
            raise UserError(f"{count} training rows are too few for a global batch in {layout.parts} parts.")
        steps = min(math.ceil(count / (self.batch_size * layout.parts)), count // layout.parts)
        order = random.permutation(count)
        if lengths is not None:  # sorting within pools keeps the batches of one epoch unlike the next one's
            pools = np.array_split(order, math.ceil(steps / 32))
            order = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
        batches = np.array_split(order, steps)
        own = [(batches[step], part) for step in random.permutation(steps) for part in layout.own_parts]
        shares = [(rows[part :: layout.parts], len(rows)) for rows, part in own]
        return [(rows, len(rows) * layout.parts / total) for rows, total in shares]

    def training_loader(self, plan: Callable[[int], Sequence[Any]], fetch: Callable[[Any], Any]) -> Batches:
        """`plan(epoch)` lists this process's batch keys: as many in every epoch and on every process."""

        def position() -> tuple[int, int]:
            if self.trainer is None:
                return 0, 0
            return self.trainer.current_epoch, self.trainer.fit_loop.epoch_loop.batch_idx + 1

        return Batches(plan, fetch, self.workers, position)

    def evaluation_loader(self, keys: Sequence[Any], fetch: Callable[[Any], Any]) -> Batches:
        """Deals out the keys of all batches, each to exactly one process."""
        own = keys[self.layout.rank :: self.layout.world_size]
        return Batches(lambda epoch: own if len(own) else [None], fetch, self.workers)

    def stage_loader(self, stage: str) -> Any:
        """The loader of "val" or "test"."""
        raise NotImplementedError

    def val_dataloader(self) -> Any:
        return self.stage_loader("val") if self.has("val") else []

    def test_dataloader(self) -> Any:
        return self.stage_loader("test") if self.has("test") else []
