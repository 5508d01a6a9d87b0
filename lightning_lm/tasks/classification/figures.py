"""The picture of a text classifier's results."""

import math
import textwrap
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import Thresholds, confusion, decisions
from lightning_lm.viz.figures import BLUE, literal, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

#: Up to this many classes, a cell has room for its share and its count.
FEW_CLASSES = 12
_MOST_LABELS = 48


def results_figure(
    labels: Labels, logits: Tensor, targets: Tensor, thresholds: Thresholds, rows_name: str
) -> "Figure":
    """A confusion matrix; one for each label of a multi-label task; a scatter plot for regression."""
    if labels.task == "regression":
        figure = new_figure(5, 5)
        title = literal(f"{labels.names[0]} ({rows_name})")
        axes = figure.add_subplot(xlabel="true", ylabel="predicted", title=title)
        axes.scatter(targets.numpy(), logits[:, 0].numpy(), s=8, alpha=0.4, color=BLUE)
        ends = [float(targets.min()), float(targets.max())]
        axes.plot(ends, ends, color="grey", linewidth=1)
        return figure
    decided, truth = decisions(labels, logits, thresholds)[0], targets.long()
    if labels.task == "multilabel":
        return _label_matrices(labels.names, decided, truth, rows_name)
    names, counts = confusion(labels.names, decided, truth)
    title = "Confusion matrix"
    if names != labels.names:
        title = f"The {len(names) - 1} of {len(labels.names):,} classes with the most errors"
    if len(names) <= FEW_CLASSES:
        names = [textwrap.fill(name, 32) for name in names]
    longest = max(len(line) for name in names for line in name.split("\n"))
    side = min(13, 2.5 + 0.5 * len(names)) + 0.07 * min(longest, 120)  # the matrix and its names
    figure = new_figure(side + 1.5, side + 0.3)
    axes = figure.add_subplot(title=f"{title} ({rows_name})")
    bar = axes.inset_axes((1.03, 0, 0.2 / side, 1))
    figure.colorbar(_draw_matrix(axes, counts, names), bar, label="Share of the true class's rows, %")
    return figure


def _label_matrices(names: list[str], decided: Tensor, truth: Tensor, rows_name: str) -> "Figure":
    shown = min(len(names), _MOST_LABELS)
    columns = min(shown, 4 if shown <= 16 else 8)
    rows = math.ceil(shown / columns)
    figure = new_figure(max(2.6 * columns, 5), 2.7 * rows + 0.3)
    figure.suptitle(f"Confusion matrices of {shown} of {len(names)} labels ({rows_name})")
    for number, name in enumerate(names[:shown]):
        sides, counts = confusion(["no", "yes"], decided[:, number], truth[:, number])
        axes = figure.add_subplot(rows, columns, number + 1, title=literal(textwrap.fill(name, 22)))
        _draw_matrix(axes, counts, sides)
    return figure


def _draw_matrix(axes: "Axes", counts: Tensor, names: list[str]) -> "AxesImage":
    """Each cell is shaded by its share of its row, and says that share."""
    from matplotlib.colors import PowerNorm

    shares, few = 100 * counts / counts.sum(1, keepdim=True).clamp(min=1), len(names) <= FEW_CLASSES
    image = axes.imshow(
        shares.numpy(), cmap="Blues", norm=PowerNorm(0.5, 0, 100)
    )  # so that a small share is visible
    axes.set(xlabel="predicted", ylabel="true")
    ticks, size = list(map(literal, names)), 7 if len(names) > 40 else 10
    crowded = len(names) * max(map(len, ticks)) > 32
    slant: dict[str, Any] = {
        "rotation": 45 if few else 90,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    axes.set_xticks(range(len(names)), ticks, size=size, **(slant if crowded else {}))
    axes.set_yticks(range(len(names)), ticks, size=size)
    for row, column in (
        (torch.ones_like(counts) if few else counts).nonzero().tolist() if len(names) <= 40 else ()
    ):
        share = float(shares[row, column])
        text = f"{percent(share)}%\n{counts[row, column]:,}" if few else percent(share)
        colour = "white" if share > 40 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, size=9)
    return image


def percent(share: float) -> str:
    """A whole percentage, which is 0 or 100 only if the share is."""
    return "<1" if 0 < share < 1 else ">99" if 99 < share < 100 else f"{share:.0f}"
