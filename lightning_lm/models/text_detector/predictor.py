"""Images to the boxes of their lines, for a detector and its export. Importing this imports no torch."""

from collections.abc import Iterable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from PIL import Image
from pydantic import PositiveInt

from lightning_lm.core.export.exportable import int8_graph, write_onnx
from lightning_lm.core.options import checked
from lightning_lm.core.prediction import Inputs, Prediction
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource
from lightning_lm.io.memory import Data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.text_detector.regions import Finder
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.pictures.boxes import box_around, join_into_lines
from lightning_lm.tasks.pictures.predictor import explain_pictures, image_inputs, lines_of_pictures
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, Region, in_reading_order

if TYPE_CHECKING:
    from torch import nn

    from lightning_lm.models.text_detector.runner import DetectorRunner


class DetectorPredictor(Predictor):
    runner: "DetectorRunner | Graph"
    fields = ("page", "box", "confidence", "error")
    rows_per_call = 16

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> "nn.Module":
        from lightning_lm.models.text_detector.paddle import network_of
        from lightning_lm.models.text_detector.settings import TextDetectorSettings

        return network_of(TextDetectorSettings.of(arguments))

    def build_runner(self) -> "DetectorRunner":
        from lightning_lm.models.text_detector.runner import DetectorRunner

        return DetectorRunner(self.network, self.forward)

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return image_inputs(source, options)

    def _finder(self) -> Finder:
        if isinstance(runner := self.runner, Graph):
            return Finder(lambda images: runner({"images": images}))
        return runner.finder()

    def regions(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]:
        """Lines, or the words and pieces of them, in no order."""
        check_at_least(64 * 64, max_pixels=max_pixels)
        return self._finder()(image, max_pixels)

    def _lines(self, image: Image.Image, max_pixels: int) -> list[Prediction]:
        regions, lines = self.regions(image, max_pixels), []
        for line in join_into_lines([region.box for region in regions]):
            box = box_around(np.concatenate([regions[n].box for n in line]))
            lines.append(Prediction("", min(regions[n].score for n in line), box=box.tolist()))
        return in_reading_order(lines, image)

    @checked()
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
        model = self._in_int8 if int8 else self
        return lines_of_pictures(images, partial(model._lines, max_pixels=max_pixels))

    @checked()
    def explain(
        self,
        output: storage.Location,
        *,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        limit: PositiveInt = 12,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        """Draw the boxes on the first `limit` pictures of `input`."""
        if input is None:
            raise UserError("Say which pictures to show: input= a picture or a folder.")
        find = partial(self._lines, max_pixels=max_pixels)
        explain_pictures(output, input, ReadOptions(**data or {}), limit, find)

    def export_onnx(self, output: storage.Location, *, int8: bool = False) -> None:
        """One file with the graph and the card, which `lightning_lm.load` runs without torch.

        Args:
            int8: Store and compute the large layers in 8 bits.
        """
        write_onnx(self, output, int8)

    @cached_property
    def _in_int8(self) -> Self:
        return self.from_graph(int8_graph(self))

    def probe(self) -> np.ndarray:
        random, shapes = np.random.default_rng(0), ((1, 3, 64, 160), (2, 3, 96, 32))
        batches = (random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes)
        return np.concatenate([self._finder().probabilities(images).ravel() for images in batches])

    def onnx_model(self) -> tuple[Any, dict[str, str]]:
        return cast("DetectorRunner", self.runner).onnx_model(), {}

    def quantize(self, model: Any) -> Any:
        from lightning_lm.models.text_detector.int8 import quantized  # Its drawn pages need SciPy.

        return quantized(model)
