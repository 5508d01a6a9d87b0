"""Pictures to the boxes of their lines."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from lightning_lm.core.predictor import Prediction
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource
from lightning_lm.io.memory import Data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.text_detector.network import TextDetectorConfig, TextDetectorNetwork
from lightning_lm.models.text_detector.paddle import OnnxNetwork, finder_of
from lightning_lm.signatures import from_arguments
from lightning_lm.tasks.pictures.boxes import box_around, join_into_lines
from lightning_lm.tasks.pictures.predictor import PicturePredictor, explain_pictures, lines_of_pictures
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, Region, in_reading_order


class TextDetectorPredictor(PicturePredictor):
    fields = ("box", "confidence", "error")
    rows_per_call = 16

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> nn.Module:
        if isinstance(arguments.get("onnx"), bytes):
            return OnnxNetwork(arguments["onnx"])
        return TextDetectorNetwork(from_arguments(TextDetectorConfig, arguments))

    def regions(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]:
        """Lines, or the words and pieces of them, in no order."""
        check_at_least(64 * 64, max_pixels=max_pixels)
        return finder_of(self.network)(self._logits)(image, max_pixels)

    @torch.inference_mode()
    def _logits(self, images: Tensor) -> Tensor:
        if isinstance(self.network, OnnxNetwork):
            return self.forward(images)
        with self.autocast():
            return self.forward(images.to(next(self.network.parameters())))

    def _lines(self, image: Image.Image, max_pixels: int) -> list[Prediction]:
        regions, lines = self.regions(image, max_pixels), []
        for line in join_into_lines([region.box for region in regions]):
            box = box_around(np.concatenate([regions[n].box for n in line]))
            lines.append(Prediction("", min(regions[n].score for n in line), box=box.tolist()))
        return in_reading_order(lines, image)

    def predict(
        self, images: ImageSource | Iterable[ImageSource] | Data, *, max_pixels: int = MAX_PIXELS
    ) -> list[Prediction]:
        """A result for each line, in reading order, with its `box` and its picture's `index`.

        Args:
            max_pixels: A larger picture is scaled down to this many.
        """
        return lines_of_pictures(images, partial(self._lines, max_pixels=max_pixels))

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
