"""How a student compares with its teacher."""

import time
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import MONITORS, class_scores
from lightning_lm.tasks.classification.predictor import Text, TextPredictor
from lightning_lm.tasks.distillation.teacher import Teacher


def label_scores(labels: Labels, logits: Tensor, taught: Tensor, truth: Tensor) -> dict[str, float]:
    """Agreement on all rows, and each one's score on those with a label. All tensors are [rows, outputs]."""
    outputs = labels.probabilities(logits)
    if labels.task == "regression":
        agreement = torch.corrcoef(torch.cat([outputs, taught], dim=1).T)[0, 1]
    else:
        same = labels.decide(outputs, None) == labels.decide(taught, None)
        agreement = same.view(len(same), -1).all(1).double().mean()
    scores = {"agreement": agreement.item()}

    known = ~truth[:, 0].isnan()
    if known.any():
        targets = truth[known]
        if labels.task == "regression":
            targets = targets[:, 0]
        elif labels.task != "multilabel":
            targets = targets.argmax(1)
        scores |= class_scores(labels, outputs[known], targets, None)
        name = MONITORS[labels.task]
        scores[f"teacher_{name}"] = class_scores(labels, taught[known].double(), targets, None)[name]
    return scores


@dataclass(frozen=True)
class SpeedTest:
    """Times a student on the texts that its teacher was timed on, in the same batches and precision."""

    texts: list[Text]
    batch_size: int
    dtype: torch.dtype | None
    teacher_speed: float

    @classmethod
    def of(cls, teacher: Teacher, texts: list[Text]) -> Self:
        speed = _rows_per_second(teacher.predictor, texts, teacher.batch_size)
        return cls(texts, teacher.batch_size, teacher.predictor.compute_dtype, speed)

    def scores(self, student: TextPredictor) -> dict[str, float]:
        student.compute_dtype = self.dtype
        speed = _rows_per_second(student, self.texts, self.batch_size)
        return {"rows_per_second": speed, "teacher_rows_per_second": self.teacher_speed}


def _rows_per_second(predictor: TextPredictor, texts: list[Text], batch_size: int) -> float:
    """The second of two passes, since the first loads kernels. A head adds no time worth counting."""
    predictor.embed(texts, batch_size=batch_size)
    started = time.perf_counter()
    predictor.embed(texts, batch_size=batch_size)
    return len(texts) / (time.perf_counter() - started)
