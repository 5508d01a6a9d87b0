"""Labelled texts, for any text classifier."""

import logging
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_lm.core.batching import by_length
from lightning_lm.core.data import BaseData, Batches
from lightning_lm.errors import UserError
from lightning_lm.io.sources import describe
from lightning_lm.io.texts import Texts, read_texts
from lightning_lm.tasks.classification.labels import Labels, key_of, unlabelled_marks
from lightning_lm.tasks.classification.predictor import Text, text_length

log = logging.getLogger(__name__)


@dataclass
class Examples:
    """The labelled rows of one stage."""

    file: Texts
    rows: np.ndarray
    targets: np.ndarray
    unlabelled: int = 0

    def __len__(self) -> int:
        return len(self.rows)

    def text(self, number: int) -> Text:
        row, pairs = int(self.rows[number]), self.file.pairs
        return self.file.texts[row] if pairs is None else (self.file.texts[row], pairs[row])

    def lengths(self) -> np.ndarray:
        return np.array([text_length(self.text(number)) for number in range(len(self))])


class TextClassificationData(BaseData):
    """Batches of like length: the module's encoding as `inputs`, with `targets` and the loss's `weight`.

    Args:
        unlabelled: The values that mean "no label", beside an empty cell. By default NaN, and -1 unless it is
            plainly a class or a value. Such rows are counted and left out.
        shuffle: Whether training batches are drawn anew in every epoch.
        exclude: A source whose texts are kept out of `train`, such as a test set that overlaps it.
    """

    def __init__(
        self,
        *sources: Any,
        unlabelled: list[Any] | None = None,
        shuffle: bool = True,
        exclude: Any = None,
        **common: Any,
    ) -> None:
        super().__init__(*sources, **common)
        listed = unlabelled if isinstance(unlabelled, list | tuple) else [unlabelled]
        self.marks = None if unlabelled is None else {"", *map(key_of, listed)}
        self.shuffle, self.exclude = shuffle, exclude
        self.examples: dict[str, Examples] = {}
        self._files: dict[str, Texts] = {}
        self._encoded_for: Labels | None = None

    def file(self, stage: str, pairs: bool | None) -> Texts:
        if self.sources[stage] is None:
            raise UserError(f"This needs labelled texts. Set data.{stage} to a file that has them.")
        if stage not in self._files:
            self._files[stage] = read_texts(self.sources[stage], self.read_options, pairs=pairs)
        return self._files[stage]

    def find_labels(self, task: str | None = None, pairs: bool | None = False) -> Labels:
        """The task and the label names that the training rows show."""
        file = self.file("train", pairs)
        labels = Labels.find(
            file.labels, file.columns.labels, self.marks or unlabelled_marks(file.labels), task
        )
        log.info(
            "Task: %s, with %s",
            labels.task,
            ", ".join(labels.names[:12]) + ", ..." * (len(labels.names) > 12),
        )
        return labels

    def setup(self, stage: str) -> None:
        labels = self.module.labels
        if self._encoded_for == labels:
            return
        if stage == "fit":
            self.file("train", self.module.pairs)
        for name in [name for name, source in self.sources.items() if source is not None]:
            try:
                self.examples[name] = self._labelled(name, labels)
            except UserError as error:
                if name not in self.found_parts or name == "val":
                    raise
                log.warning("The folder's test part is left out. %s", error)  # GLUE's has no labels
                self.sources[name] = None
        if "train" in self.examples:
            whole = self._without_excluded(self.examples["train"])
            for name, part in self.split_rows(len(whole)).items():
                unlabelled = whole.unlabelled if name == "train" else 0
                self.examples[name] = Examples(whole.file, whole.rows[part], whole.targets[part], unlabelled)
            log.info("Rows: %s", ", ".join(f"{len(rows):,} {name}" for name, rows in self.examples.items()))
        self._encoded_for = labels

    def _without_excluded(self, whole: Examples) -> Examples:
        if self.exclude is None:
            return whole
        other = read_texts(self.exclude, self.read_options, pairs=self.module.pairs, labels=False)
        barred = set(other.texts if other.pairs is None else zip(other.texts, other.pairs, strict=True))
        kept = self.rows_outside(map(whole.text, range(len(whole))), barred)
        return Examples(whole.file, whole.rows[kept], whole.targets[kept], whole.unlabelled)

    def _labelled(self, stage: str, labels: Labels) -> Examples:
        file, where = self.file(stage, self.module.pairs), describe(self.sources[stage])
        if file.pairs is not None and self.module.pairs is False:
            raise UserError(f"{type(self.module).__name__} reads one text a row: leave out data.pair_column.")
        marks = self.marks or unlabelled_marks(file.labels, labels)
        rows, targets = labels.encode(file.labels, file.columns.labels, marks, where)
        if not len(rows):
            raise UserError(f"None of the {len(file):,} rows of {where} has a label.")
        if unlabelled := len(file) - len(rows):
            hint = " If -1 is a label, set data.unlabelled=[]" * any(
                "-1" in map(key_of, r) for r in set(file.labels)
            )
            log.warning(
                "%s: %s unlabelled rows of %s are left out.%s",
                where,
                f"{unlabelled:,}",
                f"{len(file):,}",
                hint,
            )
        return Examples(file, rows, targets, unlabelled)

    def _batch(self, examples: Examples, key: tuple[np.ndarray, float]) -> dict[str, Any]:
        rows, weight = key
        inputs = self.module.encode([examples.text(row) for row in rows])
        return {"targets": torch.from_numpy(examples.targets[rows]), "inputs": inputs, "weight": weight}

    def _in_order(self, examples: Examples, batch_size: int) -> list[tuple[np.ndarray, float]]:
        return [(rows, 1.0) for rows in by_length(examples.lengths(), batch_size)]

    def train_dataloader(self) -> Batches:
        examples = self.examples["train"]
        if self.shuffle or self.layout.parts > 1:
            plan: Any = partial(self.shuffled_rows, len(examples), lengths=examples.lengths())
            return self.training_loader(plan, partial(self._batch, examples))
        keys = self._in_order(examples, self.batch_size)
        return self.training_loader(lambda epoch: keys, partial(self._batch, examples))

    def stage_loader(self, stage: str) -> Batches:
        examples = self.examples[stage]
        return self.evaluation_loader(
            self._in_order(examples, self.eval_batch_size), partial(self._batch, examples)
        )
