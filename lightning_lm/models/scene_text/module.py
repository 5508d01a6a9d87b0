"""The word recognizer as a Lightning module."""

import logging
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.charset import PRINTABLE
from lightning_lm.models.scene_text.network import SceneTextNetwork, Stage
from lightning_lm.models.scene_text.scores import SUMS, Protocol, summary
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel

log = logging.getLogger(__name__)


class SceneTextRecognizer(BaseModule):
    """Reads the text of a cropped word. Each stage is a name, or an `nn.Module` of your own.

    Args:
        charset: The characters to read, in class order.
        rectifier: "none" or "tps". Images to images.
        extractor: "compact", "vgg", "rcnn" or "resnet". Images to maps [batch, channels, rows, frames].
        sequence: "none", "bilstm" or "residual_lstm". Frames [batch, frames, features] to frames.
        head: "ctc" or "attention". Frames to logits; your own subclasses `SceneTextHead`.
        channels: The width of the extractor's output.
        hidden_size: That of the sequence stage and of the attention head.
        control_points: How many points the TPS rectifier places.
        max_length: The longest text of the attention head. With CTC, `width` sets the limit.
        in_channels: 1 for grey, 3 for colour.
        resize: "stretch", "pad" or "easyocr": how an image is brought to `height` and `width`.
    """

    family = "scene_text"
    task_name = "word recognition"
    throughput_unit = "images"
    monitor = ("word_accuracy", "max")
    architecture = (
        *("charset", "rectifier", "extractor", "sequence", "head", "channels", "hidden_size"),
        *("control_points", "max_length", "height", "width", "in_channels", "resize"),
    )
    network: SceneTextNetwork

    def __init__(
        self,
        charset: str = PRINTABLE,
        *,
        rectifier: Stage = "none",
        extractor: Stage = "compact",
        sequence: Stage = "residual_lstm",
        head: Stage = "ctc",
        channels: int = 192,
        hidden_size: int = 128,
        control_points: int = 20,
        max_length: int = 25,
        height: int = 32,
        width: int = 128,
        in_channels: int = 1,
        resize: str = "stretch",
        optimizer: dict[str, Any] | None = None,
        schedule: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        if charset == "auto":
            raise UserError("charset=auto needs labels: give data.train, or in Python pass data.charset().")
        self.network = SceneTextNetwork(
            charset,
            rectifier=rectifier,
            extractor=extractor,
            sequence=sequence,
            head=head,
            channels=channels,
            hidden_size=hidden_size,
            control_points=control_points,
            max_length=max_length,
            height=height,
            width=width,
            in_channels=in_channels,
            resize=resize,
        )
        self._sums: dict[int, np.ndarray] = {}
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._readings: list[tuple[str, str]] = []

    @classmethod
    def arguments_from_data(cls, data: Any, arguments: dict[str, Any], start: Card | None) -> dict[str, Any]:
        if arguments.get("charset") != "auto":
            return arguments
        charset = data.charset()
        log.info("The labels have %d characters: %s", len(charset), charset[:200])
        return {**arguments, "charset": charset}

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """Move the head's rows to where their characters now stand. New characters start untrained."""
        weights, own, head = dict(model.weights), self.state_dict(), self.network.head
        old, new = model.card.arguments.get("charset", PRINTABLE), self.network.charset.characters
        names = [f"network.head.{name}" for name in head.class_rows]
        if not all(name in weights and len(weights[name]) == head.reserved + len(old) for name in names):
            return {
                k: v for k, v in weights.items() if not k.startswith("network.head.")
            }  # Another kind of head.
        if old == new:
            return weights
        common = [character for character in new if character in old]
        source, target = (
            [*range(head.reserved), *(head.reserved + charset.index(c) for c in common)]
            for charset in (old, new)
        )
        for name in names:
            if weights[name].shape[1:] == own[name].shape[1:]:
                rows = own[name].clone()
                rows[target] = weights[name][source].to(rows)
                weights[name] = rows
        log.info(
            "New charset: %d characters keep their weights, %d are new.", len(common), len(new) - len(common)
        )
        return weights

    def forward(self, images: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        return self.network(images, labels, bias)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        """`images` run from -1 to 1. `labels` [batch, length] are charset positions, padded with -1."""
        loss = self.network.head.loss(self(batch["images"], batch["labels"]), batch["labels"])
        self.log("train_loss", loss, prog_bar=True, batch_size=len(batch["images"]))
        return loss

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        charset = self.network.charset
        protocol = Protocol(charset, self._data.case_sensitive)
        pairs: list[tuple[str | None, str]] = [(None, label) for _, label in batch["unreadable"]]
        self._problems["images cannot be read, and count as errors"] += [
            why for why, _ in batch["unreadable"]
        ]
        for images, labels in batch["groups"]:
            pairs += zip(self.network.decode(self(images))[0], labels, strict=True)
        for reading, label in pairs:
            self._sums[batch["set"]] = self._sums.get(batch["set"], 0) + np.array(
                protocol.counts(reading, label)
            )
            if charset.missing(label):
                self._problems["labels have characters outside the charset, and are scored anyway"].append(
                    repr(label)
                )
            elif not self.network.fits(label):
                self._problems["labels are too long for the model, and are scored anyway"].append(repr(label))
        self._readings = [(reading or "", label) for reading, label in pairs[-4:]]

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        names = self._data.set_names(stage)
        own = np.stack([self._sums.get(number, np.zeros(SUMS)) for number in range(len(names))])
        sums = self.all_gather(torch.tensor(own, dtype=torch.float32)).view(-1, *own.shape).sum(0).cpu()  # type: ignore[union-attr]
        if stage not in self.scores:  # Once, not at every validation.
            for problem, examples in self._problems.items():
                if examples:
                    log.warning("%d %s %s: %s", len(examples), stage, problem, "; ".join(examples[:3]))
        self._sums.clear()
        self._problems.clear()
        results: dict[str, Any] = summary(sums.sum(0).tolist())
        if len(names) > 1:
            results["sets"] = {name: summary(row) for name, row in zip(names, sums.tolist(), strict=True)}
        return results

    def sample(self) -> str | None:
        return "\n".join(f"{label!r} reads as {reading!r}" for reading, label in self._readings) or None
