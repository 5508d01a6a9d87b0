"""Texts, labelled or not, with what a teacher makes of them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from lightning_lm.core.batching import by_length
from lightning_lm.core.loader import Batches
from lightning_lm.core.options import checked
from lightning_lm.core.settings import Probability
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source, describe, expand
from lightning_lm.io.storage import Location
from lightning_lm.io.texts import Texts, read_texts
from lightning_lm.tasks.classification.collator import Encoder
from lightning_lm.tasks.classification.data import Examples, TextClassificationData
from lightning_lm.tasks.classification.labels import Labels, key_of, relabelled, unlabelled_marks
from lightning_lm.tasks.classification.texts import Text, text_length
from lightning_lm.tasks.distillation.projection import Projection
from lightning_lm.tasks.distillation.teacher import Teacher

log = logging.getLogger(__name__)
#: On how many rows of each label the teacher judges what -1 means.
MOST_JUDGED, LEAST_JUDGED = 256, 20


@dataclass
class TaughtRows:
    """The rows of one stage."""

    #: Their numbers in their file.
    numbers: np.ndarray
    texts: list[Text]
    #: [rows, outputs]: a 1 for each class that a row is labelled with, or its value. NaN without a label.
    labels: np.ndarray
    #: [rows, outputs or width]: the teacher's outputs. In training, they are mixed with the labels.
    targets: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "TaughtRows":
        return TaughtRows(
            self.numbers[rows], [self.texts[row] for row in rows], self.labels[rows], self.targets[rows]
        )

    def lengths(self) -> np.ndarray:
        return np.array([text_length(text) for text in self.texts])


class TeacherData(TextClassificationData):
    """Batches for `Distillation`. The student's classes are the teacher's, and no row needs a label.

    Args:
        teacher: The checkpoint of a classifier or an encoder.
        learn: "labels" or "embeddings". By default labels, if the teacher has any.
        label_weight: The share of a labelled training row's target that is its label, and not the teacher's
            output. At 1 the teacher does not read such rows. At 0 no label is read.
        teacher_accelerator: With `teacher_precision`, where and how the teacher runs, as in a hardware file.
    """

    @checked("data.")
    def __init__(
        self,
        train: Source | None = None,
        val: Source | None = None,
        test: Source | None = None,
        *,
        teacher: Location | None = None,
        learn: Literal["labels", "embeddings"] | None = None,
        label_weight: Probability = 0.5,
        teacher_accelerator: str = "cpu",
        teacher_precision: str = "fp32",
        teacher_batch_size: PositiveInt = 64,
        **common: Any,
    ) -> None:
        super().__init__(train, val, test, **common)
        if teacher is None:
            raise UserError("Distillation needs a teacher. Set teacher= to a classifier or an encoder.")
        if self.sources["train"] is None:
            raise UserError("Distillation needs texts. Set data.train to a file of them, labelled or not.")
        self.teacher = Teacher(teacher, learn, teacher_accelerator, teacher_precision, teacher_batch_size)
        self.label_weight = 0.0 if self.teacher.labels is None else label_weight
        self.rows: dict[str, TaughtRows] = {}
        self._texts: dict[str, Texts] = {}

    def file(self, stage: str, pairs: bool | None) -> Texts:
        """The teacher decides whether a row is a pair."""
        if stage not in self._texts:
            file = self._read(self.sources[stage], labels=None if self.label_weight else False)
            self._texts[stage] = relabelled(file, self.label_map)
        return self._texts[stage]

    def _read(self, source: Source, labels: bool | None) -> Texts:
        return read_texts(source, self.read_options, labels=labels, pairs=self.teacher.pairs)

    def find_labels(self, task: str | None = None, pairs: bool | None = False) -> Labels:
        labels = self.teacher.labels or Labels.checked(None, None)
        if task not in (None, labels.task):
            raise UserError(f"The student's task is the teacher's, {labels.task}. Leave out model.task.")
        return labels

    def setup(self, stage: str) -> None:
        if stage == "predict" or self.rows:
            return
        rows = {name: self._rows_of(name) for name, source in self.sources.items() if source is not None}
        whole = rows["train"]
        if self.exclude is not None:
            barred = set(_texts_of(self._read(self.exclude, labels=False)))
            whole = whole[self.rows_outside(whole.texts, barred)]
        rows |= {name: whole[part] for name, part in self.split_texts(whole.texts).items()}
        for name, part in rows.items():
            file = self.file("train" if self.sources[name] is None else name, None)
            known, targets = known_targets(self.find_labels(), torch.from_numpy(part.labels))
            labelled = len(known)
            self.examples[name] = Examples(
                file, part.numbers[known.numpy()], targets.numpy(), len(part.texts) - labelled
            )
            log.info("%s: %s rows, %s with a label", name, f"{len(part.texts):,}", f"{labelled:,}")
        self.rows = {name: self._taught(part, training=name == "train") for name, part in rows.items()}

    def _rows_of(self, stage: str) -> TaughtRows:
        """The rows of a source, with their labels also as their targets."""
        file, names = self.file(stage, None), self.find_labels()
        labels = np.full((len(file), len(names.names)), np.nan, np.float32)
        if file.columns.labels:
            marks, where = self.marks or self._marks(stage), describe(self.sources[stage])
            try:
                rows, targets = names.encode(file.labels, file.columns.labels, marks, where, file.places)
            except UserError as error:
                raise UserError(
                    f"{error} To learn from the teacher alone, set data.label_weight=0."
                ) from error
            if names.task in ("binary", "multiclass"):
                targets = targets[:, None] == np.arange(len(names.names))
            labels[rows] = targets.reshape(-1, len(names.names))
        return TaughtRows(np.arange(len(file)), _texts_of(file), labels, labels)

    def _marks(self, stage: str) -> set[str]:
        """What stands for no label. Beside 0 and 1, -1 is either that, as in IMDB, or the negative class."""
        file, names = self.file(stage, None), self.find_labels()
        marks = unlabelled_marks(file.labels, names)
        three_way = _keys(file) - (marks - {"-1"}) == {"-1", "0", "1"}
        if not three_way or "-1" in names.names or not (names.task == "binary" or names.poles):
            return marks
        parts = expand(self.sources[stage])
        apart = [_keys(self._read(part, labels=None)) for part in parts] if len(parts) > 1 else []
        if {"-1"} in apart and {"0", "1"} in apart:
            return marks | {"-1"}
        # Three classes take -1 as the negative one, and two take 0. The teacher must not disagree.
        lead = self._negative_lead(file, names.poles[0] if names.poles else 0)
        problem = f"{describe(self.sources[stage])} has the labels -1, 0 and 1, and the teacher finds"
        if names.poles and lead < -0.1:
            raise UserError(
                f"{problem} the rows of 0 the most negative. If -1 marks rows with no label, set "
                "data.unlabelled=[-1]. If it is the negative class, set data.unlabelled=[]."
            )
        if not names.poles and lead > 0.1:
            raise UserError(
                f"{problem} the rows of -1 the most negative. If 0 is neutral, leave its labels out with "
                "data.unlabelled=[0]. If -1 marks rows with no label, set data.unlabelled=[-1]."
            )
        return marks if names.poles else marks | {"-1"}

    def _negative_lead(self, file: Texts, negative: int) -> float:
        """The teacher's mean probability of `negative` in the rows of -1, less that in the rows of 0."""
        texts, keys, means = _texts_of(file), np.array([key_of(row[0]) for row in file.labels]), []
        for key in ("-1", "0"):
            rows = self.random("judged").permutation(np.flatnonzero(keys == key))[:MOST_JUDGED]
            if len(rows) < LEAST_JUDGED:
                return 0.0
            means.append(self.teacher.outputs([texts[row] for row in rows])[:, negative].mean())
        return float(means[0] - means[1])

    def _taught(self, rows: TaughtRows, training: bool) -> TaughtRows:
        if not (training and self.label_weight):
            return replace(rows, targets=self.teacher.outputs(rows.texts))
        shares = np.where(np.isnan(rows.labels[:, :1]), 0, self.label_weight).astype(np.float32)
        asked = np.flatnonzero(shares < 1)
        targets = shares * np.nan_to_num(rows.labels)
        if len(asked):
            targets[asked] += (1 - shares[asked]) * self.teacher.outputs(rows[asked].texts)
        return replace(rows, targets=targets)

    def project(self, width: int) -> Projection:
        """Bring the teacher's embeddings to the student's width. This is done once, after `setup`."""
        projection = Projection.fit(self.rows["train"].targets, width)
        self.rows = {
            name: replace(rows, targets=projection(rows.targets)) for name, rows in self.rows.items()
        }
        return projection

    def sample(self, count: int) -> list[Text]:
        """Training texts, drawn at random."""
        texts = self.rows["train"].texts
        return [texts[row] for row in self.random("sample").permutation(len(texts))[:count]]

    def train_dataloader(self) -> Batches:
        rows = self.rows["train"]
        plan = partial(self.shuffled_rows, len(rows.texts), lengths=rows.lengths())
        return self.training_loader(plan, partial(_batch, rows, self.collator.encode), len(rows.texts))

    def stage_loader(self, stage: str) -> Batches:
        rows = self.rows[stage]
        rows = replace(rows, numbers=np.cumsum(~np.isnan(rows.labels[:, 0])) - 1)  # among the `examples`
        keys = [(batch, 1.0) for batch in by_length(rows.lengths(), self.eval_batch_size)]
        return self.evaluation_loader(keys, partial(_batch, rows, self.collator.encode))


def known_targets(labels: Labels, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers of the rows of `TaughtRows.labels` that have one, and those labels as a task's targets."""
    (rows,) = torch.where(~truth[:, 0].isnan())
    if labels.task == "multilabel":
        return rows, truth[rows]
    if labels.task == "regression":
        return rows, truth[rows, 0]
    return rows, truth[rows].argmax(1)


def _keys(file: Texts) -> set[str]:
    return {key_of(cell) for row in set(file.labels) for cell in row}


def _texts_of(file: Texts) -> list[Text]:
    texts: Sequence[Text] = (
        file.texts if file.pairs is None else list(zip(file.texts, file.pairs, strict=True))
    )
    return list(texts)


def _batch(rows: TaughtRows, encode: Encoder, key: tuple[np.ndarray, float]) -> dict[str, Any]:
    numbers, weight = key
    chosen = rows[numbers]
    return {
        "targets": torch.from_numpy(chosen.targets),
        "labels": torch.from_numpy(chosen.labels),
        "inputs": encode(chosen.texts),
        "weight": weight,
        "example_numbers": torch.from_numpy(chosen.numbers),
    }
