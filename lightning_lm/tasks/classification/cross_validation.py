"""Probes on several kinds of features, joined into one linear model by cross-validation.

Each kind gets its own probe and its own C. The model's logits are a weighted sum of theirs, with the
weights that give the least loss on held-out rows. That also calibrates it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.optimize import minimize
from torch import Tensor

from lightning_lm.tasks.classification.calibration import MAX_TEMPERATURE, held_out_loss
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.probe import Features, Probe, fit_linear
from lightning_lm.tasks.classification.splits import originals
from lightning_lm.tasks.classification.texts import Text

FOLDS = 5
#: Folds are scored until this many rows have been held out, so large data needs only one.
ENOUGH_ROWS = 2000
#: Fewer held-out rows decide nothing. Every kind then gets the middle C and an equal share.
MIN_ROWS = 20
#: Up to this many rows, wide features are fitted through their Gram matrix.
MAX_GRAM_ROWS = 2000


@dataclass
class JoinedProbes:
    """The model is `bias`, plus each kind's features times its entry in `weights`."""

    weights: dict[str, Tensor]  # [outputs, F]; a kind whose share is 0 has none
    bias: Tensor
    shares: dict[str, float]
    c_values: dict[str, float]
    #: The rows that were held out, and their logits from fits that did not see them.
    rows: np.ndarray
    logits: Tensor


def make_folds(labels: Labels, texts: Sequence[Text], targets: np.ndarray) -> list[np.ndarray]:
    """The rows that each fold holds out. Classes are dealt evenly, and copies of a text stay together."""
    firsts = originals(texts)
    distinct = np.random.default_rng(0).permutation(sorted(np.unique(firsts).tolist(), key=texts.__getitem__))
    if labels.task in ("binary", "multiclass"):  # the only text of a class is never held out
        distinct = distinct[np.bincount(targets[distinct])[targets[distinct]] > 1]
    dealt = distinct[np.lexsort(targets[distinct].reshape(len(distinct), targets[0].size).T)]
    folds = [np.flatnonzero(np.isin(firsts, dealt[number::FOLDS])) for number in range(FOLDS)]
    needed = math.ceil(ENOUGH_ROWS * FOLDS / len(texts))
    return [rows for rows in folds[:needed] if 0 < len(rows) < len(texts)]


class _Search:
    """The fits of one kind of features."""

    def __init__(self, labels: Labels, x: Features, y: np.ndarray, class_weights: Tensor | None) -> None:
        self.labels, self.features, self.y, self.class_weights = labels, x, y, class_weights
        # Under an L2 penalty only the rows' inner products matter. With L L^T = X X^T, a fit on L [N, N]
        # is the fit on X [N, F], and much faster.
        self.reduced = x.shape[0] < min(x.shape[1], MAX_GRAM_ROWS)
        self.x = x
        self.scale = _known_length(x) if sparse.issparse(x) else 1.0
        if self.reduced:
            wide: Any = x.astype(np.float64)
            gram = (wide @ wide.T).toarray() if sparse.issparse(wide) else wide @ wide.T
            self.x = np.linalg.cholesky(gram + 1e-5 * np.eye(len(gram))).astype(np.float32)

    def held_out_logits(self, c: float, folds: list[np.ndarray]) -> Tensor:
        parts = [torch.zeros(0, len(self.labels.names))]
        for rows in folds:
            others = np.setdiff1d(np.arange(len(self.y)), rows)
            probe = fit_linear(self.labels, self.x[others], self.y[others], c, "l2", self.class_weights)
            parts.append(probe.logits(self._as_new(rows, others)))
        return torch.cat(parts).double()

    def _as_new(self, rows: np.ndarray, others: np.ndarray) -> Features:
        """Held-out rows as a model of the `others` would see them.

        A new text has no columns for its unknown terms, so its known ones make up its whole length.
        """
        if not sparse.issparse(self.features):
            return self.x[rows]
        squares = self.features[rows].power(2)
        known = np.bincount(self.features[others].indices, minlength=squares.shape[1]) > 0
        scales = self.scale * np.sqrt((squares @ np.ones(len(known))) / (squares @ known).clip(1e-12))
        return sparse.diags(scales.astype(np.float32)) @ self.x[rows]

    def fit(self, c: float) -> Probe:
        probe = fit_linear(self.labels, self.x, self.y, c, "l2", self.class_weights)
        weight = probe.weight
        if self.reduced:
            by_row = linalg.solve_triangular(self.x.T, weight.double().numpy().T)  # w = X^T L^-T v
            weight = torch.from_numpy(self.features.T @ by_row).float().t()
        return replace(probe, weight=weight * self.scale)


def _known_length(rows: sparse.csr_matrix) -> float:
    """The mean length of a row without the terms that no other row has.

    The bias was fitted beside known terms of that length, so a new text's are scaled to it.
    """
    shared = np.bincount(rows.indices, minlength=rows.shape[1]) > 1
    return float(np.sqrt(rows.power(2) @ shared).mean())


def _prior_logits(labels: Labels, y: np.ndarray, class_weights: Tensor | None) -> Tensor:
    """What a model with no features would say."""
    targets = torch.from_numpy(y)
    if labels.task == "regression":
        return targets.double().mean().view(1)
    shift = 0 if class_weights is None else class_weights.double().clamp(min=1e-6).log()
    if labels.task == "multilabel":
        return ((targets.double().sum(0) + 1) / (len(y) + 2)).logit() + shift
    logits = (targets.bincount(minlength=len(labels.names)) + 1).double().log() + shift
    return logits - logits.mean()


def _best_mixture(
    labels: Labels, members: list[Tensor], prior: Tensor, targets: Tensor, class_weights: Tensor | None
) -> tuple[np.ndarray, float]:
    """The shares of the members and, last, of the prior; and the loss with them."""
    stacked = torch.stack([*members, prior.expand_as(members[0])], dim=2)  # [N, outputs, members + 1]
    unit = held_out_loss(labels, stacked[:, :, -1], targets, class_weights) or 1.0

    def loss(shares: np.ndarray) -> float:
        return held_out_loss(labels, stacked @ torch.from_numpy(shares), targets, class_weights) / unit

    # The first member always has a say, so that a model never answers from the prior alone.
    bounds = [(1 / MAX_TEMPERATURE, None), *[(0, None)] * (len(members) - 1), (None, None)]
    best = minimize(loss, _equal_shares(len(members)), bounds=bounds)
    return best.x, best.fun


def _equal_shares(members: int) -> np.ndarray:
    return np.append(np.full(members, 1 / members), 0)


def fit_joined(
    labels: Labels,
    features: Mapping[str, Features],
    y: np.ndarray,
    folds: list[np.ndarray],
    c_values: Sequence[float],
    class_weights: Tensor | None = None,
) -> JoinedProbes:
    """`features` are the training rows' by kind, each row of about unit length."""
    rows = np.concatenate([np.zeros(0, dtype=np.int64), *folds])
    targets, prior = torch.from_numpy(y[rows]), _prior_logits(labels, y, class_weights)
    searches = {kind: _Search(labels, x, y, class_weights) for kind, x in features.items()}
    if len(rows) < MIN_ROWS:
        c_values = [c_values[len(c_values) // 2]]

    def loss_alone(trial: tuple[float, Tensor]) -> float:
        return _best_mixture(labels, [trial[1]], prior, targets, class_weights)[1]

    chosen, members = {}, []
    for kind, search in searches.items():
        trials = [(c, search.held_out_logits(c, folds)) for c in c_values]
        chosen[kind], logits = min(trials, key=loss_alone) if len(trials) > 1 else trials[0]
        members.append(logits)
    mixture = _equal_shares(len(members))
    if len(rows) >= MIN_ROWS:
        mixture, _ = _best_mixture(labels, members, prior, targets, class_weights)
    *member_shares, prior_share = mixture.tolist()

    shares = dict(zip(features, member_shares, strict=True))
    probes = {kind: searches[kind].fit(chosen[kind]) for kind, share in shares.items() if share > 0}
    weights = {kind: shares[kind] * probe.weight for kind, probe in probes.items()}
    bias = prior_share * prior + sum(shares[kind] * probe.bias for kind, probe in probes.items())
    logits = prior_share * prior + sum(s * member for s, member in zip(member_shares, members, strict=True))
    return JoinedProbes(weights, bias.float(), shares, chosen, rows, logits.float())
