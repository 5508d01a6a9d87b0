"""Word images to text."""

import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_lm.core.predictor import Inputs, Prediction, Predictor
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource, Readable, is_image_name, read_image
from lightning_lm.io.memory import Data, is_data
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.scene_text.heads import AttentionHead
from lightning_lm.models.scene_text.network import SceneTextConfig, SceneTextNetwork
from lightning_lm.models.scene_text.preprocess import by_width, to_batch
from lightning_lm.models.scene_text.runtime import Int8Encoder, to_onnx
from lightning_lm.models.scene_text.sheet import Entry, write_sheet
from lightning_lm.models.scene_text.sources import open_sets
from lightning_lm.signatures import from_arguments
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.pictures.protocol import ScoringProtocol
from lightning_lm.viz.figures import is_page


class SceneTextPredictor(Predictor):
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

    def read(self, source: Source, options: ReadOptions) -> Inputs:
        sets = open_sets(source, options, labelled=False)
        columns = list(dict.fromkeys(column for images in sets for column in images.row(0)))
        rows = ((images.row(i), images.source(i)) for images in sets for i in range(len(images)))
        return Inputs(columns, [images.name for images in sets], rows)

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource] | Data,
        *,
        batch_size: int = 32,
        allow: str | None = None,
        rotations: Sequence[int] = (),
        int8: bool = False,
    ) -> list[Prediction]:
        """One result for each image. An image that cannot be read gets its `error`, and no text.

        Args:
            images: Paths, Pillow images, arrays, open files or their bytes; one of those; a folder or a glob;
                or a table with a column of them, such as a DataFrame.
            allow: The only characters that may be read.
            rotations: Counter-clockwise turns in degrees to try as well. The surest reading wins.
            int8: Run in 8 bits through ONNX Runtime, on the CPU.
        """
        check_at_least(1, batch_size=batch_size)
        check_choice("value of int8", int8, (True, False))
        angles, bias = _angles(rotations), self._bias(allow)
        results: list[Prediction] = []
        pending = iter(_each(images))
        while True:
            views: dict[int, np.ndarray] = {}  # Keyed by result and angle. Only these small copies are kept.
            start = len(results)
            for index, source in enumerate(islice(pending, 8 * batch_size), start):
                try:
                    image = read_image(source)
                except UserError as error:
                    results.append(Prediction(None, error=str(error)))
                    continue
                results.append(Prediction(""))
                for angle in angles:
                    views[360 * index + angle] = self.network.preprocess(_turned(image, angle))
            if len(results) == start:
                return results
            for keys in by_width(views, batch_size):
                logits = self.logits(to_batch([views[key] for key in keys]), bias, int8)
                for key, text, confidence in zip(keys, *self.network.decode(logits), strict=True):
                    best = results[key // 360]
                    if best.confidence is None or _rank(text, confidence) > _rank(
                        best.prediction, best.confidence
                    ):
                        best.prediction, best.confidence = text, confidence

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
        bias = torch.full((len(charset),), -torch.inf)
        bias[charset.encode(allow)] = 0
        return torch.cat([torch.zeros(self.network.head.reserved), bias])

    def explain(
        self,
        output: storage.Location,
        *,
        input: Source | None = None,
        data: dict[str, Any] | None = None,
        limit: int = 60,
        case_sensitive: bool = False,
        batch_size: int = 32,
        allow: str | None = None,
        int8: bool = False,
    ) -> None:
        """Draw a contact sheet of the `limit` worst readings of `input`: errors, then the least sure."""
        is_page(output)  # Refuses another ending before the work is done.
        check_at_least(1, limit=limit)
        if input is None:
            raise UserError("Say which images to show: input= an image, a folder or a gt.txt.")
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


def _each(images: Any) -> Iterable[ImageSource]:
    """A table, folder, glob or list file stands for its images; anything else single is one image."""
    single = str | bytes | bytearray | memoryview | os.PathLike | Image.Image | Readable
    if isinstance(images, Mapping) and any(isinstance(value, single) for value in images.values()):
        images = [images]  # one row
    if isinstance(images, str | os.PathLike):
        name = os.fspath(images)
        if is_image_name(name) and not glob.has_magic(name) and not storage.is_folder(name):
            return [name]
    elif isinstance(images, np.ndarray):
        is_one = images.ndim in (0, 2) or (images.ndim == 3 and images.shape[2] <= 4)
        return [images] if is_one else images
    elif not is_data(images):
        return images if isinstance(images, Iterable) and not isinstance(images, single) else [images]
    return (each.source(i) for each in open_sets(images, labelled=False) for i in range(len(each)))


def _angles(rotations: Any) -> list[int]:
    listed = [rotations] if type(rotations) is int else rotations
    if not isinstance(listed, list | tuple) or not all(type(angle) is int for angle in listed):
        raise UserError(f"rotations must list whole degrees, like [90,180,270], not {rotations!r}.")
    return list(dict.fromkeys(angle % 360 for angle in (0, *listed)))


def _turned(image: Image.Image, angle: int) -> Image.Image:
    if not angle:
        return image
    return image.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=image.getpixel((0, 0)))


def _rank(text: str, confidence: float) -> float:
    """A product of probabilities favours short texts, and a word on its side reads as a letter or two."""
    return confidence ** (1 / len(text)) if text else 0
