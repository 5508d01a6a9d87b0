"""Training any text classifier's network on a teacher's soft labels or embeddings."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Protocol, Self, cast, runtime_checkable

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import LightningDataModule, LightningModule
from torch import Tensor

from lightning_lm.core.construction import own_methods
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.core.weights import set_weights
from lightning_lm.errors import UserError
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.classification.calibration import fit_temperature
from lightning_lm.tasks.classification.collator import TextCollator
from lightning_lm.tasks.classification.mistakes import Evaluation
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.classification.page import report_page
from lightning_lm.tasks.classification.report import Results
from lightning_lm.tasks.distillation.data import TeacherData, known_targets
from lightning_lm.tasks.distillation.scores import (
    SpeedTest,
    agreement,
    baseline_scores,
    label_scores,
)
from lightning_lm.tasks.distillation.teacher import Teacher

#: The arguments that only a student with a trained head has.
_OF_THE_HEAD = (
    "labels",
    "task",
    "class_weights",
    "tune_thresholds",
    "thresholds",
    "calibration_temperature",
    "pairs",
)
#: The speeds of student and teacher are timed on this many training texts.
TIMED_ROWS = 128
_TEACHER_KEY = "lightning_lm_teacher"


class HasFeatures(Protocol):
    """The network of any text classifier."""

    def features(self, batch: dict[str, Tensor]) -> Tensor: ...


@runtime_checkable
class HasWordTable(Protocol):
    """A student whose untrained network can start from the teacher's embedding of each of its pieces."""

    def piece_texts(self) -> list[str]: ...

    def start_from_embeddings(self, embeddings: Tensor) -> None: ...


class Distillation(BaseModule):
    """Trains a `student` on `TeacherData`. Build it with `for_student`. What it stores is the student.

    Soft labels are learned by the student's own loss. Embeddings are learned by their cosine with the
    features that its `embed` gives, and the result is a pretrained model with no classes.
    """

    def __init__(self, student: ClassificationModule, learns_embeddings: bool = False) -> None:
        super().__init__()
        self._student = (student,)  # not a child, so that a checkpoint has just the student's tensors
        self._parameters, self._buffers = student._parameters, student._buffers  # a subclass may have some
        for name, part in student.named_children():
            if not isinstance(part, RowMetric):
                self.add_module(name, part)
        self.optimizer_settings, self.schedule = student.optimizer_settings, student.schedule
        self.lr = self.optimizer_settings.get("lr")
        self.learns_embeddings = learns_embeddings
        self._head_names: set[str] = set()
        self.speed_test: SpeedTest | None = None
        self._teacher_digest: str | None = None
        self._teacher_thresholds: list[float] | None = None
        self._languages: list[str] = []
        outputs = len(student.labels.names)
        self.seen_losses = RowMetric()
        self.seen_outputs, self.seen_targets, self.seen_labels = (RowMetric(outputs) for _ in range(3))
        self.seen_numbers = RowMetric(dtype=torch.int64)
        self._latest: Evaluation | None = None

    @property
    def student(self) -> ClassificationModule:
        return self._student[0]

    @classmethod
    def for_student(
        cls,
        student: LightningModule,
        data: LightningDataModule | None,
        untrained: bool = False,
        **arguments: Any,
    ) -> Self:
        """Has the teacher read the data. `untrained` allows the student's word table to be replaced."""
        if not (isinstance(student, ClassificationModule) and isinstance(data, TeacherData)):
            raise UserError(
                "Distillation needs TeacherData, and a text classifier as the student. Choose "
                "model=xlnet_small, model=mlstm_classifier or model=text_classifier."
            )
        if data.teacher.labels is not None and student.labels != data.teacher.labels:
            raise UserError(f"The student's labels must be the teacher's: {data.teacher.labels.names}.")
        if data.teacher.pairs and student.pairs is False:
            raise UserError(f"The teacher reads pairs of texts, and {type(student).__name__} cannot.")
        if student.settings.tune_thresholds or student.settings.class_weights == "balanced":
            raise UserError(
                "A student follows its teacher: leave out tune_thresholds and balanced class_weights."
            )
        if dict(student.settings).get("lora"):
            raise UserError("A student is trained whole. Leave out model.lora.rank.")
        if data.teacher.labels is None and (own := own_methods(student, "forward", "loss")):
            raise UserError(
                f"Embeddings are learned without the {own[0]} of {type(student).__name__}. Distil into its "
                "base class, and then train it with init_from= the result."
            )
        module = cls(student, data.teacher.labels is None, **arguments)
        module._follow(data.teacher)
        data.setup("fit")
        if module.learns_embeddings:
            features = module(student.encode(["a"]))
            module._leave_out_head(features)
            projection = data.project(features.shape[1])
            if untrained and isinstance(student, HasWordTable):
                embeddings = projection(data.teacher.outputs(student.piece_texts()))
                student.start_from_embeddings(torch.from_numpy(embeddings))
        elif np.isnan(data.rows["train"].labels).all():  # it then knows no language that its teacher does not
            module._languages = data.teacher.card.languages
        module.speed_test = SpeedTest.of(data.teacher, data.sample(TIMED_ROWS))
        data.teacher.predictor.to("cpu")  # its work is done, and the student needs the device's memory
        data.attach(module.collator())
        return module

    def _follow(self, teacher: Teacher) -> None:
        """The student decides as its teacher does, unless it has thresholds of its own."""
        self._teacher_digest, self._teacher_thresholds = teacher.weights_digest, teacher.thresholds
        self.student.update_settings(thresholds=self.student.settings.thresholds or teacher.thresholds)
        if teacher.labels and teacher.card.arguments.get("neutral"):
            if "neutral" not in self.student.Settings.model_fields:
                raise UserError(
                    "The teacher can answer 'neutral', and so the student needs model=mlstm_classifier."
                )
            self.student.update_settings(neutral=True)

    def checkpoint_state(self) -> dict[str, Any]:
        return {**super().checkpoint_state(), _TEACHER_KEY: self._teacher_digest}

    def load_checkpoint_state(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint.get(_TEACHER_KEY, self._teacher_digest) != self._teacher_digest:
            raise UserError(
                "The teacher is not the model that it was when this run began. Put that one back, or start a "
                "new run with init_from= this one."
            )

    def _leave_out_head(self, features: Tensor) -> None:
        """The weights that `features` do not depend on are neither trained nor stored."""
        if not features.requires_grad:
            raise UserError("Embeddings are learned by the backbone. Leave out model.freeze_backbone.")
        features.sum().backward()
        for name, parameter in self.named_parameters():
            if parameter.grad is None:
                parameter.requires_grad_(False)
                self._head_names.add(name)
        self.zero_grad()

    def collator(self) -> TextCollator:
        return self.student.collator()

    def parameter_groups(self) -> Iterable[Any]:
        return self.student.parameter_groups()

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Features [B, width] or logits [B, outputs]."""
        if self.learns_embeddings:
            return cast(HasFeatures, self.network).features(inputs)
        self.student.training = self.training
        return self.student(inputs)

    def loss(self, outputs: Tensor, targets: Tensor, weighted: bool = True) -> Tensor:
        if self.learns_embeddings:
            return 1 - F.cosine_similarity(outputs.float(), targets.float()).mean()
        if self.student.labels.task == "regression":
            targets = targets[:, 0]
        return self.student.loss(outputs, targets.float(), weighted)

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        loss = self.loss(self(batch["inputs"]), batch["targets"])
        self.log("train_loss", loss, prog_bar=True)
        return loss * batch["weight"]

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        outputs, targets = self(batch["inputs"]), batch["targets"]
        self.seen_losses.update(self.loss(outputs, targets, weighted=False).expand(len(targets)))
        if not self.learns_embeddings:
            self.seen_outputs.update(outputs)
            self.seen_targets.update(targets)
            self.seen_labels.update(batch["labels"])
            self.seen_numbers.update(batch["example_numbers"])

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        losses = self.seen_losses.gather(self)
        if not len(losses):
            return {}
        loss = losses.double().mean().item()
        scores = {"agreement": 1 - loss} if self.learns_embeddings else self._label_scores(stage)
        if self.speed_test is not None:
            scores |= self.speed_test.scores(self.predictor())
        return {**scores, "loss": loss, "rows": len(losses)}

    def _label_scores(self, stage: str) -> dict[str, Any]:
        labels, settings = self.student.labels, self.student.settings
        logits, taught = self.seen_outputs.gather(self), self.seen_targets.gather(self)
        rows, targets = known_targets(labels, self.seen_labels.gather(self))
        # Thresholds were chosen on the teacher's probabilities, and a temperature would move those.
        if len(rows) and stage == "val" and settings.calibrate and not settings.thresholds:
            temperature = fit_temperature(labels, logits[rows], targets)
            self.student.update_settings(calibration_temperature=temperature)
        logits = logits / self.student.settings.calibration_temperature
        thresholds = settings.thresholds, self._teacher_thresholds
        scores = {"agreement": agreement(labels, logits, taught, thresholds)}
        numbers = self.seen_numbers.gather(self)[rows]
        if not len(rows):
            return scores
        scored, own = label_scores(labels, logits[rows], taught[rows], targets, stage, thresholds)
        self._latest = Evaluation(stage, scored, own, numbers, targets)
        return scores | own

    def report_page(self, name: str = "a classifier") -> bytes | None:
        """Of the latest labelled rows, if there were any."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return report_page(name, self._latest, data, self.card(), self.predictor) if self._latest else None

    def complete_results(self, data: LightningDataModule | None, results: Results) -> dict[str, Any]:
        if not isinstance(data, TeacherData):
            return {}
        extra = baseline_scores(
            self.student.labels, data.rows, results, bool(self.student.settings.thresholds)
        )
        if self._latest is not None:
            self._latest = replace(self._latest, scores=results[self._latest.stage])
        return extra

    def card(self) -> Card:
        card = replace(self.student.card(), languages=self._languages)
        if self.learns_embeddings:
            card.arguments = {name: v for name, v in card.arguments.items() if name not in _OF_THE_HEAD}
            card.task = "text, pretrained"
        return card

    def stored(self) -> StoredModel:
        model = super().stored()
        model.weights = {name: v for name, v in model.weights.items() if name not in self._head_names}
        return model

    def restore(self, model: StoredModel) -> None:
        set_weights(self, model.weights, strict=False)
        self.student.update_settings(**self.student.Settings.fitted(model.card.arguments))

    def predictor(self) -> Any:
        return self.student.predictor()
