"""A text classifier's scores."""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from sklearn.metrics import f1_score, matthews_corrcoef
from torch import Tensor
from torchmetrics import functional as metrics
from torchmetrics.functional.classification import binary_calibration_error

from lightning_lm.tasks.classification.labels import Labels

MONITORS = {"binary": "accuracy", "multiclass": "accuracy", "multilabel": "f1_macro", "regression": "pearson"}
#: Of confidence, for the calibration error.
BINS = 15
#: Probabilities are worked out for this many logits at a time.
CHUNK = 1_000_000
#: With more classes than the first number, a confusion matrix shows only the worst.
MAX_DRAWN_CLASSES, WORST_CLASSES = 100, 30

Thresholds = Sequence[float] | None


class ScoredRows(NamedTuple):
    """The arguments of `class_scores`, kept for the figure and the page."""

    labels: Labels
    logits: Tensor
    targets: Tensor
    thresholds: Thresholds


def decisions(labels: Labels, logits: Tensor, thresholds: Thresholds = None) -> tuple[Tensor, Tensor]:
    """Class numbers [N], or flags [N, labels], and the probability that the model gives each."""
    decided, confidences = [], []
    for chunk in logits.split(max(1, CHUNK // logits.shape[1])):
        probabilities = labels.probabilities(chunk)
        choice = torch.from_numpy(labels.decide(probabilities.numpy(), thresholds))
        decided.append(choice.long())
        if labels.task == "multilabel":
            confidences.append(probabilities.where(choice, 1 - probabilities))
        else:
            confidences.append(probabilities.gather(1, choice.unsqueeze(1)).squeeze(1))
    return torch.cat(decided), torch.cat(confidences)


def two_way(labels: Labels, logits: Tensor, targets: Tensor, stage: str) -> tuple[Labels, Tensor, Tensor]:
    """On test rows that are all negative or positive, a model with a neutral class is held to those two."""
    poles = list(labels.poles or ())
    if not (poles and stage.startswith("test") and torch.isin(targets, torch.tensor(poles)).all()):
        return labels, logits, targets
    return Labels("binary", [labels.names[n] for n in poles]), logits[:, poles], (targets == poles[1]).long()


def class_scores(
    labels: Labels, logits: Tensor, targets: Tensor, thresholds: Thresholds = None
) -> dict[str, Any]:
    """The task's scores from calibrated logits [N, outputs], or from a regression's values."""
    if labels.task == "regression":
        return _regression_scores(logits[:, 0].double(), targets.double())
    decided, confidences = decisions(labels, logits, thresholds)
    truth, count = targets.long(), len(labels.names)
    correct = (decided == truth).long()
    # A class with no row scores 0, since nothing shows that it was learnt. To scikit-learn, one column of
    # flags holds the classes 0 and 1.
    f1 = partial(f1_score, truth, decided, labels=range(count) if count > 1 else [1], zero_division=0)
    with warnings.catch_warnings(action="ignore"):  # about few rows for many classes, or a single class
        by_class = f1(average=None)
        # For several labels, a row is right only if all of them are.
        scores: dict[str, Any] = {"accuracy": correct.view(len(truth), -1).all(1).double().mean().item()}
        scores["f1_macro"] = float(by_class.mean())
        if labels.task == "multilabel":
            scores["f1_micro"] = float(f1(average="micro"))
        else:
            scores["mcc"] = float(matthews_corrcoef(truth, decided))
    scores["calibration_error"] = binary_calibration_error(confidences, correct, n_bins=BINS).item()
    scores["f1_by_class"] = dict(zip(labels.names, by_class.tolist(), strict=True))
    rows, _, _ = class_counts(labels, decided, truth)
    if absent := [name for name, number in zip(labels.names, rows.tolist(), strict=True) if not number]:
        scores["absent_classes"] = absent
    return scores


def _regression_scores(values: Tensor, truth: Tensor) -> dict[str, Any]:
    scores = {"pearson": math.nan, "spearman": math.nan}
    if len(truth) > 1 and values.std() > 0 and truth.std() > 0:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            scores["pearson"] = metrics.pearson_corrcoef(values, truth).item()
            scores["spearman"] = metrics.spearman_corrcoef(values, truth).item()
    return {**scores, "mean_squared_error": metrics.mean_squared_error(values, truth).item()}


def class_counts(labels: Labels, decided: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each class, the rows that have it, those that are given it, and those that are given it rightly."""
    if labels.task == "multilabel":
        return truth.sum(0), decided.sum(0), (truth * decided).sum(0)
    count = partial(torch.bincount, minlength=len(labels.names))
    return count(truth), count(decided), count(truth[decided == truth])


def confusion(names: list[str], decided: Tensor, truth: Tensor) -> tuple[list[str], Tensor]:
    """Names and counts [true, predicted]. Of very many classes, those with the most errors and the others."""
    if len(names) > MAX_DRAWN_CLASSES:
        errors = truth[decided != truth].bincount(minlength=len(names))
        worst = errors.argsort(descending=True, stable=True)[:WORST_CLASSES]
        places = torch.full((len(names),), WORST_CLASSES)
        places[worst] = torch.arange(WORST_CLASSES)
        names = [*(names[number] for number in worst), "(others)"]
        decided, truth = places[decided], places[truth]
    return names, (truth * len(names) + decided).bincount(minlength=len(names) ** 2).view(len(names), -1)
