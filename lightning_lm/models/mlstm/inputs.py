"""The inputs of an mLSTM and of its export: `bytes` and `lengths`, in int64."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lightning_lm.models.mlstm.cleaning import cleaned_bytes, padded_bytes
from lightning_lm.models.mlstm.settings import MLSTMClassifierSettings, MLSTMSettings
from lightning_lm.tasks.classification.encoder import TextEncoder
from lightning_lm.tasks.classification.texts import Text


def _arrays(settings: MLSTMSettings, texts: Sequence[Text]) -> dict[str, np.ndarray]:
    arrays = padded_bytes(cleaned_bytes(texts, settings))
    return {name: array.astype(np.int64) for name, array in arrays.items()}


def text_encoder(settings: MLSTMSettings, batch_size: int = 32) -> TextEncoder:
    unescape_html = isinstance(settings, MLSTMClassifierSettings) and settings.unescape_html
    return TextEncoder(partial(_arrays, settings), unescape_html, batch_size)
