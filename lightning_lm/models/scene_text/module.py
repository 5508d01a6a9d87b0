"""The word recognizer as a Lightning module."""

import logging
from collections import defaultdict
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor

from lightning_lm.core.arguments import loggable
from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import MeanLoss, RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.collator import ImageCollator
from lightning_lm.models.scene_text.crops import CropReader
from lightning_lm.models.scene_text.data import SceneTextData
from lightning_lm.models.scene_text.network import SceneTextNetwork
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.models.scene_text.scores import SUMS, counts, summary
from lightning_lm.models.scene_text.search import make_lexicon
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.store.card import Card
from lightning_lm.store.folder import StoredModel
from lightning_lm.store.graphs import Graph
from lightning_lm.tasks.pictures.charset import Charset, read_charset

log = logging.getLogger(__name__)


class SceneTextRecognizer(BaseModule):
    """Reads the text of a cropped word or line. Each stage is a name, or an `nn.Module` of your own.

    A batch is a dict of `images` and `labels`, as `collator` makes it.
    """

    family = "scene_text"
    task_name = "word recognition"
    throughput_unit = "images"
    monitor = ("word_accuracy", "max")
    Settings = SceneTextSettings
    network: SceneTextNetwork
    settings: SceneTextSettings

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        if not isinstance(self.settings.lexicon, bytes | None):
            self.update_settings(lexicon=make_lexicon(self.settings.lexicon))
        self.network = SceneTextNetwork(self.settings)
        if self.settings.freeze_backbone:
            self.network.rectifier.eval().requires_grad_(False)
            self.network.extractor.eval().requires_grad_(False)
        if self.settings.freeze_norms:
            self.network.fix_statistics()
        self.seen_sums = RowMetric(1 + SUMS)  # for each batch: its set, and its sums
        self.seen_loss = MeanLoss()
        self._set_names: list[str] = []
        self._problems: dict[str, list[str]] = defaultdict(list)
        self._readings: list[tuple[str, str]] = []

    def collator(self) -> ImageCollator:
        return ImageCollator(self.network.preprocess, self.network.charset, self.network.fits)

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        charset = arguments.get("charset")
        if isinstance(charset, str) and charset not in ("auto", "extend"):
            return {**arguments, "charset": read_charset(charset)}
        if charset is None or not isinstance(data, SceneTextData):
            return arguments
        found = data.charset()
        log.info("The labels have %d characters: %s", len(found), found[:200])
        if charset == "extend":
            old = SceneTextSettings.of(start.arguments if start else {}).charset
            found = old + Charset(old, repeats=True).missing(found)
        return {**arguments, "charset": found}

    def new_weights(self, start: Card) -> tuple[str, ...]:
        stages = ("rectifier", "extractor", "sequence")
        before = dict(SceneTextSettings.of(start.arguments)) | start.objects
        changed = [name for name in stages if before[name] != loggable(getattr(self.settings, name))]
        return tuple(f"network.{name}." for name in ("head", *changed))

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        """Move the head's rows to where their characters now stand. New characters start untrained."""
        weights, own, head = dict(model.weights), self.stored().weights, self.network.head
        old, new = SceneTextSettings.of(model.card.arguments).charset, self.settings.charset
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

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """`labels` [batch, length] are positions in the charset, padded with -1."""
        return self.network.head.loss(logits, labels)

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch_values(batch, "images", "labels")
        loss = self.loss(self(images, labels), labels)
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
        return self.network.read(self(images)), batch.get("texts") or self._texts(labels)

    def _texts(self, labels: Tensor) -> list[str]:
        return [self.network.charset.decode(row[row >= 0].tolist()) for row in labels.cpu()]

    def _add_loss(self, images: Tensor, labels: Tensor) -> None:
        """Labels that are too long for the batch's width are left out, as CTC's loss would be infinite."""
        fits = [self.network.fits(text, images.shape[3]) for text in self._texts(labels)]
        if any(fits):
            self.seen_loss.add(self.loss(self(images[fits], labels[fits]), labels[fits]), sum(fits))

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        if "labels" in batch and not (self.has_trainer() and self.trainer.testing):
            self._add_loss(*batch_values(batch, "images", "labels"))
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
        results: dict[str, Any] = summary(sums.sum(0).tolist()) | self.seen_loss.result(self)
        if len(self._set_names) > 1:
            results["sets"] = {
                name: summary(sums[sets == number].sum(0).tolist())
                for number, name in enumerate(self._set_names)
            }
        return results

    def sample_for_log(self) -> str | None:
        return "\n".join(f"{label!r} reads as {reading!r}" for reading, label in self._readings) or None


class ExportedRecognizer(SceneTextRecognizer):
    """For `evaluate`. The graph gives the logits, and the untrained network only decodes them."""

    def __init__(self, graph: Graph) -> None:
        if graph.card.objects:
            raise UserError(f"{graph.where} has a stage of your own. Evaluate the model that it came from.")
        super().__init__(settings=dict(SceneTextSettings.of(graph.card.arguments)))
        self.graph = graph

    def forward(self, images: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        return torch.from_numpy(self.graph({"images": images.float().cpu().numpy()})).to(images.device)
