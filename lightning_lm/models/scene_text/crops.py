"""Crops to readings: batches by shape, turns, and a second look at a word that may be slanted or bent."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lightning_lm.core.prediction import Prediction
from lightning_lm.models.scene_text.preprocess import Preprocess, by_width
from lightning_lm.tasks.pictures.pixels import scaled_batch
from lightning_lm.tasks.pictures.reading import rank

UNSURE = 0.4  # A word below this confidence gets a second look,
STRIPS = 8  # for which it is cut into this many upright strips that slide up or down.
_X = np.linspace(-0.5, 0.5, STRIPS + 1)
#: Where the middle of the text may run, from -0.5 to 0.5 of the room that it has: up, down, and two arches.
PATHS = (-_X, _X, 4 * _X**2 - 0.5, 0.5 - 4 * _X**2)
BAND = 0.7  # the share of the crop's height that such text fills


@dataclass(frozen=True)
class CropReader:
    """`read` is the network and its decoder, as a function of a batch."""

    preprocess: Preprocess
    read: Callable[[np.ndarray], list[Prediction]]
    batch_size: int = 32
    second_look: bool = False

    def __call__(self, images: Sequence[Image.Image], angles: Sequence[int] = (0,)) -> list[Prediction]:
        """`angles` are counter-clockwise turns in degrees. The surest reading wins."""
        results = [Prediction("") for _ in images]
        views = ((n, turned(image, angle)) for n, image in enumerate(images) for angle in angles)
        self._improve(results, views)
        if self.second_look:
            unsure = [
                n for n, each in enumerate(results) if each.prediction and (each.confidence or 0) < UNSURE
            ]
            tall = [n for n in unsure if images[n].height > 1.2 * images[n].width]
            # A character or two look like others when they are turned.
            self._improve(results, ((n, turned(images[n], a)) for n in tall for a in (90, 270)), shortest=3)
            self._improve(results, ((n, view) for n in unsure for view in self._straightenings(images[n])))
        return results

    def _improve(
        self, results: list[Prediction], views: Iterable[tuple[int, Image.Image]], shortest: int = 0
    ) -> None:
        owners, pixels = [], {}
        for key, (owner, view) in enumerate(views):
            owners.append(owner)
            pixels[key] = self.preprocess(view)
        for keys in by_width(pixels, self.batch_size, self.preprocess.width):
            readings = self.read(scaled_batch([pixels[key] for key in keys]))
            for key, reading in zip(keys, readings, strict=True):
                best = results[owners[key]]
                if best.confidence is None or (
                    len(reading.prediction) >= shortest and rank(reading) > rank(best)
                ):
                    results[owners[key]] = reading

    def _straightenings(self, image: Image.Image) -> list[Image.Image]:
        shape = self.preprocess
        if not image.height / 1.2 <= image.width <= 5 * image.height:
            return []
        size = (shape.width, round(shape.height / BAND))
        image = image.convert(shape.mode).resize(size, Image.Resampling.BICUBIC)
        return [_straightened(image, path, shape.height) for path in PATHS]


def _straightened(image: Image.Image, path: np.ndarray, height: int) -> Image.Image:
    xs = np.linspace(0, image.width, STRIPS + 1).round().astype(int).tolist()
    tops = ((path + 0.5) * (image.height - height)).tolist()
    mesh = [
        ((x0, 0, x1, height), (x0, y0, x0, y0 + height, x1, y1 + height, x1, y1))
        for x0, x1, y0, y1 in zip(xs, xs[1:], tops, tops[1:], strict=False)
    ]
    return image.transform((image.width, height), Image.Transform.MESH, mesh, Image.Resampling.BILINEAR)


def turned(image: Image.Image, angle: int) -> Image.Image:
    if not angle:
        return image
    return image.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=image.getpixel((0, 0)))


def is_no_single_line(image: Image.Image) -> bool:
    """Whether the picture has several bands of print on a plain ground, or one that it dwarfs."""
    if image.height < 40:
        return False
    grey = np.asarray(image.convert("L").resize((min(image.width, 256), min(image.height, 512))), np.int16)
    detail = np.abs(np.diff(grey, axis=1)).sum(1)
    detail -= detail.min()  # a frame crosses every row
    inked = np.concatenate([[False], detail > 0.08 * detail.max(), [False]])
    starts, ends = np.flatnonzero(np.diff(inked)).reshape(-1, 2).T
    heights = (ends - starts)[(starts > 0) & (ends < len(grey))]  # not the lines that a crop cuts through
    if not len(heights) or heights.max() < max(5, (ends - starts).max() / 2):
        return False
    return (heights > 0.5 * heights.max()).sum() > 1 or heights.max() < len(grey) / 5
