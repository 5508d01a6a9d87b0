"""Crops, or whole pictures, to text: for a recognizer and its export alike. Nothing here imports torch."""

import logging
import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from lightning_lm.core.loading import load
from lightning_lm.core.prediction import BasePredictor, Prediction
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, read_image
from lightning_lm.io.memory import Data
from lightning_lm.models.scene_text.crops import CropReader, is_no_single_line, turned
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.models.scene_text.search import Search
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.store.zoo import DETECTOR, RECOGNIZER
from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.predictor import (
    FindLines,
    PicturePredictor,
    each_image,
    lines_of_pictures,
)
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, MIN_CONFIDENCE, Detector, Read, rank, read_page

log = logging.getLogger(__name__)
PIXELS_AT_ONCE = 20_000_000  # Crops are opened until they have this many, and then read.
WHOLE_PICTURE = (
    "The image looks like more than one line of text. Add detect=true to find its lines, or min_confidence=0 "
    "to read it as one."
)


class TextReader(PicturePredictor):
    fields = ("prediction", "confidence", "error")
    rows_per_call = 512
    preprocess: Preprocess
    charset: Charset
    search: Search | None
    #: How many classes come before the characters.
    reserved: int

    def readings(self, images: np.ndarray, bias: np.ndarray | None, int8: bool) -> list[Prediction]:
        """Of preprocessed images. `bias` [classes] is added to the logits."""
        raise NotImplementedError

    def trial_batches(self) -> list[np.ndarray]:
        """Noise, in two sizes where the model takes them."""
        shape, random = self.preprocess, np.random.default_rng(0)
        sizes = (3, shape.width), (1, shape.width + 5 * shape.height if shape.any_width else shape.width)
        return [
            random.uniform(-1, 1, (rows, shape.in_channels, shape.height, width)).astype(np.float32)
            for rows, width in sizes
        ]

    def _load_detector(self, name: str) -> BasePredictor:
        return load(name)

    def fields_for(self, options: dict[str, Any]) -> tuple[str, ...]:
        fields = list(self.fields)
        if self.search:
            fields.insert(2, "character_confidences")
        if options.get("detect") or options.get("detector"):
            fields[:0] = "page", "box"
        return tuple(fields)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource] | Data,
        *,
        batch_size: int = 32,
        allow: str | None = None,
        rotations: Sequence[int] = (),
        int8: bool = False,
        second_look: bool | None = None,
        detect: bool = False,
        detector: storage.Location | Detector | None = None,
        max_pixels: int = MAX_PIXELS,
        min_confidence: float = MIN_CONFIDENCE,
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
                only a model with `decoding="search"` does.
            detect: Find the text first. Each line then gives a result, in reading order, with its `box`,
                its `page` and its image's `index`. A page with no text gives one with no box.
            detector: A checkpoint, a DBNet in ONNX, or a loaded detector. It implies `detect`.
            max_pixels: How many the detector sees at once. A larger image is scaled down, or cut into tiles.
            min_confidence: A region whose characters are less sure than this on average is not text.
                Without `detect`, an image that is as unsure and looks like a whole picture gets an `error`.
        """
        check_choice("value of detect", detect, (True, False))
        check_at_least(0.0, min_confidence=min_confidence)
        read = self.reader(batch_size, allow, rotations, int8, second_look)
        if detect or detector is not None:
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

    def reader(
        self,
        batch_size: int = 32,
        allow: str | None = None,
        rotations: Sequence[int] = (),
        int8: bool = False,
        second_look: bool | None = None,
    ) -> Read:
        """A function from a list of crops to their readings, with the options of `predict`."""
        check_at_least(1, batch_size=batch_size)
        check_choice("value of int8", int8, (True, False))
        check_choice("value of second_look", second_look, (True, False, None))
        if second_look is None:
            second_look = self.search is not None
        read = partial(self.readings, bias=self._bias(allow), int8=int8)
        return partial(CropReader(self.preprocess, read, batch_size, second_look), angles=_angles(rotations))

    def _line_reader(
        self, read: Read, detector: storage.Location | Detector | None, max_pixels: int, min_confidence: float
    ) -> FindLines:
        check_at_least(0.0, min_confidence=min_confidence)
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

    @cached_property
    def _detectors(self) -> dict[str, BasePredictor]:
        return {}

    def _too_narrow(self) -> str:
        widen = SceneTextSettings.of(self.card.arguments).usual_widening()
        way_out = f"model.widen={widen}" if widen else f"checkpoint={RECOGNIZER}"
        return f"This model squeezes a line into the width of a word. For long lines, set {way_out}."

    def _is_squeezed(self, image: Image.Image) -> bool:
        shape = self.preprocess
        return not shape.any_width and image.width / image.height > 3 * shape.width / shape.height

    def _bias(self, allow: str | None) -> np.ndarray | None:
        if allow is None:
            return None
        charset = self.charset
        if not isinstance(allow, str) or not allow:
            raise UserError(f"allow must be a string of characters, not {allow!r}.")
        if missing := charset.missing(allow):
            raise UserError(
                f"allow has {missing!r}, which this model cannot read. It reads: {charset.characters}"
            )
        allowed = charset.spell(allow)
        barred = [0 if character in allowed else -np.inf for character in charset.characters]
        return np.array([0] * self.reserved + barred, np.float32)


def _is_whole_picture(image: Image.Image, angles: list[int], sureness: float, min_confidence: float) -> bool:
    if min(image.size) > 300 and sureness < min_confidence / 2:  # a photograph
        return True
    return sureness < min_confidence and all(is_no_single_line(turned(image, angle)) for angle in angles)


def _angles(rotations: Any) -> list[int]:
    listed = [rotations] if type(rotations) is int else rotations
    if not isinstance(listed, list | tuple) or not all(type(angle) is int for angle in listed):
        raise UserError(f"rotations must list whole degrees, like [90,180,270], not {rotations!r}.")
    return list(dict.fromkeys(angle % 360 for angle in (0, *listed)))
