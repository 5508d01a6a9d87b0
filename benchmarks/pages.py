"""`bench suite=pages`: the zoo's detectors and recognizers against rapidocr, from files' bytes to lines.

The peer runs PP-OCRv6 small in OpenVINO, with no upscaling and no angle classifier. It needs the packages
`rapidocr` and `openvino`. Ours takes the precision that OpenVINO picks for the CPU. `data.train` names marked
pictures, and both sides' `word_f1` on them follows each speed.
"""

import io
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from lightning_lm import load
from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError
from lightning_lm.models.text_detector.pages import draw_page
from lightning_lm.models.text_detector.scores import summary, word_counts
from lightning_lm.store.zoo import DETECTOR
from lightning_lm.tasks.pictures.annotations import MarkedPicture, read_pictures
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.styles import SyntheticText
from lightning_lm.tasks.pictures.vocabulary import manual_words

from .harness import Result, Settings, median_seconds, result

PAGES = 22
CASES = {"scene-text-large": ("read_pages", "info_word_f1"), "scene-text-base": ("info_base", "info_base_f1")}


class RapidOcr:
    def __init__(self) -> None:
        if not (find_spec("rapidocr") and find_spec("openvino")):
            raise UserError("suite=pages needs its peer: pip install rapidocr openvino")
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then reports nothing.
        rapidocr = import_module("rapidocr")
        settings = {
            "Global.use_cls": False,
            "Global.log_level": "error",
            "Det.limit_side_len": 32,  # The shorter side is scaled up to this.
            "EngineConfig.openvino.inference_num_threads": torch.get_num_threads(),
        }
        for part in ("Det", "Rec"):  # the package's own files, so that it downloads none
            (file,) = Path(rapidocr.__path__[0]).rglob(f"*v6_{part.lower()}_small.onnx")
            settings |= {f"{part}.engine_type": rapidocr.EngineType.OPENVINO, f"{part}.model_path": str(file)}
        self.engine = rapidocr.RapidOCR(params=settings)
        precision = import_module("openvino").Core().get_property("CPU", "INFERENCE_PRECISION_HINT")
        self.dtype = torch.float32 if precision.get_type_name() == "f32" else torch.bfloat16

    def __call__(self, file: bytes) -> list[Prediction]:
        found = self.engine(file)
        return [Prediction(text, box=found.boxes[n].tolist()) for n, text in enumerate(found.txts or ())]


def run(settings: Settings) -> Iterator[Result]:
    peer, pictures = RapidOcr(), _pictures(settings, 1 if settings.quick else PAGES)
    files = [_jpeg(picture) for picture in pictures]
    readers = {name: partial(load(name, dtype=peer.dtype).predict, detector=DETECTOR) for name in CASES}
    lines: dict[str, list[list[Prediction]]] = {}

    def read_all(name: str, read: Callable[[bytes], list[Prediction]]) -> None:
        lines[name] = [[line for line in read(file) if line.box] for file in files]

    work = {name: partial(read_all, name, read) for name, read in readers.items()}
    work["peer"] = partial(read_all, "peer", peer)
    seconds = median_seconds(work, 1 if settings.quick else 3)
    for name, (speed, quality) in CASES.items():
        speeds = len(files) / seconds[name], len(files) / seconds["peer"]
        yield result(speed, *speeds, "pages/s", precision=str(peer.dtype))
        yield result(quality, _word_f1(lines[name], pictures), _word_f1(lines["peer"], pictures), "F1")


def _word_f1(pages: list[list[Prediction]], pictures: list[MarkedPicture]) -> float:
    counts = [
        word_counts(
            [np.array(line.box) for line in lines], [line.prediction for line in lines], picture.marks
        )
        for lines, picture in zip(pages, pictures, strict=True)
    ]
    return summary("word", np.sum(counts, 0).tolist())["word_f1"]


def _pictures(settings: Settings, count: int) -> list[MarkedPicture]:
    """Evenly spread over `data.train`, or else synthetic pages."""
    if settings.data is not None:
        pictures = read_pictures(settings.data)
        return pictures[:: max(len(pictures) // count, 1)][:count]
    text = SyntheticText(Charset(PRINTABLE), 32, "RGB", bundled_fonts(), manual_words(), bool)
    pages = (draw_page(text, (800, 600), random.Random(seed), hinted=True) for seed in range(count))
    return [MarkedPicture("a synthetic page", page.image, page.marks) for page in pages]


def _jpeg(picture: MarkedPicture) -> bytes:
    picture.image().convert("RGB").save(file := io.BytesIO(), "JPEG", quality=95)
    return file.getvalue()
