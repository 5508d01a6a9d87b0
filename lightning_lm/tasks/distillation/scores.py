"""How a student compares with its teacher."""

import time
from dataclasses import dataclass
from typing import Any, Self, cast

import torch
from torch import Tensor

from lightning_lm.core.prediction import Embeds
from lightning_lm.tasks.classification.baseline import Baseline, sample_rows
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import MONITORS, ScoredRows, Thresholds, class_scores, two_way
from lightning_lm.tasks.classification.predictor import ClassifierPredictor
from lightning_lm.tasks.classification.report import Results, add_baseline
from lightning_lm.tasks.classification.texts import Text
from lightning_lm.tasks.classification.thresholds import tuned_thresholds
from lightning_lm.tasks.distillation.data import TaughtRows, known_targets
from lightning_lm.tasks.distillation.teacher import Teacher


def agreement(
    labels: Labels, logits: Tensor, taught: Tensor, thresholds: tuple[Thresholds, Thresholds]
) -> float:
    """Of the student's logits with the teacher's outputs, both [rows, outputs], each at its thresholds."""
    if labels.task == "regression":
        return torch.corrcoef(torch.cat([logits, taught], dim=1).T)[0, 1].item()
    ours, theirs = (
        labels.decide(each.cpu().numpy(), cuts)
        for each, cuts in zip((labels.probabilities(logits), taught), thresholds, strict=True)
    )
    return float((ours == theirs).reshape(len(ours), -1).all(1).mean())


def label_scores(
    labels: Labels,
    logits: Tensor,
    taught: Tensor,
    targets: Tensor,
    stage: str,
    thresholds: tuple[Thresholds, Thresholds],
) -> tuple[ScoredRows, dict[str, Any]]:
    """The student's labelled rows and its scores on them, with the teacher's main score."""
    teacher_logits = taught
    if labels.task == "multilabel":
        teacher_logits = taught.logit(1e-7)
    elif labels.task != "regression":
        teacher_logits = taught.clamp(min=1e-30).log()
    own, teachers = (
        ScoredRows(*two_way(labels, each, targets, stage), cuts)
        for each, cuts in zip((logits, teacher_logits), thresholds, strict=True)
    )
    name = MONITORS[labels.task]
    return own, {**class_scores(*own), f"teacher_{name}": class_scores(*teachers)[name]}


def baseline_scores(
    labels: Labels, rows: dict[str, TaughtRows], results: Results, tuned: bool
) -> dict[str, Any]:
    """Adds what TF-IDF scores when it learns from the labelled training rows alone, if there are any.

    It is `tuned` where the student has thresholds, and then gets its own as `recipe=tfidf` would.
    """
    known, targets = known_targets(labels, torch.from_numpy(rows["train"].labels))
    stages = [stage for stage, scores in results.items() if MONITORS[labels.task] in scores]
    if not stages or len(targets.unique(dim=0)) < 2:
        return {}
    train = rows["train"][known.numpy()]
    sample = sample_rows(train.lengths())
    baseline, scores = Baseline(labels, train[sample].texts, targets.numpy()[sample]), {}
    thresholds = tuned_thresholds(labels, *baseline.held_out, "auto") if tuned and baseline.held_out else None
    for stage in stages:
        scored, truth = known_targets(labels, torch.from_numpy(rows[stage].labels))
        logits = baseline.logits(rows[stage][scored.numpy()].texts)
        scores[stage] = class_scores(*two_way(labels, logits, truth, stage), thresholds)
    return add_baseline(labels, results, scores, len(sample), len(known))


@dataclass(frozen=True)
class SpeedTest:
    """Times a student on the texts that its teacher was timed on, in the same batches and precision."""

    texts: list[Text]
    batch_size: int
    dtype: torch.dtype | None
    embeds: bool
    teacher_speed: float

    @classmethod
    def of(cls, teacher: Teacher, texts: list[Text]) -> Self:
        embeds = teacher.labels is None
        speed = _rows_per_second(teacher.predictor, texts, teacher.batch_size, embeds)
        return cls(texts, teacher.batch_size, teacher.predictor.runner.compute_dtype, embeds, speed)

    def scores(self, student: ClassifierPredictor) -> dict[str, float]:
        student.torch_runner("be timed").compute_dtype = self.dtype
        speed = _rows_per_second(student, self.texts, self.batch_size, self.embeds)
        return {"rows_per_second": speed, "teacher_rows_per_second": self.teacher_speed}


def _rows_per_second(
    predictor: ClassifierPredictor, texts: list[Text], batch_size: int, embeds: bool
) -> float:
    """The second of two passes, since the first loads kernels."""
    compute = cast(Embeds, predictor).embed if embeds else predictor.logits
    compute(texts, batch_size=batch_size)
    started = time.perf_counter()
    compute(texts, batch_size=batch_size)
    return len(texts) / (time.perf_counter() - started)
