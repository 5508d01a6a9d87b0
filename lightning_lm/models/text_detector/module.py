"""The text detector as a Lightning module."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.loader import batch_values
from lightning_lm.core.loading import load
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.models.text_detector.data import collate
from lightning_lm.models.text_detector.paddle import finder_of
from lightning_lm.models.text_detector.predictor import TextDetectorPredictor
from lightning_lm.models.text_detector.scores import line_counts, summary, word_counts
from lightning_lm.models.text_detector.targets import detection_loss
from lightning_lm.store.card import Card
from lightning_lm.store.zoo import DETECTOR, RECOGNIZER
from lightning_lm.tasks.pictures.reading import Read, Recognizer, read_page


class TextDetector(BaseModule):
    """Finds the lines of text in a picture.

    A batch is a dict of `images` and `targets`, as `collator` makes it.

    Args:
        channels: The width of the first stage. The others have 2, 3 and 4 times as many.
        onnx: The bytes of another program's DBNet, which runs in place of ours and cannot be trained.
        recognizer: The checkpoint that reads a test set's lines, for `word_f1`. None leaves that out.
    """

    family = "text_detector"
    task_name = "text detection"
    throughput_unit = "images"
    monitor = ("detection_f1", "max")
    architecture = ("channels",)
    file_arguments: ClassVar[dict[str, str]] = {"onnx": "detector.onnx"}

    def __init__(
        self,
        channels: int = 32,
        *,
        onnx: bytes | None = None,
        recognizer: str | None = RECOGNIZER,
        optimizer: dict[str, Any] | None = None,
        schedule: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        self.record_arguments(channels=channels, onnx=onnx, recognizer=recognizer)
        self.network = TextDetectorPredictor.build_network({"channels": channels, "onnx": onnx})
        self.seen_counts = RowMetric(6)  # for each picture: of its lines, and of its words

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        if start is not None and start.arguments.get("onnx"):
            raise UserError(f"A detector in ONNX cannot be trained. Start from init_from={DETECTOR}.")
        return arguments

    def collator(self) -> Callable[..., dict[str, Tensor]]:
        """It takes pairs of an image and its `Mark`s. All have one size, whose sides are multiples of 32."""
        return collate

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        images, targets = batch_values(batch, "images", "targets")
        loss = detection_loss(self(images), targets)
        self.log("train_loss", loss, prog_bar=True, batch_size=len(images))
        return loss

    @cached_property
    def _read(self) -> Read:
        recognizer = load(self.hparams["recognizer"], device=self.device)
        if not isinstance(recognizer, Recognizer):
            raise UserError(
                f"{self.hparams['recognizer']} is of the family {recognizer.card.family}, and reads no text."
            )
        return recognizer.reader()

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        (picture,) = batch_values(batch, "picture")
        picture.check()
        image = picture.image()
        finder = finder_of(self.network, lambda images: self(images.to(self.device).to(self.dtype)))
        regions = finder(image)
        words = (0, 0, 0)
        if self._reads("test" if self.has_trainer() and self.trainer.testing else "val"):
            lines = read_page(image, lambda page: regions if page is image else finder(page), self._read)
            boxes, texts = [np.array(line.box) for line in lines], [line.prediction for line in lines]
            words = word_counts(boxes, texts, picture.marks)
        found = line_counts([region.box for region in regions], picture.marks)
        self.seen_counts.update(torch.tensor([[*found, *words]]))

    def _reads(self, stage: str) -> bool:
        return stage.startswith("test") and self.hparams["recognizer"] is not None

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        counts = self.seen_counts.gather(self)
        if not len(counts):
            return {}
        sums = counts.double().sum(0).tolist()
        words = summary("word", sums[3:]) if self._reads(stage) else {}
        return {**summary("detection", sums[:3]), **words, "pictures": len(counts)}
