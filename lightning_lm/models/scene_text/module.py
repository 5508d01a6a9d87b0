"""The word recognizer as a Lightning module."""

import logging
from collections import defaultdict
from typing import Any, ClassVar

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError
from lightning_lm.io.sources import Source
from lightning_lm.models.scene_text.collator import ImageCollator
from lightning_lm.models.scene_text.crops import CropReader
from lightning_lm.models.scene_text.data import SceneTextData
from lightning_lm.models.scene_text.network import SceneTextConfig, SceneTextNetwork, Stage
from lightning_lm.models.scene_text.preprocess import usual_widening
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.models.scene_text.scores import SUMS, counts, summary
from lightning_lm.models.scene_text.search import make_lexicon
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset, read_charset

log = logging.getLogger(__name__)


class SceneTextRecognizer(BaseModule):
    """Reads the text of a cropped word or line. Each stage is a name, or an `nn.Module` of your own.

    A batch is a dict of `images` and `labels`, as `collator` makes it.

    Args:
        charset: The characters to read, in class order. `for_data` also takes a file of them, "auto" for
            those of the labels, and "extend" for the checkpoint's and then the labels' others.
        rectifier: "none" or "tps". Images to images.
        extractor: "compact", "deep_compact", "vgg", "rcnn" or "resnet".
            Images to maps [batch, channels, rows, frames].
        sequence: "none", "bilstm", "residual_lstm" or "mixer_lstm".
            Frames [batch, frames, features] to frames.
        head: "ctc" or "attention". Frames to logits; your own subclasses `SceneTextHead`.
        channels: The width of the extractor's output.
        hidden_size: That of the sequence stage and of the attention head.
        control_points: How many points the TPS rectifier places.
        max_length: The longest text of the attention head. With CTC, `width` sets the limit.
        in_channels: 1 for grey, 3 for colour.
        resize: "stretch", "pad" or "easyocr": how an image is brought to `height` and `width`.
        widen: The share of its aspect ratio that a long crop keeps. With 0 it is squeezed into `width`.
            `for_data` also takes "auto": 0.75 where the stages allow it.
        charset_repeats: Whether `charset` may hold a character twice, as some converted models' do.
        decoding: "greedy", or for CTC "search", which also gives each character's confidence.
        lexicon: Texts or word lists. The search prefers their words where the network is unsure.
        freeze_backbone: Keep the rectifier and the extractor as they are, with their batch statistics.
        freeze_norms: Keep the batch statistics of `init_from`. It is faster, and suits batches that differ.
    """

    family = "scene_text"
    task_name = "word recognition"
    throughput_unit = "images"
    monitor = ("word_accuracy", "max")
    architecture = (
        *("charset", "rectifier", "extractor", "sequence", "head", "channels", "hidden_size"),
        *("control_points", "max_length", "height", "width", "in_channels", "resize", "widen"),
        *("charset_repeats", "decoding", "lexicon"),
    )
    file_arguments: ClassVar[dict[str, str]] = {"lexicon": "lexicon.tsv"}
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
        widen: float = 0.0,
        charset_repeats: bool = False,
        decoding: str = "greedy",
        lexicon: Source | bytes | None = None,
        freeze_backbone: bool = False,
        freeze_norms: bool = False,
        optimizer: dict[str, Any] | None = None,
        schedule: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        if charset in ("auto", "extend"):
            raise UserError(
                f"charset={charset} needs labels: give data.train, or in Python pass data.charset()."
            )
        config = SceneTextConfig(
            charset=charset,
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
            widen=widen,
            charset_repeats=charset_repeats,
            decoding=decoding,
            lexicon=lexicon if lexicon is None or isinstance(lexicon, bytes) else make_lexicon(lexicon),
        )
        self.record_arguments(**vars(config), freeze_backbone=freeze_backbone, freeze_norms=freeze_norms)
        self.network = SceneTextNetwork(config)
        if freeze_backbone:
            self.network.rectifier.eval().requires_grad_(False)
            self.network.extractor.eval().requires_grad_(False)
        if freeze_norms:
            self.network.fix_statistics()
        self.seen_sums = RowMetric(1 + SUMS)  # for each batch: its set, and its sums
        self._set_names: list[str] = []
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._readings: list[tuple[str, str]] = []

    def collator(self) -> ImageCollator:
        return ImageCollator(self.network.preprocess, self.network.charset, self.network.fits)

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        before = start.arguments if start else {}
        if arguments.get("widen") == "auto":
            arguments = {**arguments, "widen": usual_widening({**before, **arguments})}
        charset = arguments.get("charset")
        if isinstance(charset, str) and charset not in ("auto", "extend"):
            return {**arguments, "charset": read_charset(charset)}
        if charset is None or not isinstance(data, SceneTextData):
            return arguments
        found = data.charset()
        log.info("The labels have %d characters: %s", len(found), found[:200])
        if charset == "extend":
            old = before.get("charset", PRINTABLE)
            found = old + Charset(old, repeats=True).missing(found)
        return {**arguments, "charset": found}

    def new_weights(self, start: Card) -> tuple[str, ...]:
        stages = ("rectifier", "extractor", "sequence")
        changed = [name for name in stages if start.arguments.get(name) != self.hparams.get(name)]
        return tuple(f"network.{name}." for name in ("head", *changed))

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """Move the head's rows to where their characters now stand. New characters start untrained."""
        weights, own, head = dict(model.weights), self.stored().weights, self.network.head
        old, new = model.card.arguments.get("charset", PRINTABLE), self.network.charset.characters
        names = [f"network.head.{name}" for name in head.class_rows]
        if not all(name in weights and len(weights[name]) == head.reserved + len(old) for name in names):
            # Another kind of head.
            return {k: v for k, v in weights.items() if not k.startswith("network.head.")}
        if old == new:
            return weights
        common = [character for character in new if character in old]
        source, target = (
            [*range(head.reserved), *(head.reserved + charset.rindex(c) for c in common)]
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
        if dropped := "".join(character for character in old if character not in new):
            log.warning(
                "The model will no longer read %d of its %d characters: %r. "
                "To keep them, set model.charset=extend.",
                len(dropped),
                len(old),
                dropped[:200],
            )
        return weights

    def forward(self, images: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        return self.network(images, labels, bias)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch_values(batch, "images", "labels")
        loss = self.network.head.loss(self(images, labels), labels)
        self.log("train_loss", loss, prog_bar=True, batch_size=len(images))
        return loss

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> list[Prediction]:
        if not (isinstance(batch, dict) and isinstance(batch.get("images"), Tensor)):
            return super().predict_step(batch, batch_idx, dataloader_idx)
        return self.network.read(self(batch["images"]))

    def _read(self, batch: dict[str, Any]) -> tuple[list[Prediction], list[str]]:
        """The readings and the labels. Crops are read as `predict` reads them."""
        if "crops" in batch:
            like = next(self.network.parameters())
            reader = CropReader(
                self.network.preprocess,
                lambda images: self.network.read(self(torch.from_numpy(images).to(like))),
                max(len(batch["crops"]), 1),
                second_look=self.network.search is not None,
            )
            return reader(batch["crops"]), batch.get("texts", [])
        images, labels = batch_values(batch, "images", "labels")
        texts = batch.get("texts") or [self.network.charset.decode(row[row >= 0].tolist()) for row in labels]
        return self.network.read(self(images)), texts

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        charset = self.network.charset
        pairs = [(reading.prediction, text) for reading, text in zip(*self._read(batch), strict=True)]
        for reason, text in batch.get("unreadable", ()):
            pairs.append((None, text))
            self._problems["images cannot be read, and count as errors"].append(reason)
        for _, text in pairs:
            if charset.missing(text):
                self._problems["labels have characters outside the charset, and are scored anyway"].append(
                    repr(text)
                )
            elif not self.network.fits(text, self.network.preprocess.training_widths()[-1]):
                self._problems["labels are too long for the model, and are scored anyway"].append(repr(text))
        protocol = ScoringProtocol(charset, batch.get("case_sensitive", False))
        sums = torch.tensor([counts(protocol, *pair) for pair in pairs], dtype=torch.float64).sum(0)
        self.seen_sums.update(torch.tensor([[batch.get("set", 0), *sums]]))
        self._set_names = batch.get("set_names", [])
        self._readings = [(reading or "", text) for reading, text in pairs[-4:]]

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        if stage not in self.scores:  # Once, not at every validation.
            for problem, examples in self._problems.items():
                log.warning("%d %s %s: %s", len(examples), stage, problem, "; ".join(examples[:3]))
        self._problems.clear()
        batches = self.seen_sums.gather(self).double()
        if not len(batches):
            return {}
        sets, sums = batches[:, 0], batches[:, 1:]
        results: dict[str, Any] = summary(sums.sum(0).tolist())
        if len(self._set_names) > 1:
            results["sets"] = {
                name: summary(sums[sets == number].sum(0).tolist())
                for number, name in enumerate(self._set_names)
            }
        return results

    def sample(self) -> str | None:
        return "\n".join(f"{label!r} reads as {reading!r}" for reading, label in self._readings) or None
