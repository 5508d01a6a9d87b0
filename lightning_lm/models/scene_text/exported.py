"""A recognizer's ONNX export, which maps `images` to `logits`, and its form in 8 bits."""

import random
from typing import Any

import numpy as np

from lightning_lm.core.export.exported import Exported
from lightning_lm.core.export.int8 import with_int8_convolutions, with_int8_products
from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError
from lightning_lm.models.scene_text import greedy
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.models.scene_text.reader import TextReader
from lightning_lm.models.scene_text.search import Search
from lightning_lm.store.graphs import Graph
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


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(2, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(2, keepdims=True))


class ExportedRecognizer(TextReader, Exported):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        notes, arguments = graph.metadata, self.card.arguments
        height, width, in_channels = (int(notes[name]) for name in ("height", "width", "in_channels"))
        self.preprocess = Preprocess(height, width, in_channels, notes["resize"], float(notes["widen"]))
        self.charset = Charset(notes["charset"], arguments.get("charset_repeats", False))
        self.reserved, self.attends = int(notes["reserved_classes"]), notes["head"] == "attention"
        self.search = None
        if arguments.get("decoding") == "search":
            self.search = Search(notes["charset"], arguments.get("lexicon"))

    def readings(self, images: np.ndarray, bias: np.ndarray | None, int8: bool) -> list[Prediction]:
        if "head" in self.card.objects:
            raise UserError(
                f"The export gives the logits of {self.card.objects['head']}, but not its decoder."
            )
        if bias is not None and self.attends:
            raise self.cannot("take allow= with the attention head")
        logits = self.at_precision(int8).graph({"images": images})
        scores = _log_softmax(logits if bias is None else logits + bias)
        if self.search:
            return list(map(self.search, np.nan_to_num(np.exp(scores))))
        decode = greedy.until_end if self.attends else greedy.collapse_ctc
        rows, confidences = decode(scores.max(2), scores.argmax(2), self.reserved)
        return list(map(Prediction, map(self.charset.decode, rows), confidences))

    def probe(self) -> np.ndarray:
        logits = (self.graph({"images": images}) for images in self.trial_batches())
        return np.concatenate([np.exp(_log_softmax(each)).ravel() for each in logits])

    def quantize(self, model: Any) -> Any:
        return quantized(model, self.preprocess)
