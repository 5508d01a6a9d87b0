"""The text detector as a Lightning module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.models.text_detector.data import collate
from lightning_lm.models.text_detector.network import TextDetectorConfig, TextDetectorNetwork
from lightning_lm.models.text_detector.regions import Finder
from lightning_lm.models.text_detector.scores import line_counts, summary
from lightning_lm.models.text_detector.targets import detection_loss


class TextDetector(BaseModule):
    family = "text_detector"
    task_name = "text detection"
    throughput_unit = "images"
    monitor = ("detection_f1", "max")
    architecture = ("channels",)

    def __init__(
        self,
        channels: int = 32,
        *,
        optimizer: dict[str, Any] | None = None,
        schedule: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        self.record_arguments(channels=channels)
        self.network = TextDetectorNetwork(TextDetectorConfig(channels))
        self.seen_counts = RowMetric(3)

    def collator(self) -> Callable[..., dict[str, Tensor]]:
        return collate

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        images, targets = batch_values(batch, "images", "targets")
        loss = detection_loss(self(images), targets)
        self.log("train_loss", loss, prog_bar=True, batch_size=len(images))
        return loss

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return (
            batch if "picture" in batch else super().transfer_batch_to_device(batch, device, dataloader_idx)
        )

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        picture = batch["picture"]
        regions = Finder(self)(picture.image())
        self.seen_counts.update(torch.tensor([line_counts([r.box for r in regions], picture.marks)]))

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        counts = self.seen_counts.gather(self)
        return summary("detection", counts.sum(0).tolist()) if len(counts) else {}
