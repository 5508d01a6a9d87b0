"""Crops, or whole pictures, to text."""

import logging
import os
from collections.abc import Iterable, Sequence
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor

from lightning_lm.core.loading import load
from lightning_lm.core.predictor import Prediction, Predictor
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, read_image
from lightning_lm.io.memory import Data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.scene_text.crops import CropReader, is_no_single_line
from lightning_lm.models.scene_text.heads import AttentionHead
from lightning_lm.models.scene_text.network import SceneTextConfig, SceneTextNetwork, usual_widening
from lightning_lm.models.scene_text.preprocess import to_batch
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.models.scene_text.runtime import Int8Encoder, to_onnx
from lightning_lm.models.scene_text.sheet import Entry, write_sheet
from lightning_lm.signatures import from_arguments
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.zoo import DETECTOR, RECOGNIZER
from lightning_lm.tasks.pictures.predictor import (
    FindLines,
    PicturePredictor,
    each_image,
    explain_pictures,
    lines_of_pictures,
)
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, MIN_CONFIDENCE, Detector, Read, rank, read_lines
from lightning_lm.tasks.pictures.sources import open_sets
from lightning_lm.viz.figures import is_page

log = logging.getLogger(__name__)
PIXELS_AT_ONCE = 20_000_000  # Crops are opened until they have this many, and then read.
WHOLE_PICTURE = (
    "A picture looks like more than one line of text, but is read as one. Add detect=true to find its lines."
)


class SceneTextPredictor(PicturePredictor):
    fields = ("prediction", "confidence", "error")
    rows_per_call = 512
    network: SceneTextNetwork

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> SceneTextNetwork:
        return SceneTextNetwork(from_arguments(SceneTextConfig, arguments))

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        predictor = super().from_stored(model)
        predictor.network.fold_norms()
        return predictor

    def fields_for(self, options: dict[str, Any]) -> tuple[str, ...]:
        fields = list(self.fields)
        if self.network.search:
            fields.insert(2, "character_confidences")
        if options.get("detect") or options.get("detector"):
            fields.insert(0, "box")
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
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
            second_look: Read an unsure word again as if it were slanted, bent or on its side. By default
                only a model with `decoding="search"` does.
            detect: Find the text first. Each line then gives a result, in reading order, with its `box`
                and its picture's `index`. A picture with no text gives one with no box.
            detector: A checkpoint, a DBNet in ONNX, or a loaded detector. It implies `detect`.
            max_pixels: A larger picture is scaled down to this many for the detector.
            min_confidence: A region whose characters are less sure than this on average is not text.
        """
        check_choice("value of detect", detect, (True, False))
        read = self.reader(batch_size, allow, rotations, int8, second_look)
        if detect or detector is not None:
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
                results[index] = reading
                if misfit := self._misfit(image, reading):
                    warn_once(misfit)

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
            second_look = self.network.search is not None
        logits = partial(self.logits, bias=self._bias(allow), int8=int8)
        return partial(CropReader(self.network, logits, batch_size, second_look), angles=_angles(rotations))

    def _line_reader(
        self, read: Read, detector: storage.Location | Detector | None, max_pixels: int, min_confidence: float
    ) -> FindLines:
        check_at_least(0.0, min_confidence=min_confidence)
        if not isinstance(detector, Detector):
            name = os.fspath(detector or DETECTOR)
            if name not in self._detectors:
                self._detectors[name] = load(name, device=self.device, dtype=self.compute_dtype)
            if not isinstance(loaded := self._detectors[name], Detector):
                raise UserError(f"detector={name} is of the family {loaded.card.family}, and finds no text.")
            detector = loaded
        if not self.network.preprocess.any_width:
            log.warning(self._too_narrow())
        regions = detector.regions
        return lambda image: read_lines(image, regions(image, max_pixels), read, min_confidence)

    @cached_property
    def _detectors(self) -> dict[str, Predictor]:
        return {}

    def _too_narrow(self) -> str:
        way_out = "model.widen=0.75" if usual_widening(self.card.arguments) else f"checkpoint={RECOGNIZER}"
        return f"This model squeezes a line into the width of a word. For long lines, set {way_out}."

    def _misfit(self, image: Image.Image, reading: Prediction) -> str | None:
        """Why the reading may be noise."""
        shape = self.network.preprocess
        is_photograph = min(image.size) > 300 and rank(reading) < 0.8
        if is_photograph or is_no_single_line(image):
            return WHOLE_PICTURE
        if not shape.any_width and image.width / image.height > 3 * shape.width / shape.height:
            return self._too_narrow()
        return None

    @torch.inference_mode()
    def logits(self, images: Tensor, bias: Tensor | None = None, int8: bool = False) -> Tensor:
        """The network's output for preprocessed images."""
        like = next(self.network.parameters())
        options = {} if bias is None else {"bias": bias.to(like)}
        if int8:
            return self.network.head(self._int8(images).to(like), **options)
        with self.autocast():
            return self.forward(images.to(like), **options)

    @cached_property
    def _int8(self) -> Int8Encoder:
        if self.card.model_class:
            raise UserError(f"int8 would bypass the code of {self.card.model_class}. Leave it out.")
        with torch.inference_mode(False):
            return Int8Encoder(self.network)

    def _bias(self, allow: str | None) -> Tensor | None:
        if allow is None:
            return None
        charset = self.network.charset
        if not isinstance(allow, str) or not allow:
            raise UserError(f"allow must be a string of characters, not {allow!r}.")
        if missing := charset.missing(allow):
            raise UserError(
                f"allow has {missing!r}, which this model cannot read. It reads: {charset.characters}"
            )
        allowed = charset.spell(allow)
        bias = torch.tensor([0 if character in allowed else -torch.inf for character in charset.characters])
        return torch.cat([torch.zeros(self.network.head.reserved), bias])

    def explain(
        self,
        output: storage.Location,
        *,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        limit: int | None = None,
        case_sensitive: bool = True,
        batch_size: int = 32,
        allow: str | None = None,
        int8: bool = False,
        detect: bool = False,
        detector: storage.Location | Detector | None = None,
        max_pixels: int = MAX_PIXELS,
        min_confidence: float = MIN_CONFIDENCE,
    ) -> None:
        """Draw a contact sheet of the 60 worst readings of `input`: errors, then the least sure.

        With `detect`, draw the boxes and readings on its first 12 pictures. `limit` replaces either number.
        """
        is_page(output)  # Refuses another ending before the work is done.
        detect = detect or detector is not None
        if limit is None:
            limit = 12 if detect else 60
        check_at_least(1, limit=limit)
        if input is None:
            raise UserError("Say which images to show: input= an image, a folder or a gt.txt.")
        if detect:
            find = self._line_reader(
                self.reader(batch_size, allow, int8=int8), detector, max_pixels, min_confidence
            )
            explain_pictures(output, input, ReadOptions(**data or {}), limit, find)
            return
        protocol = ScoringProtocol(self.network.charset, case_sensitive)
        found = []
        for images in open_sets(input, ReadOptions(**data or {}), labelled=False):
            sources = map(images.source, range(len(images)))
            for i, result in enumerate(self.predict(sources, batch_size=batch_size, allow=allow, int8=int8)):
                entry = Entry(images.place(i), result, label=None, correct=None)
                if images.label_column is not None:
                    entry.label = images.label(i)
                    reading, label = protocol.pair(result.prediction or "", entry.label)
                    entry.correct = reading == label
                if result.error:
                    entry.correct = False
                found.append((entry, images, i))
        found.sort(key=lambda item: (item[0].correct is not False, item[0].result.confidence or 0))
        for entry, images, i in found[:limit]:
            if not entry.result.error:
                image = images.image(i)
                entry.pictures = (image, self._rectified(image))
        caption = f"Images: {len(found):,}"
        if wrong := sum(entry.correct is False for entry, _, _ in found):
            caption += f", wrong: {wrong:,}"
        caption += (
            ". Errors come first, then the least sure. Left: the crop. Right: after resizing and rectifying."
        )
        write_sheet(output, caption, [entry for entry, _, _ in found[:limit]])

    @torch.inference_mode()
    def _rectified(self, image: Image.Image) -> Image.Image:
        images = to_batch([self.network.preprocess(image)]).to(next(self.network.parameters()))
        pixels = self.network.rectifier(images)[0].permute(1, 2, 0)
        return read_image(((pixels + 1) * 127.5).round().clamp(0, 255).byte().cpu().numpy())

    def export_onnx(self, output: storage.Location) -> None:
        """`images` to `logits`. The metadata holds what is needed to prepare the one and decode the other."""
        head = self.network.head
        try:
            head.stop_early = False  # type: ignore[assignment]
            model = to_onnx(self.network, self.forward, "logits")
        finally:
            head.stop_early = True  # type: ignore[assignment]
        settings = {
            "charset": self.network.charset.characters,
            "head": "attention" if isinstance(head, AttentionHead) else "ctc",
            "reserved_classes": head.reserved,
            **vars(self.network.preprocess),
        }
        for key, value in settings.items():
            model.metadata_props.add(key=key, value=str(value))
        storage.write_bytes(output, model.SerializeToString())


def _angles(rotations: Any) -> list[int]:
    listed = [rotations] if type(rotations) is int else rotations
    if not isinstance(listed, list | tuple) or not all(type(angle) is int for angle in listed):
        raise UserError(f"rotations must list whole degrees, like [90,180,270], not {rotations!r}.")
    return list(dict.fromkeys(angle % 360 for angle in (0, *listed)))
