"""What TF-IDF and a linear model score on a run's own rows: the least that a network should beat."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor

from lightning_lm.tasks.classification.cross_validation import fit_joined, make_folds
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.texts import Text
from lightning_lm.tasks.classification.tfidf import C_VALUES, Tfidf

#: The baseline learns from a random sample that is within both limits.
MAX_ROWS, MAX_CHARACTERS = 10_000, 3_000_000
#: With more classes, a text gets the class of the nearest mean vector, which needs no dense weights.
MAX_CLASSES = 200
ROWS_PER_STEP = 1024


def sample_rows(lengths: np.ndarray) -> np.ndarray:
    """The training rows that the baseline learns from."""
    order = np.random.default_rng(0).permutation(len(lengths))[:MAX_ROWS]
    count = np.searchsorted(np.cumsum(lengths[order]), MAX_CHARACTERS, side="right")
    return order[: max(count, 100)]


class Baseline:
    """The model of `recipe=tfidf`. For pairs it reads both texts as one, and their cosine."""

    def __init__(
        self, labels: Labels, texts: Sequence[Text], targets: np.ndarray, class_weights: Tensor | None = None
    ) -> None:
        self.by_means = labels.task == "multiclass" and len(labels.names) > MAX_CLASSES
        self.tfidf = Tfidf.fit(list(map(_joined, texts)), 1 if self.by_means else len(labels.names))
        features = self._features(texts)
        #: The logits and targets of the rows that cross-validation held out.
        self.held_out: tuple[Tensor, Tensor] | None = None
        if self.by_means:
            places = (targets, np.arange(len(texts)))
            members = sparse.csr_matrix(
                (np.ones(len(texts), np.float32), places), (len(labels.names), len(texts))
            )
            self.weight, self.bias = normalize(members @ features).T.tocsr(), torch.zeros(1)
        else:
            fit = fit_joined(
                labels,
                {"tfidf": features},
                targets,
                make_folds(labels, texts, targets),
                C_VALUES,
                class_weights,
            )
            self.weight, self.bias = fit.weights["tfidf"].numpy().T, fit.bias
            if len(fit.rows):
                self.held_out = fit.logits, torch.from_numpy(targets[fit.rows])

    def _features(self, texts: Sequence[Text]) -> sparse.csr_matrix:
        features = self.tfidf.transform(list(map(_joined, texts)))
        if isinstance(texts[0], str):
            return features
        first, second = (self.tfidf.transform([text[side] for text in texts]) for side in (0, 1))
        return sparse.hstack([features, sparse.csr_matrix(first.multiply(second).sum(1))], format="csr")

    def logits(self, texts: Sequence[Text]) -> Tensor:
        logits = torch.empty(len(texts), self.weight.shape[1])
        for start in range(0, len(texts), ROWS_PER_STEP):
            product = self._features(texts[start : start + ROWS_PER_STEP]) @ self.weight
            if self.by_means:
                product = product.toarray()
            logits[start : start + ROWS_PER_STEP] = torch.from_numpy(product) + self.bias
        return logits


def _joined(text: Text) -> str:
    return text if isinstance(text, str) else " ".join(text)
