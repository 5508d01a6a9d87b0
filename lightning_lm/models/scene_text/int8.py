"""A recognizer's ONNX graph in 8 bits."""

import random
from typing import Any

from lightning_lm.core.export.int8 import with_int8_convolutions, with_int8_products
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.pixels import scaled_batch
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import manual_words

CALIBRATION_IMAGES = 64


def quantized(model: Any, shape: Preprocess) -> Any:
    """Calibrated on synthetic words, the same on every machine, so no reading depends on earlier inputs."""
    words = SyntheticWords(Charset(PRINTABLE), shape.height, shape.mode, bundled_fonts(), manual_words())
    rng = random.Random(0)
    batches = (
        scaled_batch([shape(words.sample(rng)[0], fixed_width=True) for _ in range(8)])
        for _ in range(CALIBRATION_IMAGES // 8)
    )
    return with_int8_convolutions(with_int8_products(model), batches)
