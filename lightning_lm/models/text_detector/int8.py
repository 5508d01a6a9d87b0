"""A detector's ONNX graph in 8 bits."""

import random
from typing import Any

import numpy as np

from lightning_lm.core.export.int8 import with_int8_convolutions
from lightning_lm.models.text_detector.pages import draw_page
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.pixels import scaled_batch
from lightning_lm.tasks.pictures.styles import SyntheticText
from lightning_lm.tasks.pictures.vocabulary import manual_words

CALIBRATION_PAGES = 32


def quantized(model: Any) -> Any:
    """Calibrated on synthetic pages, which are the same on every machine."""
    text = SyntheticText(Charset(PRINTABLE), 32, "RGB", bundled_fonts(), manual_words(), bool)
    pages = (draw_page(text, (256, 256), random.Random(seed), False) for seed in range(CALIBRATION_PAGES))
    return with_int8_convolutions(model, (scaled_batch([np.asarray(page.image)]) for page in pages))
