"""Splitting labelled rows so that every part has its share of each class."""

from collections.abc import Iterable, Mapping

import numpy as np

from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.texts import Text, unescaped

#: A regression's values are cut into this many bands, or into fewer for a small split.
BANDS = 10


def plain(text: Text) -> str:
    """Without the differences of case, spacing and escaping that a copy may have."""
    read = unescaped(text)
    return "\n".join(
        " ".join(part.casefold().split()) for part in ([read] if isinstance(read, str) else read)
    )


def originals(texts: Iterable[Text]) -> np.ndarray:
    """For each row, the first row that has the same text."""
    first: dict[int, int] = {}  # by hash, so that no second copy of the texts is held
    return np.array([first.setdefault(hash(plain(text)), row) for row, text in enumerate(texts)], np.int64)


def strata(labels: Labels, targets: np.ndarray, held_out: int) -> np.ndarray:
    """Each row's class. For several labels that is its rarest one, and for a regression its band."""
    if labels.task == "regression":
        ranks = targets.argsort(kind="stable").argsort()
        return ranks * min(BANDS, held_out) // len(targets)
    if labels.task == "multilabel":
        frequencies = np.where(targets > 0, targets.sum(0), np.inf)
        return np.where(targets.any(1), frequencies.argmin(1), targets.shape[1])
    return targets


def stratified_split(
    classes: np.ndarray, sizes: Mapping[str, int], random: np.random.Generator
) -> dict[str, np.ndarray]:
    """The rows of each part in `sizes`, and of "train", in file order.

    A class keeps a training row. If it has more, each part gets one, even where that exceeds the part's size.
    """
    order = random.permutation(len(classes))
    order = order[classes[order].argsort(kind="stable")]
    _, starts, totals = np.unique(classes[order], return_index=True, return_counts=True)
    place = np.arange(len(order)) - np.repeat(starts, totals)  # of each row within its class
    taken, parts = np.zeros_like(totals), {}
    for name, size in sizes.items():
        quotas = _quotas(totals * size / len(classes), totals - taken - 1, size)
        inside = (np.repeat(taken, totals) <= place) & (place < np.repeat(taken + quotas, totals))
        parts[name], taken = np.sort(order[inside]), taken + quotas
    return {**parts, "train": np.sort(order[place >= np.repeat(taken, totals)])}


def _quotas(shares: np.ndarray, spare: np.ndarray, size: int) -> np.ndarray:
    """Whole numbers near `shares`, by the largest remainder: at least 1, and at most `spare`."""
    quotas = np.minimum(np.maximum(shares.astype(np.int64), 1), spare)
    by_remainder = np.argsort(quotas - shares, kind="stable")
    with_room = by_remainder[(quotas < spare)[by_remainder]]
    quotas[with_room[: max(0, size - quotas.sum())]] += 1
    return quotas
