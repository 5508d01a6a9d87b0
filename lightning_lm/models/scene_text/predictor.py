"""Crops or whole images to text, for a recognizer and its export alike. Importing this imports no torch."""

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from PIL import Image
from pydantic import NonNegativeFloat, PositiveInt

from lightning_lm.core.export.exportable import int8_graph, write_onnx
from lightning_lm.core.loading import load
from lightning_lm.core.options import checked
from lightning_lm.core.prediction import Inputs, Prediction
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, read_image
from lightning_lm.io.memory import Data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.scene_text.crops import CropReader, is_no_single_line, turned
from lightning_lm.models.scene_text.decoder import Decoder, log_softmax
from lightning_lm.models.scene_text.int8 import quantized
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.models.scene_text.sheet import write_worst
from lightning_lm.store.graphs import Graph
from lightning_lm.store.zoo import DETECTOR, RECOGNIZER
from lightning_lm.tasks.pictures.predictor import (
    FindLines,
    each_image,
    explain_pictures,
    image_inputs,
    lines_of_pictures,
)
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, MIN_CONFIDENCE, Detector, Read, rank, read_page
from lightning_lm.tasks.pictures.sources import open_sets
from lightning_lm.viz.figures import is_page

if TYPE_CHECKING:
    from torch import nn

    from lightning_lm.models.scene_text.runner import RecognizerRunner
    from lightning_lm.store.folder import StoredModel

log = logging.getLogger(__name__)
PIXELS_AT_ONCE = 20_000_000  # Crops are opened until they have this many, and then read.
WHOLE_PICTURE = (
    "The image looks like more than one line of text. Add detect=true to find its lines, or min_confidence=0 "
    "to read it as one."
)


class RecognizerPredictor(Predictor):
    fields = ("prediction", "confidence", "error")
    rows_per_call = 512
    runner: "RecognizerRunner | Graph"

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.decoder = (
            Decoder.of_graph(self.runner) if isinstance(self.runner, Graph) else self.runner.decoder()
        )
        self.preprocess = self.decoder.preprocess
        self._detectors: dict[str, Predictor] = {}

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> "nn.Module":
        from lightning_lm.models.scene_text.network import SceneTextNetwork

        return SceneTextNetwork(SceneTextSettings.of(arguments))

    def build_runner(self) -> "RecognizerRunner":
        from lightning_lm.models.scene_text.runner import RecognizerRunner

        return RecognizerRunner(self.network, self.forward)

    @classmethod
    def from_stored(cls, model: "StoredModel") -> Self:
        predictor = super().from_stored(model)
        predictor.network.fold_norms()
        return predictor

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        return image_inputs(source, options)

    def logits(self, images: np.ndarray, bias: np.ndarray | None = None, int8: bool = False) -> np.ndarray:
        """Of preprocessed images. `bias` [classes] is added, by the head if that chooses as it goes."""
        run = self._int8_runner if int8 else self.runner
        if bias is None:
            return run({"images": images})
        if self.decoder.head == "ctc":
            return run({"images": images}) + bias
        self.torch_runner("take allow= with this head")
        return run({"images": images, "bias": bias})

    @cached_property
    def _int8_runner(self) -> Callable[[dict[str, np.ndarray]], np.ndarray]:
        if isinstance(self.runner, Graph):
            return int8_graph(self)
        return partial(self.runner.after, self.runner.int8_encoder(self.card))

    def fields_for(self, options: dict[str, Any]) -> tuple[str, ...]:
        fields = list(self.fields)
        if self.decoder.search:
            fields.insert(2, "character_confidences")
        if options.get("detect") or options.get("detector"):
            fields[:0] = "page", "box"
            fields.insert(-1, "unreadable")
        return tuple(fields)

    @checked()
    def predict(
        self,
        images: ImageSource | Iterable[ImageSource] | Data,
        *,
        batch_size: PositiveInt = 32,
        allow: str | None = None,
        rotations: Sequence[int] = (),
        int8: bool = False,
        second_look: bool | None = None,
        detect: bool = False,
        detector: storage.Location | Detector | None = None,
        max_pixels: int = MAX_PIXELS,
        min_confidence: NonNegativeFloat = MIN_CONFIDENCE,
    ) -> list[Prediction]:
        """One result for each image. An image that cannot be read gets its `error`, and no text.

        Args:
            images: Paths, Pillow images, arrays, open files or their bytes; one of those; a folder or a glob;
                or a table with a column of them, such as a DataFrame.
            allow: The only characters that may be read.
            rotations: Counter-clockwise turns in degrees to try as well. The surest reading wins.
                `detect` needs none.
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
            second_look: Read an unsure word again as if it were slanted, bent or on its side. By default
                only a model with `decoding="search"` does, and not with `detect`.
            detect: Find the text first. Each line then gives a result, in reading order, with its `box`,
                its `page` and its image's `index`. A page with no text gives one with no box.
            detector: A checkpoint, a DBNet in ONNX, or a loaded detector. It implies `detect`.
            max_pixels: How many the detector sees at once. A larger image is scaled down, or cut into tiles.
            min_confidence: A region whose characters are less sure than this on average is not text.
                A digit that stands alone needs two thirds of it.
                Without `detect`, an image that is as unsure and looks like a whole picture gets an `error`.
        """
        detect = detect or detector is not None
        if second_look is None:  # On pages it triples the readings and gains no words.
            second_look = self.decoder.search is not None and not detect
        read = self.reader(batch_size, allow, rotations, int8, second_look)
        if detect:
            read = self.reader(batch_size, allow, (), int8, second_look)  # It finds each line's own turn.
            return lines_of_pictures(images, self._line_reader(read, detector, max_pixels, min_confidence))
        results: list[Prediction] = []
        pending, warn_once = iter(each_image(images)), cache(log.warning)
        while True:
            start, crops, pixels = len(results), {}, 0
            for source in islice(pending, 8 * batch_size):
                try:
                    crops[len(results)] = image = read_image(source)
                except UserError as error:
                    results.append(Prediction(None, error=str(error)))
                    continue
                results.append(Prediction(""))
                if (pixels := pixels + image.width * image.height) > PIXELS_AT_ONCE:
                    break
            if len(results) == start:
                return results
            for (index, image), reading in zip(crops.items(), read(list(crops.values())), strict=True):
                is_noise = _is_whole_picture(image, _angles(rotations), rank(reading), min_confidence)
                results[index] = Prediction(None, error=WHOLE_PICTURE) if is_noise else reading
                if self._is_squeezed(image):
                    warn_once(self._too_narrow())

    @checked()
    def reader(
        self,
        batch_size: PositiveInt = 32,
        allow: str | None = None,
        rotations: Sequence[int] = (),
        int8: bool = False,
        second_look: bool = False,
    ) -> Read:
        """A function from a list of crops to their readings, with the options of `predict`."""
        bias = self.decoder.bias(allow)

        def read(images: np.ndarray) -> list[Prediction]:
            return self.decoder(self.logits(images, bias, int8))

        return partial(CropReader(self.preprocess, read, batch_size, second_look), angles=_angles(rotations))

    def _line_reader(
        self, read: Read, detector: storage.Location | Detector | None, max_pixels: int, min_confidence: float
    ) -> FindLines:
        if not isinstance(detector, Detector):
            name = os.fspath(detector or DETECTOR)
            if name not in self._detectors:
                self._detectors[name] = self._load_detector(name)
            if not isinstance(loaded := self._detectors[name], Detector):
                raise UserError(f"detector={name} is of the family {loaded.card.family}, and finds no text.")
            detector = loaded
        if not self.preprocess.any_width:
            log.warning(self._too_narrow())
        find = partial(detector.regions, max_pixels=max_pixels)
        return partial(read_page, find=find, read=read, min_confidence=min_confidence)

    def _load_detector(self, name: str) -> Predictor:
        if isinstance(self.runner, Graph) or name.lower().endswith(".onnx"):  # which runs on the CPU
            return load(name)
        return load(name, device=self.device, dtype=self.runner.compute_dtype)

    def _too_narrow(self) -> str:
        widen = SceneTextSettings.of(self.card.arguments).usual_widening()
        way_out = f"model.widen={widen}" if widen else f"checkpoint={RECOGNIZER}"
        return f"This model squeezes a line into the width of a word. For long lines, set {way_out}."

    def _is_squeezed(self, image: Image.Image) -> bool:
        shape = self.preprocess
        return not shape.any_width and image.width / image.height > 3 * shape.width / shape.height

    @checked()
    def explain(
        self,
        output: storage.Location,
        *,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        limit: PositiveInt | None = None,
        case_sensitive: bool = True,
        batch_size: PositiveInt = 32,
        allow: str | None = None,
        int8: bool = False,
        detect: bool = False,
        detector: storage.Location | Detector | None = None,
        max_pixels: int = MAX_PIXELS,
        min_confidence: NonNegativeFloat = MIN_CONFIDENCE,
    ) -> None:
        """Draw a contact sheet of the 60 worst readings of `input`: errors, then the least sure.

        With `detect`, draw the boxes and readings on its first 12 pictures. `limit` replaces either number.
        """
        runner = cast("RecognizerRunner", self.torch_runner("explain its results"))
        is_page(output)  # Refuses another ending before the work is done.
        detect = detect or detector is not None
        if limit is None:
            limit = 12 if detect else 60
        if input is None:
            raise UserError("Say which images to show: input= an image, a folder or a gt.txt.")
        if detect:
            find = self._line_reader(
                self.reader(batch_size, allow, int8=int8), detector, max_pixels, min_confidence
            )
            explain_pictures(output, input, ReadOptions(**data or {}), limit, find)
            return
        read = partial(self.predict, batch_size=batch_size, allow=allow, int8=int8, min_confidence=0)
        sets = open_sets(input, ReadOptions(**data or {}), labelled=False)
        protocol = ScoringProtocol(self.decoder.charset, case_sensitive)
        write_worst(output, sets, read, protocol, runner.rectified, limit)

    def export_onnx(self, output: storage.Location, *, int8: bool = False) -> None:
        """One file with the graph, the card and the charset, which `lightning_lm.load` runs without torch.

        Args:
            int8: Store and compute the large layers in 8 bits.
        """
        write_onnx(self, output, int8)

    def probe(self) -> np.ndarray:
        """For noise, in two sizes where the model takes them."""
        shape, random = self.preprocess, np.random.default_rng(0)
        sizes = (3, shape.width), (1, shape.width + 5 * shape.height if shape.any_width else shape.width)
        batches = (random.uniform(-1, 1, (rows, shape.in_channels, shape.height, w)) for rows, w in sizes)
        logits = (self.logits(images.astype(np.float32)) for images in batches)
        return np.concatenate([np.exp(log_softmax(each)).ravel() for each in logits])

    def onnx_model(self) -> tuple[Any, dict[str, str]]:
        runner = cast("RecognizerRunner", self.runner)
        return runner.traced(runner.module, "logits"), self.decoder.metadata()

    def quantize(self, model: Any) -> Any:
        return quantized(model, self.preprocess)


def _is_whole_picture(image: Image.Image, angles: list[int], sureness: float, min_confidence: float) -> bool:
    if min(image.size) > 300 and sureness < min_confidence / 2:  # a photograph
        return True
    return sureness < min_confidence and all(is_no_single_line(turned(image, angle)) for angle in angles)


def _angles(rotations: Any) -> list[int]:
    listed = [rotations] if type(rotations) is int else rotations
    if not isinstance(listed, list | tuple) or not all(type(angle) is int for angle in listed):
        raise UserError(f"rotations must list whole degrees, like [90,180,270], not {rotations!r}.")
    return list(dict.fromkeys(angle % 360 for angle in (0, *listed)))
