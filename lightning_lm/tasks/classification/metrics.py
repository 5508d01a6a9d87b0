"""Scores, and the picture of a text classifier's results."""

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
from lightning_lm.viz.figures import BLUE, literal, new_figure

MONITORS = {"binary": "accuracy", "multiclass": "accuracy", "multilabel": "f1_macro", "regression": "pearson"}
#: Of confidence, for the calibration error.
BINS = 15
#: Probabilities are worked out for this many logits at a time.
CHUNK = 1_000_000
#: With more classes than the first number, a confusion matrix shows only the worst.
MAX_DRAWN_CLASSES, WORST_CLASSES = 100, 30

Thresholds = Sequence[float] | None


class ScoredRows(NamedTuple):
    """The arguments of `class_scores`, kept for `results_figure`."""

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
    rows = truth.sum(0) if labels.task == "multilabel" else truth.bincount(minlength=count)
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


def results_figure(
    labels: Labels, logits: Tensor, targets: Tensor, thresholds: Thresholds, stage: str
) -> Any:
    """A confusion matrix; one for each label of a multi-label task; a scatter plot for regression."""
    if labels.task == "regression":
        figure = new_figure(5, 5)
        axes = figure.add_subplot(
            xlabel="true", ylabel="predicted", title=literal(f"{labels.names[0]} ({stage})")
        )
        axes.scatter(targets, logits[:, 0], s=8, alpha=0.4, color=BLUE)
        axes.axline((float(targets[0]),) * 2, slope=1, color="grey", linewidth=1)
        return figure
    decided, truth = decisions(labels, logits, thresholds)[0], targets.long()
    if labels.task != "multilabel":
        return _confusion_figure(labels.names, decided, truth, stage)
    shown = min(len(labels.names), 48)
    columns = min(shown, 4 if shown <= 16 else 8)
    rows = math.ceil(shown / columns)
    figure = new_figure(2.6 * columns, 2.9 * rows + 0.3)
    figure.suptitle(f"Confusion matrices of {shown} of {len(labels.names)} labels ({stage})")
    for number, name in enumerate(labels.names[:shown]):
        counts = _confusion(decided[:, number], truth[:, number], 2)
        _draw_matrix(figure.add_subplot(rows, columns, number + 1), counts, ["no", "yes"], name)
    return figure


def _confusion(decided: Tensor, truth: Tensor, classes: int) -> Tensor:
    return (truth * classes + decided).bincount(minlength=classes**2).view(classes, classes)


def _confusion_figure(names: list[str], decided: Tensor, truth: Tensor, stage: str) -> Any:
    title = f"Confusion matrix ({stage})"
    if len(names) > MAX_DRAWN_CLASSES:
        title = f"The {WORST_CLASSES} of {len(names):,} classes with the most errors ({stage})"
        errors = truth[decided != truth].bincount(minlength=len(names))
        worst = errors.argsort(descending=True, stable=True)[:WORST_CLASSES]
        places = torch.full((len(names),), WORST_CLASSES)
        places[worst] = torch.arange(WORST_CLASSES)
        names = [*(names[number] for number in worst), "(others)"]
        decided, truth = places[decided], places[truth]
    side = min(14, 3.5 + 0.45 * len(names))
    figure = new_figure(side + 0.5, side)
    _draw_matrix(figure.add_subplot(), _confusion(decided, truth, len(names)), names, title)
    return figure


def _draw_matrix(axes: Any, counts: Tensor, names: Sequence[str], title: str) -> None:
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title=literal(title))
    if len(names) > 40:
        axes.tick_params(labelsize=7)
    ticks = [literal(name[:24]) for name in names]
    crowded = len(names) > 2 and max(map(len, ticks)) > 4
    axes.set_xticks(range(len(names)), ticks, **({"rotation": 45, "ha": "right"} if crowded else {}))
    axes.set_yticks(range(len(names)), ticks)
    for row, column in torch.ones_like(counts).nonzero().tolist() if len(names) <= 20 else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour)
