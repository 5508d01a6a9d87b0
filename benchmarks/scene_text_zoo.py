"""`bench suite=scene_text_zoo`: the zoo's recognizers against PP-OCRv6 small, from files' bytes to text.

The peer is the ONNX file in the `rapidocr` package, in the faster stock engine and batches of like shape.
Where that package is absent, `scene-text-small` stands in as the peer of one `info_` case.
"""

import importlib.util
import io
import math
import random
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from lightning_lm import load
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.sources import open_sets
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import manual_words

from .harness import Engine, Result, Settings, against_fastest, stock_engines, stock_session

HEIGHT = 48


def run(settings: Settings) -> Iterator[Result]:
    files = [_jpeg(image) for image in _crops(settings, 4 if settings.quick else 256)]
    base = load("scene-text-base")
    work: dict[str, Callable[[], object]] = {
        "read_large": partial(load("scene-text-large").predict, files),
        "read_base": partial(base.predict, files),
        "info_base_one_look": partial(base.predict, files, second_look=False),
        "info_small": partial(load("scene-text-small").predict, files),
    }
    peers: dict[str, Callable[[], object]]
    if (package := importlib.util.find_spec("rapidocr")) and package.origin:
        graph = next(Path(package.origin).parent.rglob("*v6*rec*.onnx")).read_bytes()
        symbols = [
            "",
            *stock_session(graph).get_modelmeta().custom_metadata_map["character"].splitlines(),
            " ",
        ]
        peers = {
            f"PP-OCRv6 small in {name}": partial(_paddle, engine, symbols, files)
            for name, engine in stock_engines(graph).items()
        }
    else:
        work, peers = {"info_base": work["read_base"]}, {"scene-text-small": work["info_small"]}
    work = {case: each for case, each in work.items() if settings.wants(case)}
    yield from against_fastest(work, peers, len(files), "crops/s", rounds=1 if settings.quick else 5)


def _crops(settings: Settings, count: int) -> list[Image.Image]:
    """A sample of `data.train`, or else synthetic words."""
    rng = random.Random(0)
    if settings.data is None:
        words = SyntheticWords(Charset(PRINTABLE), fonts=bundled_fonts(), words=manual_words())
        return [words.sample(rng)[0] for _ in range(count)]
    rows = [(images, i) for images in open_sets(settings.data, labelled=False) for i in range(len(images))]
    return [images.image(i) for images, i in rng.sample(rows, min(count, len(rows)))]


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=95)
    return file.getvalue()


def _paddle(engine: Engine, symbols: list[str], files: list[bytes]) -> list[str]:
    """Each batch is padded only to its own widest crop, and not to the 320 pixels that rapidocr takes."""
    images = [Image.open(io.BytesIO(file)).convert("RGB") for file in files]
    scaled = (each.resize((max(math.ceil(HEIGHT * each.width / each.height), 16), HEIGHT)) for each in images)
    pixels = sorted(map(np.asarray, scaled), key=lambda each: each.shape[1])
    texts = []
    for start in range(0, len(pixels), 8):
        group = pixels[start : start + 8]
        batch = np.zeros((len(group), 3, HEIGHT, group[-1].shape[1]), np.float32)
        for row, each in zip(batch, group, strict=True):
            row[:, :, : each.shape[1]] = each[:, :, ::-1].transpose(2, 0, 1) / 127.5 - 1
        for best in engine({"x": batch}).argmax(2):
            texts.append("".join(symbols[i] for i in best[np.diff(best, prepend=0) != 0]))
    return texts
