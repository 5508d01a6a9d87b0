"""A sparse linear model on fixed features, and pictures of what it found."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import MONITORS, class_scores
from lightning_lm.viz.figures import BLUE, ORANGE, literal, new_figure

Rows = tuple[Tensor, Tensor]  # features [N, F] and targets


@dataclass
class Probe:
    labels: Labels
    weight: Tensor  # [outputs, F]
    bias: Tensor
    c: float

    def score(self, features: Tensor, targets: Tensor) -> float:
        outputs = self.labels.probabilities(features.double() @ self.weight.double().t() + self.bias)
        return class_scores(self.labels, outputs, targets, None)[MONITORS[self.labels.task]]

    def signed(self) -> Tensor:
        """Each feature's pull towards the last class, or towards the first of several labels."""
        exclusive = self.labels.task in ("binary", "multiclass")
        return self.weight[-1] - self.weight[0] if exclusive else self.weight[0]

    def ranking(self) -> Tensor:
        return self.weight.abs().sum(0).argsort(descending=True, stable=True)


def fit_probe(
    labels: Labels, train: Rows, val: Rows, c_values: Sequence[float], weights: Tensor | None
) -> Probe:
    """The first C with the best validation score. Several classes are fitted one against the rest."""
    x, y = train[0].double().numpy(), train[1].numpy()
    class_weights = np.ones(len(labels.names)) if weights is None else weights.numpy()
    probes = []
    for c in c_values:
        if labels.task == "regression":
            fits = [_lasso(x, y, c)]
        elif labels.task == "multilabel":
            fits = [
                _logistic(x, on, c, np.where(on, w, 1)) for on, w in zip(y.T > 0, class_weights, strict=True)
            ]
        else:
            classes = [1] if labels.task == "binary" else range(len(labels.names))
            fits = [np.zeros(x.shape[1] + 1)] * (labels.task == "binary")
            fits += [_logistic(x, y == number, c, class_weights[y]) for number in classes]
        fitted = torch.from_numpy(np.stack(fits)).float()
        probes.append(Probe(labels, fitted[:, :-1], fitted[:, -1], float(c)))
    return max(probes, key=lambda probe: np.nan_to_num(probe.score(*val), nan=-math.inf))


def _logistic(x: np.ndarray, positive: np.ndarray, c: float, row_weights: np.ndarray) -> np.ndarray:
    """The coefficients, then the intercept."""
    from sklearn.linear_model import LogisticRegression

    if positive.all() or not positive.any():
        return np.append(np.zeros(x.shape[1]), math.log(len(x) + 1) * (1 if positive.any() else -1))
    model = LogisticRegression(C=c, l1_ratio=1.0, solver="liblinear", tol=1e-3, random_state=0)
    model.fit(x, positive, sample_weight=row_weights)
    return np.append(model.coef_[0], model.intercept_)


def _lasso(x: np.ndarray, y: np.ndarray, c: float) -> np.ndarray:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import Lasso

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the weakest penalties; validation judges them
        model = Lasso(alpha=1 / (c * len(x)), precompute=True, tol=1e-3).fit(x, y)
    return np.append(model.coef_, model.intercept_)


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
        style = (
            {"alpha": 0.6, "color": (ORANGE, BLUE)[number]} if two else {"histtype": "step", "linewidth": 1.5}
        )
        axes.hist(values[rows].numpy(), bins, label=" " + literal(name), **style)
    axes.legend(frameon=False)
    return figure
