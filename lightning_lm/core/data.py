"""What every family's data module shares: sources, splits, and each process's share of the batches."""

import logging
import math
from collections.abc import Callable, Container, Iterable, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from lightning.pytorch.accelerators import CUDAAccelerator
from pydantic import NonNegativeInt, PositiveInt
from torch.utils.data import DataLoader

from lightning_lm.core.loader import (
    Batches,
    FixedPlan,
    Layout,
    Plan,
    PlannedBatches,
    PlanSampler,
    ResumableBatches,
    unchanged,
    workers_fork,
)
from lightning_lm.core.options import checked
from lightning_lm.core.prediction import text_inputs
from lightning_lm.errors import UserError, check_choice, unknown
from lightning_lm.io.sources import Source, in_memory
from lightning_lm.io.tables.folders import split_folders
from lightning_lm.io.tables.options import NO_OPTIONS, ReadOptions
from lightning_lm.plugins.lightning_internals.evaluation import evaluates_exactly
from lightning_lm.signatures import keywords, show_keywords

log = logging.getLogger(__name__)
STAGES = ("train", "val", "test")
Collator = TypeVar("Collator")


class BaseData(LightningDataModule, Generic[Collator]):
    """The sources of each stage. `setup` should read them all, so that a bad file stops the run early.

    A source is a path, a list of paths, or a table in memory: a DataFrame, a `datasets.Dataset`, an Arrow
    table, a dict of columns or a list of dicts.

    Args:
        predict: The source for `trainer.predict`. Without one it takes `test`, else `val`, else `train`.
        split: Weights of train, val and test, for carving the stages that have no source out of `train`.
        batch_size: Rows in one device's micro-batch.
        num_workers: Processes that prepare batches; with 0 the training process does.
        **reading: The fields of `ReadOptions`, such as `text_column` and `encoding`. They are needed only
            where a file is ambiguous.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        predict: Source | None = None,
        split: Sequence[float] | None = None,
        batch_size: PositiveInt = 32,
        eval_batch_size: PositiveInt | None = None,
        num_workers: NonNegativeInt = 0,
        seed: NonNegativeInt = 0,
        **reading: Any,
    ) -> None:
        super().__init__()
        for key in sorted(reading.keys() - vars(NO_OPTIONS).keys()):
            raise unknown("key", f"data.{key}", [f"data.{name}" for name in keywords(type(self)) or ()])
        self.sources: dict[str, Any] = {"train": train, "val": val, "test": test}
        self.predict_source = predict
        self.found_parts: set[str] = set()
        self._find_parts()
        self.batch_size = batch_size
        self.eval_batch_size = eval_batch_size or batch_size
        self.num_workers, self.seed = num_workers, seed
        self.shares = self._shares(split)
        self.read_options = ReadOptions(**reading)
        self._collator: Collator | None = None

    @classmethod
    def from_texts(
        cls,
        texts: Iterable[Any],
        labels: Iterable[Any] | None = None,
        *,
        stage: str = "train",
        **options: Any,
    ) -> Self:
        """Texts in memory as the source of `stage`. `options` are the constructor's."""
        check_choice("stage", stage, (*STAGES, "predict"))
        options[stage] = cls.table_of(texts, labels)
        return cls(**options)

    @staticmethod
    def table_of(texts: Iterable[Any], labels: Iterable[Any] | None) -> dict[str, list[Any]]:
        if isinstance(texts, str) or in_memory(texts):
            raise UserError("from_texts takes an iterable of texts. Give a path or a table as train=.")
        table = {"text": list(texts)}
        if labels is not None:
            table["label"] = labels.tolist() if isinstance(labels, torch.Tensor) else list(labels)
            if len(table["label"]) != len(table["text"]):
                raise UserError(f"There are {len(table['text']):,} texts and {len(table['label']):,} labels.")
        return table

    def __getstate__(self) -> dict[str, Any]:
        """A loader's spawned worker gets a copy where `fetch` is a method. It has no use for the Trainer."""
        return {**vars(self), "trainer": None} if get_spawning_popen() else vars(self)

    def attach(self, collator: Collator) -> None:
        """Make batches with this collator, which is a module's. `for_data` and the Trainer call this."""
        self._collator = collator

    @property
    def collator(self) -> Collator:
        if self._collator is None:
            self._collator = self.default_collator()
        return self._collator

    def default_collator(self) -> Collator:
        """For looking at batches before there is a module."""
        raise UserError(f"{type(self).__name__} has no collator. Call data.attach(module.collator()) first.")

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

    def _loader(
        self, kind: type[Batches], plan: Plan, fetch: Callable[[Any], Any], batch_size: int, layout: Layout
    ) -> Batches:
        batches = PlannedBatches(plan(0), fetch)
        trainer = self.trainer if kind is ResumableBatches else None
        on_gpu = self.trainer is not None and isinstance(self.trainer.accelerator, CUDAAccelerator)
        workers = 0 if fetch is unchanged else self.num_workers
        return kind(
            batches,
            batch_size=None,
            sampler=PlanSampler(batches, plan, batch_size, layout, trainer),
            num_workers=workers,
            multiprocessing_context="fork" if workers and workers_fork() else None,
            pin_memory=on_gpu and fetch is not unchanged,  # Lightning's upload then waits for nothing
            collate_fn=unchanged,
            generator=torch.Generator().manual_seed(self.seed),  # or each pass would draw from dropout's
        )

    def training_loader(
        self, plan: Plan, fetch: Callable[[Any], Any] = unchanged, rows: int | None = None
    ) -> Batches:
        """`plan(epoch)` lists this process's batch keys: as many in every epoch and on every process.

        `fetch(key)` makes a batch. It is pickled where workers are spawned. `rows` is how many
        distinct rows an epoch has: the learning rate is never scaled for more.
        """
        kind = Batches if self.trainer is None else ResumableBatches
        loader = self._loader(kind, plan, fetch, self.batch_size, self.layout)
        cast(PlanSampler, loader.sampler).epoch_rows = rows
        return loader

    def evaluation_loader(
        self, keys: Sequence[Any], fetch: Callable[[Any], Any] = unchanged, *, divided: bool = True
    ) -> Batches:
        """Deals out the keys of all batches, each to exactly one process; unless `divided` is off."""
        layout = self.layout
        own = keys[layout.rank :: layout.world_size] if divided else keys
        if not len(own) and self.trainer is not None and not evaluates_exactly(self.trainer):
            own = [None]  # Lightning's own loop would leave this process out of the collectives
        return self._loader(Batches, FixedPlan(own), fetch, self.eval_batch_size, layout)

    def stage_loader(self, stage: str) -> Iterable[Any]:
        """The loader of "val" or "test"."""
        raise NotImplementedError

    def val_dataloader(self) -> Iterable[Any]:
        return self.stage_loader("val") if self.has("val") else []

    def test_dataloader(self) -> Iterable[Any]:
        return self.stage_loader("test") if self.has("test") else []

    def predict_inputs(self, source: Source) -> list[Any]:
        """What the predictor takes for each row of a source; by default, its text."""
        return [text for _, text in text_inputs(source, self.read_options).rows]

    def predict_batch_size(self) -> int:
        return self.eval_batch_size

    def predict_dataloader(self) -> DataLoader:
        """Lists of raw inputs, in the source's order."""
        sources = [self.predict_source, *(self.sources[stage] for stage in reversed(STAGES))]
        source = next((source for source in sources if source is not None), None)
        if source is None:
            raise UserError(f"There is nothing to predict. Give {type(self).__name__} a source as predict=.")
        inputs: Any = self.predict_inputs(source)
        return DataLoader(inputs, batch_size=self.predict_batch_size(), collate_fn=list)


show_keywords(BaseData.__init__, ReadOptions)
