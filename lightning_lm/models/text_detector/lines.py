"""Pictures to the boxes of their lines, for a detector and its export alike. Nothing here imports torch."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource
from lightning_lm.io.memory import Data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.text_detector.regions import Finder
from lightning_lm.tasks.pictures.boxes import box_around, join_into_lines
from lightning_lm.tasks.pictures.predictor import PicturePredictor, explain_pictures, lines_of_pictures
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, Region, in_reading_order


class LineFinder(PicturePredictor):
    fields = ("page", "box", "confidence", "error")
    rows_per_call = 16

    def finder(self) -> Finder:
        raise NotImplementedError

    def probe(self) -> np.ndarray:
        random, shapes = np.random.default_rng(0), ((1, 3, 64, 160), (2, 3, 96, 32))
        batches = (random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes)
        return np.concatenate([self.finder().probabilities(images).ravel() for images in batches])

    def regions(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]:
        """Lines, or the words and pieces of them, in no order."""
        check_at_least(64 * 64, max_pixels=max_pixels)
        return self.finder()(image, max_pixels)

    def _lines(self, image: Image.Image, max_pixels: int) -> list[Prediction]:
        regions, lines = self.regions(image, max_pixels), []
        for line in join_into_lines([region.box for region in regions]):
            box = box_around(np.concatenate([regions[n].box for n in line]))
            lines.append(Prediction("", min(regions[n].score for n in line), box=box.tolist()))
        return in_reading_order(lines, image)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource] | Data,
        *,
        max_pixels: int = MAX_PIXELS,
        int8: bool = False,
    ) -> list[Prediction]:
        """A result for each line, in reading order, with its `box`, its `page` and its image's `index`.

        Args:
            max_pixels: How many the network sees at once. A larger image is scaled down, or cut into tiles.
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
        """
        return lines_of_pictures(images, partial(self.at_precision(int8)._lines, max_pixels=max_pixels))

    def explain(
        self,
        output: storage.Location,
        *,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        limit: int = 12,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        """Draw the boxes on the first `limit` pictures of `input`."""
        check_at_least(1, limit=limit)
        if input is None:
            raise UserError("Say which pictures to show: input= a picture or a folder.")
        find = partial(self._lines, max_pixels=max_pixels)
        explain_pictures(output, input, ReadOptions(**data or {}), limit, find)
