"""The inputs of a TF-IDF or few-shot classifier's export."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lightning_lm.models.linear.form import FORM, form_features
from lightning_lm.models.linear.packing import unpack_card
from lightning_lm.models.linear.settings import FewShotSettings, TfidfSettings
from lightning_lm.store.families import family_of
from lightning_lm.tasks.classification.encoder import TextEncoder
from lightning_lm.tasks.classification.tfidf import Tfidf


def _arrays(inner: TextEncoder | None, tfidf: Tfidf | None, texts: Sequence[Any]) -> dict[str, np.ndarray]:
    """The encoder's own inputs and `form`; and each text's `terms` and `term_weights`, padded with 0."""
    arrays = {}
    if inner is not None:
        arrays = {**inner.arrays(texts), FORM: form_features(texts)}
    if tfidf is not None:
        values, columns, starts = tfidf.rows(texts)
        counts = np.diff(starts)
        filled = np.arange(max(1, counts.max())) < counts[:, None]
        terms, weights = np.zeros(filled.shape, np.int64), np.zeros(filled.shape, np.float32)
        terms[filled], weights[filled] = columns, values
        arrays |= {"terms": terms, "term_weights": weights}
    return arrays


def text_encoder(settings: TfidfSettings) -> TextEncoder:
    inner, tfidf = None, None if settings.terms is None else Tfidf.from_bytes(settings.terms)
    if isinstance(settings, FewShotSettings):
        card = unpack_card(settings.encoder)
        family = family_of(card.family)
        inner = family.part("encoder")(family.part("settings").of(card.arguments))
    return TextEncoder(partial(_arrays, inner, tfidf), settings.unescape_html)
