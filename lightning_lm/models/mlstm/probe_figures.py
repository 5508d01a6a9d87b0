"""Figures of what a sparse probe found among an mLSTM's units."""

from typing import Any

import numpy as np
from torch import Tensor

from lightning_lm.tasks.classification.probe import Probe
from lightning_lm.viz.figures import BLUE, ORANGE, literal, new_figure


def weights_figure(probe: Probe) -> Any:
    single = probe.labels.task in ("binary", "regression")
    values = (probe.signed() if single else probe.weight.abs().sum(0)).numpy()
    figure = new_figure(9, 3.5)
    axes = figure.add_subplot(xlabel="unit", ylabel="weight" if single else "summed size of weights")
    axes.set_title(f"{np.count_nonzero(values)} of {len(values)} units are used (C = {probe.c:g})")
    axes.vlines(range(len(values)), 0, values, colors=[BLUE if value > 0 else ORANGE for value in values])
    axes.axhline(0, color="grey", linewidth=0.8)
    axes.margins(y=0.12)
    for unit in probe.ranking()[:3].tolist():
        axes.annotate(
            str(unit), (unit, values[unit]), ha="center", va="bottom" if values[unit] > 0 else "top"
        )
    return figure


def unit_figure(probe: Probe, unit: int, values: Tensor, targets: Tensor, stage: str) -> Any:
    """The histogram of one unit's values for each class; for regression, a scatter plot."""
    labels, figure = probe.labels, new_figure(6.5, 4)
    axes = figure.add_subplot(title=f"The top unit ({stage})", xlabel=f"value of unit {unit}", ylabel="rows")
    if labels.task == "regression":
        axes.scatter(values, targets, s=8, alpha=0.4, color=BLUE)
        axes.set_ylabel(literal(labels.names[0]))
        return figure
    bins, two = np.histogram_bin_edges(values.numpy(), 25), len(labels.names) == 2
    for number, name in enumerate(labels.names[:10]):
        rows = targets[:, number] > 0 if labels.task == "multilabel" else targets == number
        style: dict[str, Any] = (
            {"alpha": 0.6, "color": (ORANGE, BLUE)[number]} if two else {"histtype": "step", "linewidth": 1.5}
        )
        axes.hist(values[rows].numpy(), bins.tolist(), label=" " + literal(name), **style)
    axes.legend(frameon=False)
    return figure
