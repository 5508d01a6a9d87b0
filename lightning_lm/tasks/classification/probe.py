"""A probe: a linear model on fixed features, for any task."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import sklearn
import torch
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from torch import Tensor

from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import MONITORS, class_scores
from lightning_lm.tasks.classification.thresholds import tuned_thresholds

Features: TypeAlias = np.ndarray | sparse.csr_matrix  # [N, F]
Rows = tuple[Tensor, Tensor]  # features and targets
Penalty = Literal["l1", "l2"]
#: The squared hinge loss needs about this many times the penalty that the logistic loss does.
SVM_PENALTY = 30
#: scikit-learn 1.10 brings the first, and deprecates the second.
L1_SOLVER = "auto" if tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10) else "liblinear"


@dataclass
class Probe:
    labels: Labels
    weight: Tensor  # [outputs, F]
    bias: Tensor
    c: float

    def logits(self, features: Features) -> Tensor:
        return torch.from_numpy(features @ self.weight.numpy().T) + self.bias

    def score(self, features: Tensor, targets: Tensor, tune_thresholds: bool | str = False) -> float:
        logits = self.logits(features.double().numpy())
        if tune_thresholds != "auto" or self.labels.task == "regression":
            return class_scores(self.labels, logits, targets)[MONITORS[self.labels.task]]
        thresholds = tuned_thresholds(self.labels, logits, targets, "auto")
        return class_scores(self.labels, logits, targets, thresholds)["f1_macro"]

    def signed(self) -> Tensor:
        """Each feature's pull towards the last class, or towards the first of several labels."""
        exclusive = self.labels.task in ("binary", "multiclass")
        return self.weight[-1] - self.weight[0] if exclusive else self.weight[0]

    def ranking(self) -> Tensor:
        return self.weight.abs().sum(0).argsort(descending=True, stable=True)


def fit_probe(
    labels: Labels,
    train: Rows,
    val: Rows,
    c_values: Sequence[float],
    weights: Tensor | None,
    tune_thresholds: bool | str = False,
) -> Probe:
    """The sparse probe of the first C with the best validation score."""
    x, y = train[0].double().numpy(), train[1].numpy()
    probes = [fit_linear(labels, x, y, c, "l1", weights) for c in c_values]
    return max(probes, key=lambda probe: np.nan_to_num(probe.score(*val, tune_thresholds), nan=-math.inf))


def fit_linear(
    labels: Labels, x: Features, y: np.ndarray, c: float, penalty: Penalty, weights: Tensor | None = None
) -> Probe:
    """Logistic or least-squares regression. `c` is the inverse strength of the penalty.

    Under "l1", several classes are fitted one against the rest.
    """
    count = len(labels.names)
    class_weights = np.ones(count) if weights is None else weights.numpy()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the weakest penalties; validation judges them
        warnings.filterwarnings("ignore", "The number of unique classes|.*[Ll]ine [Ss]earch")
        if labels.task == "regression":
            fits = [_least_squares(x, y, c, penalty)]
        elif labels.task == "multilabel":
            columns = zip(y.T > 0, class_weights, strict=True)
            fits = [_logistic(x, on, c, penalty, np.where(on, weight, 1)) for on, weight in columns]
        elif labels.task == "binary":
            fits = [np.zeros(x.shape[1] + 1), _logistic(x, y == 1, c, penalty, class_weights[y])]
        elif penalty == "l2" and len(np.unique(y)) > 2:
            fits = list(_multiclass(x, y, c, class_weights))
        else:
            fits = [_logistic(x, y == number, c, penalty, class_weights[y]) for number in range(count)]
    fitted = torch.from_numpy(np.stack(fits)).float()
    return Probe(labels, fitted[:, :-1], fitted[:, -1], float(c))


# Each of these gives the coefficients, then the intercept. To multiply the rows' weights by `c` is to set
# scikit-learn's `C`, whose name differs between releases.


def _logistic(
    x: Features, positive: np.ndarray, c: float, penalty: Penalty, row_weights: np.ndarray
) -> np.ndarray:
    if positive.all() or not positive.any():
        return np.append(np.zeros(x.shape[1]), math.log(len(positive) + 1) * (1 if positive.any() else -1))
    if penalty == "l1":
        model = LogisticRegression(l1_ratio=1.0, solver=L1_SOLVER, tol=1e-3, random_state=0)
    else:
        model = LogisticRegression(solver="newton-cg")
    model.fit(x, positive, sample_weight=c * row_weights)
    return np.append(model.coef_[0], model.intercept_)


def _multiclass(x: Features, y: np.ndarray, c: float, class_weights: np.ndarray) -> np.ndarray:
    model = LogisticRegression(solver="newton-cg")
    if sparse.issparse(x):  # on sparse features an SVM is as accurate, and several times as fast
        model = LinearSVC(C=1 / SVM_PENALTY, tol=0.1, random_state=0)
    model.fit(x, y, sample_weight=c * class_weights[y])
    fits = np.zeros((len(class_weights), x.shape[1] + 1), dtype=np.float32)
    fits[:, -1] = model.intercept_.min() - math.log(len(y) + 1)  # for a class that has no row
    fits[model.classes_] = np.column_stack([model.coef_, model.intercept_])
    return fits


def _least_squares(x: Features, y: np.ndarray, c: float, penalty: Penalty) -> np.ndarray:
    if penalty == "l1":
        model = Lasso(alpha=1 / (c * len(y)), precompute=True, tol=1e-3).fit(x, y)
    else:
        model = Ridge(alpha=1 / c).fit(x, y)
    return np.append(model.coef_, model.intercept_)
