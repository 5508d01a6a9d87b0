"""Labelled texts, for any text classifier."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from lightning_lm.core.batching import by_length
from lightning_lm.core.data import BaseData
from lightning_lm.core.loader import Batches, FixedPlan
from lightning_lm.core.options import checked
from lightning_lm.core.prediction import text_inputs
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source, describe
from lightning_lm.io.texts import Texts, read_texts
from lightning_lm.tasks.classification.collator import Encoder, TextCollator
from lightning_lm.tasks.classification.labels import Labels, key_of, relabelled, unlabelled_marks
from lightning_lm.tasks.classification.splits import originals, plain, strata, stratified_split
from lightning_lm.tasks.classification.texts import Text, text_length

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

    def texts(self) -> list[Text]:
        return [self.text(number) for number in range(len(self))]

    def lengths(self) -> np.ndarray:
        return np.array([text_length(self.text(number)) for number in range(len(self))])


class TextClassificationData(BaseData[TextCollator]):
    """Batches of like length: the module's encoding as `inputs`, with `targets` and the loss's `weight`.

    Until there is a module, `inputs` are the texts themselves.

    Args:
        unlabelled: The values that mean "no label", beside an empty cell. By default the usual spellings of a
            missing value, and -1 unless it is a class or a score. Such rows are counted and left out.
        label_map: Renames the labels of every source, as in `{1: "negative", 3: None, 5: "positive"}`. None
            leaves the rows out.
        stratify: Whether `split` gives each stage its share of every class. The recipes set it.
        group_copies: Whether `split` keeps the copies of a text in one stage.
        shuffle: Whether training batches are drawn anew in every epoch.
        exclude: A source whose texts are kept out of `train`, such as a test set that overlaps it.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        unlabelled: list[Any] | None = None,
        label_map: Mapping[Any, Any] | None = None,
        stratify: bool = False,
        group_copies: bool = True,
        shuffle: bool = True,
        exclude: Source | None = None,
        **common: Any,
    ) -> None:
        super().__init__(train, val, test, **common)
        listed = unlabelled if isinstance(unlabelled, list | tuple) else [unlabelled]
        self.marks = None if unlabelled is None else {"", *map(key_of, listed)}
        self.shuffle, self.exclude = shuffle, exclude
        self.label_map, self.stratify, self.group_copies = label_map, stratify, group_copies
        self.examples: dict[str, Examples] = {}
        #: How many rows of "val" and "test" have the text of a training row.
        self.repeated: dict[str, int] = {}
        self._files: dict[str, Texts] = {}
        self._encoded_for: Labels | None = None

    @staticmethod
    def table_of(texts: Iterable[Any], labels: Iterable[Any] | None) -> dict[str, list[Any]]:
        table = BaseData.table_of(texts, labels)
        if table["text"] and all(isinstance(text, tuple | list) and len(text) == 2 for text in table["text"]):
            table["text"], table["text_pair"] = map(list, zip(*table["text"], strict=True))
        return table

    def default_collator(self) -> TextCollator:
        return TextCollator(list, self.find_labels(pairs=None), pairs=None)

    def file(self, stage: str, pairs: bool | None) -> Texts:
        if self.sources[stage] is None:
            raise UserError(f"This needs labelled texts. Set data.{stage} to a file that has them.")
        if stage not in self._files:
            file = read_texts(self.sources[stage], self.read_options, pairs=pairs)
            self._files[stage] = relabelled(file, self.label_map)
        return self._files[stage]

    def find_labels(self, task: str | None = None, pairs: bool | None = False) -> Labels:
        """The task and the label names that the training rows show."""
        file = self.file("train", pairs)
        marks = self.marks or unlabelled_marks(file.labels)
        labels = Labels.find(file.labels, file.columns.labels, marks, task, file.places)
        log.info(
            "Task: %s, with %s",
            labels.task,
            ", ".join(labels.names if len(labels.names) <= 12 else [*labels.names[:12], "..."]),
        )
        return labels

    def setup(self, stage: str) -> None:
        if stage == "predict":
            return
        labels = self.collator.labels
        if self._encoded_for == labels:
            return
        if stage == "fit":
            self.file("train", self.collator.pairs)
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
            for name, part in self.split_texts(whole.texts(), whole.targets).items():
                unlabelled = whole.unlabelled if name == "train" else 0
                self.examples[name] = Examples(whole.file, whole.rows[part], whole.targets[part], unlabelled)
            log.info("Rows: %s", ", ".join(f"{len(rows):,} {name}" for name, rows in self.examples.items()))
            for name in sorted(self.examples.keys() - {"train"}):
                self._count_repeats(name)
        self._encoded_for = labels

    def split_texts(self, texts: Sequence[Text], targets: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """The row numbers of each stage that `split` makes. Stratifying needs the `targets`."""
        firsts = originals(texts) if self.group_copies and len(self.carved()) > 1 else np.arange(len(texts))
        distinct = np.unique(firsts)
        parts = self.split_rows(len(distinct))
        sizes = {name: len(rows) for name, rows in parts.items() if name != "train"}
        if self.stratify and sizes and targets is not None:
            classes = strata(self.collator.labels, targets[distinct], min(sizes.values()))
            stratified = stratified_split(classes, sizes, self.random("split"))
            if all(map(len, stratified.values())):  # or the classes have no row to spare
                parts = stratified
        return {name: np.flatnonzero(np.isin(firsts, distinct[rows])) for name, rows in parts.items()}

    def _count_repeats(self, stage: str) -> None:
        train, examples = self.examples["train"], self.examples[stage]
        counts = Counter(map(plain, examples.texts()))
        self.repeated[stage] = sum(counts.pop(plain(train.text(row)), 0) for row in range(len(train)))
        if self.repeated[stage]:
            log.warning(
                "%s of the %s %s rows repeat a training text, so their scores are optimistic.",
                f"{self.repeated[stage]:,}",
                f"{len(examples):,}",
                stage,
            )

    def _without_excluded(self, whole: Examples) -> Examples:
        if self.exclude is None:
            return whole
        other = read_texts(self.exclude, self.read_options, pairs=self.collator.pairs, labels=False)
        barred = set(other.texts if other.pairs is None else zip(other.texts, other.pairs, strict=True))
        kept = self.rows_outside(map(whole.text, range(len(whole))), barred)
        return Examples(whole.file, whole.rows[kept], whole.targets[kept], whole.unlabelled)

    def _labelled(self, stage: str, labels: Labels) -> Examples:
        file, where = self.file(stage, self.collator.pairs), describe(self.sources[stage])
        if file.pairs is not None and self.collator.pairs is False:
            raise UserError("This model reads one text a row: leave out data.pair_column.")
        numbers = {name: str(number) for number, name in enumerate(file.class_names)}
        if set(labels.names) <= set(numbers.values()) - set(numbers):  # the model knows them by number
            file = relabelled(file, numbers)
        marks = self.marks or unlabelled_marks(file.labels, labels)
        rows, targets = labels.encode(file.labels, file.columns.labels, marks, where, file.places)
        if not len(rows):
            raise UserError(f"None of the {len(file):,} rows of {where} has a label.")
        if unlabelled := len(file) - len(rows):
            log.warning(
                "%s: %s unlabelled rows of %s are left out.", where, f"{unlabelled:,}", f"{len(file):,}"
            )
        return Examples(file, rows, targets, unlabelled)

    def _loader_keys(self, examples: Examples, batch_size: int) -> list[tuple[np.ndarray, float]]:
        return [(rows, 1.0) for rows in by_length(examples.lengths(), batch_size)]

    def train_dataloader(self) -> Batches:
        self.setup("fit")
        examples = self.examples["train"]
        fetch = partial(_batch, examples, self.collator.encode)
        if self.shuffle or self.layout.parts > 1:
            plan = partial(self.shuffled_rows, len(examples), lengths=examples.lengths())
            return self.training_loader(plan, fetch, len(examples))
        keys = self._loader_keys(examples, self.batch_size)
        return self.training_loader(FixedPlan(keys), fetch, len(examples))

    def stage_loader(self, stage: str) -> Batches:
        self.setup(stage)
        examples = self.examples[stage]
        keys = self._loader_keys(examples, self.eval_batch_size)
        return self.evaluation_loader(keys, partial(_batch, examples, self.collator.encode))

    def predict_inputs(self, source: Source) -> list[Any]:
        pairs = None if self._collator is None else self._collator.pairs
        return [text for _, text in text_inputs(source, self.read_options, pairs).rows]


def _batch(examples: Examples, encode: Encoder, key: tuple[np.ndarray, float]) -> dict[str, Any]:
    rows, weight = key
    return {
        "targets": torch.from_numpy(examples.targets[rows]),
        "inputs": encode([examples.text(row) for row in rows]),
        "weight": weight,
        "example_numbers": torch.tensor(rows),
        "unlabelled_rows": examples.unlabelled,
    }
