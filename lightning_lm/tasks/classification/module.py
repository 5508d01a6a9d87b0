"""The text-classification task: binary, multi-class, multi-label or regression, on any network."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lightning_lm.core.gathering import gather_rows
from lightning_lm.core.module import BaseModule
from lightning_lm.errors import UserError
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK, StoredModel
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import MONITORS, best_thresholds, class_scores, results_figure
from lightning_lm.tasks.classification.predictor import Text


class ClassificationModule(BaseModule):
    """A family supplies `network` (an encoded batch to logits), `encode` and `output_layer`.

    Args:
        labels: The class names in output order; for regression, the target's name.
        task: "binary", "multiclass", "multilabel" or "regression". `for_data` finds both from the labels.
        class_weights: One for each class, or "balanced". For several labels, the weight of a positive.
        tune_thresholds: Choose `thresholds` at each validation.
        thresholds: The probability above which a row is positive: one, or one for each of several labels.
    """

    #: Whether a row is a pair of texts; None takes a second text where the file has one.
    pairs: bool | None = False

    def __init__(
        self,
        *,
        labels: Sequence[str] | None = None,
        task: str | None = None,
        class_weights: Sequence[float] | str | None = None,
        tune_thresholds: bool = False,
        thresholds: Sequence[float] | None = None,
        optimizer: dict[str, Any] | None = None,
        schedule: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(optimizer, schedule)
        labels, class_weights, thresholds = (
            self.hparams[k] for k in ("labels", "class_weights", "thresholds")
        )
        self.labels = Labels.checked(labels, task)
        task, count = self.labels.task, len(self.labels.names)
        self.hparams.update(labels=self.labels.names, task=task)
        self.monitor, self.task_name = (MONITORS[task], "max"), f"text, {task}"
        if (tune_thresholds or thresholds) and task not in ("binary", "multilabel"):
            raise UserError(f"Thresholds apply to binary and multi-label tasks, and this one is {task}.")
        allowed = (1, 2) if task == "binary" else (1, count)
        if thresholds is not None and not (
            isinstance(thresholds, list | tuple) and len(thresholds) in allowed
        ):
            raise UserError(f"thresholds must be a list of {1 if task == 'binary' else count}, like [0.4].")
        if not all(isinstance(cut, int | float) and 0 <= cut <= 1 for cut in thresholds or ()):
            raise UserError(f"thresholds are probabilities, from 0 to 1, not {thresholds}.")
        listed = isinstance(class_weights, list | tuple) and len(class_weights) == count
        if class_weights is not None and (
            task == "regression" or not (listed or class_weights == "balanced")
        ):
            raise UserError(f"class_weights must be 'balanced' or {count} numbers, and needs classes.")
        self._class_weights = torch.tensor(class_weights, dtype=torch.float32) if listed else None
        self._seen: list[tuple[Tensor, Tensor]] = []
        self._latest: tuple[Tensor, Tensor, str] | None = None

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """The network's input for one batch."""
        raise NotImplementedError

    def output_layer(self) -> str:
        """The start of the names, within the network, of the weights that belong to the labels."""
        raise NotImplementedError

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Logits [B, outputs]."""
        return self.network(inputs)

    @classmethod
    def arguments_from_data(cls, data: Any, arguments: dict[str, Any], start: Card | None) -> dict[str, Any]:
        """Labels come from the data, unless they are given or the starting model's own already fit."""
        if arguments.get("labels") is not None:
            return {"task": None, "thresholds": None, **arguments}
        found = data.find_labels(arguments.get("task"), cls.pairs)
        if start and start.family == cls.family and start.arguments.get("task") == found.task:
            known = Labels.checked(start.arguments["labels"], found.task)
            found = known if known.same_classes(found) else found
        return {"thresholds": None, **arguments, "labels": found.names, "task": found.task}

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        stored = model.card.arguments
        if stored.get("labels") == self.labels.names and stored.get("task") == self.labels.task:
            return dict(model.weights)
        return {k: v for k, v in model.weights.items() if not k.startswith(NETWORK + self.output_layer())}

    def restore(self, model: StoredModel) -> None:
        super().restore(model)
        self.hparams["thresholds"] = model.card.arguments.get("thresholds")

    def on_fit_start(self) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if self.hparams.get("tune_thresholds") and data is not None and not data.has("val"):
            raise UserError("tune_thresholds needs validation rows. Set data.val or data.split.")
        if self.hparams.get("class_weights") != "balanced":
            return
        if data is None:
            raise UserError("class_weights='balanced' needs a data module. Otherwise list the weights.")
        targets = torch.from_numpy(data.examples["train"].targets)
        if self.labels.task == "multilabel":
            self._class_weights = (len(targets) - targets.sum(0)) / targets.sum(0).clamp(min=1)
        else:
            counts = targets.bincount(minlength=len(self.labels.names))
            self._class_weights = len(targets) / (len(counts) * counts.clamp(min=1))

    def loss(self, logits: Tensor, targets: Tensor, weighted: bool = True) -> Tensor:
        """The mean over rows, so that the parts of a global batch add up to the whole."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        weights = self._class_weights.to(logits) if weighted and self._class_weights is not None else None
        if self.labels.task == "regression":
            return F.mse_loss(logits[:, 0], targets.to(logits))
        if self.labels.task == "multilabel":
            return F.binary_cross_entropy_with_logits(logits, targets.to(logits), pos_weight=weights)
        return F.cross_entropy(logits, targets, weight=weights, reduction="none").mean()

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Any:
        loss = self.loss(self(batch["inputs"]), batch["targets"])
        self.log("train_loss", loss, prog_bar=True)
        return loss * batch.get("weight", 1.0)

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        self.record(self(batch["inputs"]), batch["targets"])

    def record(self, logits: Tensor, targets: Tensor) -> None:
        self._seen.append((logits.float().cpu(), targets.float().cpu()))

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        labels, count = self.labels, len(self.labels.names)
        nothing = torch.zeros(0, count), torch.zeros((0, count) if labels.task == "multilabel" else (0,))
        logits, targets = (
            gather_rows(self, torch.cat(part)) for part in zip(nothing, *self._seen, strict=True)
        )
        self._seen = []
        targets = targets.long() if labels.task in ("binary", "multiclass") else targets
        outputs = labels.probabilities(logits)
        if stage == "val" and self.hparams.get("tune_thresholds"):
            self.hparams["thresholds"] = best_thresholds(labels, outputs, targets)
        self._latest = outputs, targets, stage
        scores = class_scores(labels, outputs, targets, self.hparams.get("thresholds"))
        scores |= {"loss": self.loss(logits, targets, weighted=False).item(), "rows": len(targets)}
        examples = getattr(self.trainer.datamodule, "examples", {}).get(stage)  # type: ignore[attr-defined]
        return {**scores, "unlabelled_rows": examples.unlabelled if examples else 0}

    def pictures(self) -> dict[str, Any]:
        if self._latest is None:
            return {}
        outputs, targets, stage = self._latest
        name = "scatter.png" if self.labels.task == "regression" else "confusion_matrix.png"
        return {name: results_figure(self.labels, outputs, targets, self.hparams.get("thresholds"), stage)}
