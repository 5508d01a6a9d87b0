"""Choosing, on held-out rows, the probability from which a class is predicted."""

import numpy as np
from torch import Tensor

from lightning_lm.tasks.classification.labels import Labels

#: A class is rare if another has more than this many times its rows.
RARITY = 2
#: A threshold is its class's frequency to one of these powers. 0 gives the likeliest class.
POWERS = [n / 10 for n in range(10)]
#: The best power on most small training sets. It stands until enough held-out rows speak against it.
USUAL_POWER = 0.7
#: A power is chosen on evenly spaced rows that hold about this many probabilities.
MAX_PROBABILITIES = 5_000_000


def has_rare_class(labels: Labels, targets: np.ndarray) -> bool:
    """Each of several labels is a class beside the rows that lack it."""
    if labels.task == "regression":
        return False
    counts = _counts(labels, targets)
    commonest = len(targets) - counts if labels.task == "multilabel" else counts.max()
    return bool(np.any((counts > 0) & (RARITY * counts < commonest)))


def tuned_thresholds(labels: Labels, logits: Tensor, targets: Tensor, how: bool | str) -> list[float] | None:
    """`how` is the value of `tune_thresholds`."""
    if not how or labels.task == "regression":
        return None
    if how == "auto" or labels.task == "multiclass":
        return _by_frequency(labels, logits, targets.numpy())
    return _best_cuts(labels, labels.probabilities(logits).numpy(), targets.numpy())


def _by_frequency(labels: Labels, logits: Tensor, targets: np.ndarray) -> list[float]:
    """Logit adjustment (Menon et al., 2021), at the power that finds the most classes, then by macro F1.

    All classes share the power, since a rare one has too few held-out rows to choose a cut of its own.
    """
    counts = _counts(labels, targets)
    stride = 1 + logits.numel() // MAX_PROBABILITIES
    probabilities, truth = labels.probabilities(logits[::stride]).numpy(), _flags(labels, targets[::stride])

    def thresholds(power: float) -> list[float]:
        own, others = (counts + 1) ** power, (len(targets) - counts + 1) ** power
        cuts = own / (own + others if labels.task == "multilabel" else own.sum())
        return cuts[1 if labels.task == "binary" else 0 :].round(6).tolist()

    def merit(power: float) -> tuple[int, float]:
        f1 = _f1(_flags(labels, labels.decide(probabilities, thresholds(power))), truth)
        doubt = np.mean((counts + 1) ** -0.5)  # about the standard error of an F1 from so few rows
        return int(np.count_nonzero(f1)), f1.mean() - doubt * (power - USUAL_POWER) ** 2

    return thresholds(max(POWERS, key=merit))


def _best_cuts(labels: Labels, probabilities: np.ndarray, targets: np.ndarray) -> list[float]:
    """The cut with the best accuracy, or for several labels each one's best F1. A tie goes nearest to 0.5."""
    cuts = np.array(sorted((n / 200 for n in range(1, 200)), key=lambda cut: abs(cut - 0.5)))
    if labels.task == "binary":
        merits = [((probabilities[:, 1:] > cut) == targets[:, None]).sum(0) for cut in cuts]
    else:
        merits = [_f1(probabilities > cut, targets > 0) for cut in cuts]
    return cuts[np.argmax(merits, axis=0)].tolist()


def _counts(labels: Labels, targets: np.ndarray) -> np.ndarray:
    if labels.task == "multilabel":
        return targets.sum(0, dtype=np.float64)
    return np.bincount(targets, minlength=len(labels.names))


def _flags(labels: Labels, classes: np.ndarray) -> np.ndarray:
    """[rows, classes]"""
    return classes > 0 if labels.task == "multilabel" else classes[:, None] == np.arange(len(labels.names))


def _f1(said: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Of each column. scikit-learn's checks of its input would take most of a search's time."""
    return 2 * (said & truth).sum(0) / np.maximum(said.sum(0) + truth.sum(0), 1)
