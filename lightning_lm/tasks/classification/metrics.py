"""Scores, thresholds and the picture of a text classifier's results."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import functional as metrics

from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.viz.figures import BLUE, literal, new_figure

MONITORS = {"binary": "accuracy", "multiclass": "accuracy", "multilabel": "f1_macro", "regression": "pearson"}


def _shape(labels: Labels) -> dict[str, Any]:
    if labels.task == "multilabel" and len(labels.names) == 1:
        return {"task": "binary"}
    if labels.task == "multilabel":
        return {"task": "multilabel", "num_labels": len(labels.names)}
    return {"task": "multiclass", "num_classes": len(labels.names)}


def class_scores(labels: Labels, outputs: Tensor, targets: Tensor, thresholds: Any) -> dict[str, Any]:
    """`outputs` are probabilities, or a regression's values."""
    if labels.task == "regression":
        values, truth = outputs[:, 0], targets.double()
        varied = len(truth) > 1 and values.std() > 0 and truth.std() > 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return {
                "pearson": metrics.pearson_corrcoef(values, truth).item() if varied else math.nan,
                "spearman": metrics.spearman_corrcoef(values, truth).item() if varied else math.nan,
                "mean_squared_error": metrics.mean_squared_error(values, truth).item(),
            }
    decided, truth, shape = labels.decide(outputs, thresholds).long(), targets.long(), _shape(labels)
    # For several labels, a row is right only if all of them are.
    scores: dict[str, Any] = {
        "accuracy": (decided == truth).view(len(truth), -1).all(1).double().mean().item()
    }
    scores["f1_macro"] = metrics.f1_score(decided, truth, average="macro", **shape).item()
    if labels.task == "multilabel":
        scores["f1_micro"] = metrics.f1_score(decided, truth, average="micro", **shape).item()
    else:
        constant = len(decided.unique()) == 1 or len(truth.unique()) == 1  # torchmetrics would not say 0
        scores["mcc"] = 0.0 if constant else float(metrics.matthews_corrcoef(decided, truth, **shape))
    each = metrics.f1_score(decided, truth, average="none", **shape).view(-1).tolist()
    return {**scores, "f1_by_class": dict(zip(labels.names, each, strict=True))}


def best_thresholds(labels: Labels, probabilities: Tensor, targets: Tensor) -> list[float]:
    """The cut with the best accuracy, or for several labels each one's best F1. A tie goes nearest to 0.5."""
    cuts = torch.tensor(sorted((n / 200 for n in range(1, 200)), key=lambda cut: abs(cut - 0.5))).double()
    if labels.task == "binary":
        probabilities, targets = probabilities[:, 1:], targets.unsqueeze(1)
    chosen = []
    for column, truth in zip(probabilities.t(), targets.t().bool(), strict=True):
        said = column > cuts.unsqueeze(1)  # [cuts, rows]
        f1 = 2 * (said & truth).sum(1) / (said.sum(1) + truth.sum()).clamp(min=1)
        chosen.append(
            round(cuts[((said == truth).sum(1) if labels.task == "binary" else f1).argmax()].item(), 3)
        )
    return chosen


def results_figure(labels: Labels, outputs: Tensor, targets: Tensor, thresholds: Any, stage: str) -> Any:
    """A confusion matrix; one for each label of a multi-label task; a scatter plot for regression."""
    if labels.task == "regression":
        figure = new_figure(5, 5)
        axes = figure.add_subplot(
            xlabel="true", ylabel="predicted", title=literal(f"{labels.names[0]} ({stage})")
        )
        axes.scatter(targets, outputs[:, 0], s=8, alpha=0.4, color=BLUE)
        axes.axline((float(targets[0]),) * 2, slope=1, color="grey", linewidth=1)
        return figure
    decided = labels.decide(outputs, thresholds).long()
    counts = metrics.confusion_matrix(decided, targets.long(), **_shape(labels))
    if labels.task != "multilabel":
        side = min(14, 3.5 + 0.45 * len(labels.names))
        figure = new_figure(side + 0.5, side)
        _draw_matrix(figure.add_subplot(), counts, labels.names, f"Confusion matrix ({stage})")
        return figure
    shown = counts.view(-1, 2, 2)[:48]
    columns = min(len(shown), 4 if len(shown) <= 16 else 8)
    rows = math.ceil(len(shown) / columns)
    figure = new_figure(2.6 * columns, 2.9 * rows + 0.3)
    figure.suptitle(f"Confusion matrices of {len(shown)} of {len(labels.names)} labels ({stage})")
    for number, matrix in enumerate(shown):
        _draw_matrix(
            figure.add_subplot(rows, columns, number + 1), matrix, ["no", "yes"], labels.names[number]
        )
    return figure


def _draw_matrix(axes: Any, counts: Tensor, names: Sequence[str], title: str) -> None:
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true", title=literal(title))
    if len(names) > 60:
        return
    ticks = [literal(name[:24]) for name in names]
    crowded = len(names) > 2 and max(map(len, ticks)) > 4
    axes.set_xticks(range(len(names)), ticks, **({"rotation": 45, "ha": "right"} if crowded else {}))
    axes.set_yticks(range(len(names)), ticks)
    for row, column in torch.ones_like(counts).nonzero().tolist() if len(names) <= 20 else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour)
