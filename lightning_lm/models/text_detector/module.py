"""The text detector as a Lightning module."""

import random
from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.loader import batch_values
from lightning_lm.core.loading import load
from lightning_lm.core.metrics import MeanLoss, RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.models.text_detector.crops import real_crop
from lightning_lm.models.text_detector.data import CROP_SIZE, collate
from lightning_lm.models.text_detector.paddle import finder_of, network_of
from lightning_lm.models.text_detector.regions import Finder
from lightning_lm.models.text_detector.scores import line_counts, summary, word_counts
from lightning_lm.models.text_detector.settings import TextDetectorSettings
from lightning_lm.models.text_detector.targets import detection_loss
from lightning_lm.store.card import Card
from lightning_lm.store.graphs import Graph
from lightning_lm.store.zoo import DETECTOR, RECOGNIZER
from lightning_lm.tasks.pictures.annotations import MarkedPicture
from lightning_lm.tasks.pictures.reading import Read, Recognizer, read_page


class TextDetector(BaseModule):
    """Finds the lines of text in a picture.

    A batch is a dict of `images` and `targets`, as `collator` makes it.
    """

    family = "text_detector"
    task_name = "text detection"
    throughput_unit = "images"
    monitor = ("detection_f1", "max")
    Settings = TextDetectorSettings
    settings: TextDetectorSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.network = network_of(self.settings)
        self.seen_counts = RowMetric(6)  # for each picture: of its lines, and of its words
        self.seen_loss = MeanLoss()

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        if start is not None and TextDetectorSettings.of(start.arguments).onnx:
            raise UserError(f"A detector in ONNX cannot be trained. Start from init_from={DETECTOR}.")
        return arguments

    def collator(self) -> Callable[..., dict[str, Tensor]]:
        """It takes pairs of an image and its `Mark`s. All have one size, whose sides are multiples of 32."""
        return collate

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """`logits` [batch, 2, H/2, W/2]. `targets` has three maps: core, weights and threshold."""
        return detection_loss(logits, targets)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        images, targets = batch_values(batch, "images", "targets")
        loss = self.loss(self(images), targets)
        self.log("train_loss", loss, prog_bar=True, batch_size=len(images))
        return loss

    @cached_property
    def _read(self) -> Read:
        name = cast(str, self.settings.recognizer)
        recognizer = load(name, device=self.device)
        if not isinstance(recognizer, Recognizer):
            raise UserError(f"{name} is of the family {recognizer.card.family}, and reads no text.")
        return recognizer.reader()

    def _add_loss(self, picture: MarkedPicture) -> None:
        """That of one training crop of the picture, the same at every validation."""
        rng = random.Random(b"".join(mark.points.tobytes() for mark in picture.marks))
        crop = collate([real_crop(picture, CROP_SIZE, rng)])
        logits = self(crop["images"].to(self.device).to(self.dtype))
        self.seen_loss.add(self.loss(logits, crop["targets"].to(self.device)), 1)

    def _finder(self) -> Finder:
        return finder_of(self.network, lambda images: self(images.to(self.device).to(self.dtype)))

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        (picture,) = batch_values(batch, "picture")
        picture.check()
        image, finder = picture.image(), self._finder()
        regions = finder(image)
        words = (0, 0, 0)
        stage = "test" if self.has_trainer() and self.trainer.testing else "val"
        if stage == "val" and not self.settings.onnx:
            self._add_loss(picture)
        if self._reads(stage):
            lines = read_page(image, lambda page: regions if page is image else finder(page), self._read)
            lines = [line for line in lines if line.box]
            boxes, texts = [np.array(line.box) for line in lines], [line.prediction for line in lines]
            words = word_counts(boxes, texts, picture.marks)
        found = line_counts([region.box for region in regions], picture.marks)
        self.seen_counts.update(torch.tensor([[*found, *words]]))

    def _reads(self, stage: str) -> bool:
        return stage.startswith("test") and self.settings.recognizer is not None

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        counts = self.seen_counts.gather(self)
        if not len(counts):
            return {}
        sums = counts.double().sum(0).tolist()
        words = summary("word", sums[3:]) if self._reads(stage) else {}
        return {
            **summary("detection", sums[:3]),
            **words,
            **self.seen_loss.result(self),
            "pictures": len(counts),
        }


class ExportedDetector(TextDetector):
    """For `evaluate`. The graph takes the untrained network's place."""

    def __init__(self, graph: Graph, recognizer: str | None = RECOGNIZER) -> None:
        super().__init__(recognizer=recognizer)
        self.graph = graph

    def _finder(self) -> Finder:
        return Finder(lambda images: self.graph({"images": images}))
