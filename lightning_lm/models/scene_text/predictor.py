"""Using a trained recognizer: running it, showing its readings, and exporting it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from lightning_lm.core.export.exportable import Exportable
from lightning_lm.core.export.int8 import cached
from lightning_lm.core.export.tracing import trace
from lightning_lm.core.loading import load
from lightning_lm.core.prediction import Prediction
from lightning_lm.core.predictor import Predictor
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.images import read_image
from lightning_lm.io.sources import Source
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.scene_text.exported import ExportedRecognizer, quantized
from lightning_lm.models.scene_text.heads import AttentionHead
from lightning_lm.models.scene_text.network import SceneTextNetwork, to_batch
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.models.scene_text.reader import TextReader
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.models.scene_text.sheet import Entry, write_sheet
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.pictures.predictor import (
    explain_pictures,
)
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, MIN_CONFIDENCE, Detector
from lightning_lm.tasks.pictures.sources import open_sets
from lightning_lm.viz.figures import is_page


class SceneTextPredictor(TextReader, Exportable):
    network: SceneTextNetwork
    exported_class = ExportedRecognizer

    def __init__(self, *parts: Any, **named: Any) -> None:
        super().__init__(*parts, **named)
        self.preprocess, self.charset = self.network.preprocess, self.network.charset
        self.search, self.reserved = self.network.search, self.network.head.reserved

    @staticmethod
    def build_network(arguments: dict[str, Any]) -> SceneTextNetwork:
        return SceneTextNetwork(SceneTextSettings.of(arguments))

    @classmethod
    def from_stored(cls, model: StoredModel) -> Self:
        predictor = super().from_stored(model)
        predictor.network.fold_norms()
        return predictor

    def _load_detector(self, name: str) -> Predictor:
        if name.lower().endswith(".onnx"):  # which runs on the CPU
            return load(name)
        return load(name, device=self.device, dtype=self.compute_dtype)

    def readings(self, images: np.ndarray, bias: np.ndarray | None, int8: bool) -> list[Prediction]:
        barred = None if bias is None else torch.from_numpy(bias)
        return self.network.read(self.logits(torch.from_numpy(images), barred, int8))

    @torch.inference_mode()
    def logits(self, images: Tensor, bias: Tensor | None = None, int8: bool = False) -> Tensor:
        """The network's output for preprocessed images."""
        like = next(self.network.parameters())
        options = {} if bias is None else {"bias": bias.to(like)}
        if int8:
            frames = self._int8_encoder({"images": images.float().cpu().contiguous().numpy()})
            return self.network.head(torch.from_numpy(frames).to(like), **options)
        with self.autocast():
            return self.forward(images.to(like), **options)

    @cached_property
    def _int8_encoder(self) -> Graph:
        """The first three stages. The head stays in torch, where attention can stop early and take a bias."""
        if self.card.model_class:
            raise UserError(
                f"int8 would bypass the code of {self.card.model_class}. Export the model with int8=true, "
                "and predict with the export."
            )

        def make() -> bytes:
            with self.exporting():
                model = self._traced(self.network.encode, "frames")
            return quantized(model, self.preprocess).SerializeToString()

        return Graph(cached(f"frames{self.digest()}", make))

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
            results = self.predict(sources, batch_size=batch_size, allow=allow, int8=int8, min_confidence=0)
            for i, result in enumerate(results):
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
        images = to_batch([self.preprocess(image)]).to(next(self.network.parameters()))
        pixels = self.network.rectifier(images)[0].permute(1, 2, 0)
        return read_image(((pixels + 1) * 127.5).round().clamp(0, 255).byte().cpu().numpy())

    def _traced(self, function: Callable[[Tensor], Tensor], output: str) -> Any:
        example = {"images": torch.from_numpy(self.trial_batches()[0])}
        axes = {0: "batch", 3: "width"} if self.preprocess.any_width else {0: "batch"}
        return trace(self.whole, lambda batch: function(batch["images"]), example, {"images": axes}, [output])

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """A graph takes all of the attention head's steps."""
        head: Any = self.network.head
        head.stop_early = False
        try:
            with super().exporting():
                yield
        finally:
            head.stop_early = True

    def onnx_model(self) -> Any:
        return self._traced(self.forward, "logits")

    def onnx_metadata(self) -> dict[str, str]:
        settings = {
            "charset": self.charset.characters,
            "head": "attention" if isinstance(self.network.head, AttentionHead) else "ctc",
            "reserved_classes": self.reserved,
            **vars(self.preprocess),
        }
        return {key: str(value) for key, value in settings.items()}

    def probe(self) -> np.ndarray:
        logits = (self.logits(torch.from_numpy(images)) for images in self.trial_batches())
        return torch.cat([each.softmax(2).flatten() for each in logits]).cpu().numpy()
