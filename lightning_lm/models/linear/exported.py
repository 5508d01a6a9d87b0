"""A TF-IDF or few-shot classifier's ONNX export."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_lm.models.linear.form import FORM, form_features
from lightning_lm.models.linear.packing import unpack_card
from lightning_lm.store.card import Card
from lightning_lm.store.families import family_of
from lightning_lm.tasks.classification.classifier import ArrayEncoder, ExportedClassifier
from lightning_lm.tasks.classification.texts import as_read
from lightning_lm.tasks.classification.tfidf import Tfidf


class LinearEncoder:
    def __init__(self, card: Card) -> None:
        terms, packed = card.arguments.get("terms"), card.arguments.get("encoder")
        self.tfidf = None if terms is None else Tfidf.from_bytes(terms)
        self.inner: ArrayEncoder | None = None
        if packed is not None:
            self.inner_card = unpack_card(packed)
            self.inner = family_of(self.inner_card.family).part("exported").build_encoder(self.inner_card)

    def arrays(self, texts: Sequence[Any]) -> dict[str, np.ndarray]:
        """The encoder's own inputs and `form`; and each text's `terms` and `term_weights`, padded with 0."""
        arrays = {}
        if self.inner is not None:
            arrays = {
                **self.inner.arrays(as_read(texts, self.inner_card.arguments)),
                FORM: form_features(texts),
            }
        if self.tfidf is not None:
            rows = self.tfidf.transform(texts)
            counts = np.diff(rows.indptr)
            filled = np.arange(max(1, counts.max())) < counts[:, None]
            terms, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
            terms[filled], weights[filled] = rows.indices, rows.data
            arrays |= {"terms": terms, "term_weights": weights}
        return arrays


class ExportedLinear(ExportedClassifier):
    @staticmethod
    def build_encoder(card: Card) -> LinearEncoder:
        return LinearEncoder(card)
