"""The text-classification task: binary, multi-class, multi-label or regression, on any network."""

import logging
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.loader import batch_values
from lightning_lm.core.metrics import RowMetric
from lightning_lm.core.module import BaseModule
from lightning_lm.core.prediction import Prediction
from lightning_lm.core.transfers import upload
from lightning_lm.errors import UserError
from lightning_lm.io.storage import Location
from lightning_lm.plugins import lightning_internals
from lightning_lm.store.card import Card
from lightning_lm.store.folder import NETWORK, StoredModel
from lightning_lm.tasks.classification.calibration import fit_temperature
from lightning_lm.tasks.classification.collator import Encoder, TextCollator, encode_unescaped
from lightning_lm.tasks.classification.data import TextClassificationData
from lightning_lm.tasks.classification.figures import results_figure
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.metrics import MONITORS, ScoredRows, class_scores, decisions, two_way
from lightning_lm.tasks.classification.mistakes import Evaluation
from lightning_lm.tasks.classification.page import report_page
from lightning_lm.tasks.classification.report import (
    Results,
    add_baseline,
    baseline_results,
    warn_of_absent_classes,
    warn_of_other_languages,
)
from lightning_lm.tasks.classification.settings import ClassifierSettings
from lightning_lm.tasks.classification.texts import Text
from lightning_lm.tasks.classification.thresholds import has_rare_class, tuned_thresholds

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)
#: A network that starts untrained needs more labelled rows than this to beat a linear model.
FEW_ROWS = 5000


class ClassificationModule(BaseModule):
    """A family supplies `network` (an encoded batch to logits), `encoder` and `output_layer`.

    A batch is a dict of `inputs` and `targets`, as `collator` makes it.
    """

    Settings = ClassifierSettings
    settings: ClassifierSettings
    #: Whether a row is a pair of texts; None takes a second text where the file has one.
    pairs: bool | None = False
    #: Whether training holds out rows of its own, and so needs no validation rows.
    cross_validates: ClassVar[bool] = False

    def __init__(self, *leading: Any, **arguments: Any) -> None:
        super().__init__(*leading, **arguments)
        self.labels = self.settings.classes
        task, count = self.labels.task, len(self.labels.names)
        self.update_settings(labels=self.labels.names, task=task)
        self.monitor, self.task_name = (MONITORS[task], "max"), f"text, {task}"
        if self.settings.tune_thresholds == "auto" and task != "regression":
            self.monitor = ("f1_macro", "max")  # accuracy would favour an epoch that finds no rare class
        weights = self.settings.class_weights
        self._class_weights = (
            torch.tensor(weights, dtype=torch.float32) if isinstance(weights, list) else None
        )
        self.seen_logits = RowMetric(count)
        self.seen_targets = RowMetric(count) if task == "multilabel" else RowMetric()
        self.seen_numbers = RowMetric(dtype=torch.int64)
        self.seen_truncated = RowMetric()
        self._unlabelled_rows = 0
        self._backbone: tuple[str, ...] = ()
        self._latest: Evaluation | None = None

    def use_network(self, network: nn.Module, backbone: Sequence[nn.Module]) -> None:
        self.network = network
        names = {part: f"{NETWORK}{name}." for name, part in network.named_modules()}
        self._backbone = tuple(names[part] for part in backbone)
        if self.settings.freeze_backbone:
            for part in backbone:
                part.requires_grad_(False)

    def encoder(self) -> Encoder:
        """The function behind `encode`, free of the module, so that a loader's workers need no copy of it."""
        raise NotImplementedError

    def encode(self, texts: Sequence[Text]) -> dict[str, Tensor]:
        """The network's input for one batch."""
        return self.encoder()(texts)

    def collator(self) -> TextCollator:
        encode = self.encode if is_overridden("encode", self, ClassificationModule) else self.encoder()
        if self.settings.unescape_html:
            encode = partial(encode_unescaped, encode)
        return TextCollator(encode, self.labels, self.pairs)

    def card(self) -> Card:
        return replace(super().card(), languages=self._origin.languages)

    def _forget_languages(self) -> None:
        """The starting model's languages say nothing of what the training rows will teach."""
        self._origin = replace(self._origin, languages=[])

    def required_callbacks(self) -> list[ModuleCallback[Any]]:
        return [*super().required_callbacks(), _ClassStatistics(self)]

    def output_layer(self) -> str:
        """The start of the names, within the network, of the weights that belong to the labels."""
        raise NotImplementedError

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        """Logits [B, outputs]."""
        return self.network(inputs)

    @classmethod
    def for_data(
        cls,
        data: LightningDataModule | None,
        init_from: Location | StoredModel | None = None,
        **arguments: Any,
    ) -> Self:
        module = super().for_data(data, init_from, **{"unescape_html": True, **arguments})
        module._forget_languages()
        if module.settings.tune_thresholds == "auto" and not module._needs_thresholds(data):
            module.update_settings(tune_thresholds=False)
            module.monitor = (MONITORS[module.labels.task], "max")
        return module

    def _needs_thresholds(self, data: LightningDataModule | None) -> bool:
        """Whether a class may be rare, and the user has not seen to that."""
        if self.settings.thresholds or self.settings.class_weights:
            return False
        if not (isinstance(data, TextClassificationData) and data.has("train")):
            return True
        data.setup("fit")
        return "train" in data.examples and has_rare_class(self.labels, data.examples["train"].targets)

    @classmethod
    def arguments_from_data(
        cls, data: LightningDataModule | None, arguments: dict[str, Any], start: Card | None
    ) -> dict[str, Any]:
        """Labels come from the data, unless they are given or the starting model's own already fit."""
        # The starting model's temperature was fitted to other weights.
        arguments = {"calibration_temperature": 1.0, **arguments}
        if arguments.get("labels") is not None:
            return {"task": None, "thresholds": None, **arguments}
        if not isinstance(data, TextClassificationData):
            log.info("model.labels is not set, so the classes are the starting model's, or else two.")
            return {name: value for name, value in arguments.items() if name != "task" or value is not None}
        found = data.find_labels(arguments.get("task"), cls.pairs)
        rows = len(data.file("train", cls.pairs))
        if start is None and not cls.cross_validates and rows < FEW_ROWS:
            log.warning(
                "%s rows are few for a network that starts untrained. recipe=few_shot, which starts from a "
                "pretrained model, should score far better.",
                f"{rows:,}",
            )
        if start and start.family == cls.family and start.arguments.get("task") == found.task:
            known = Labels.checked(start.arguments["labels"], found.task)
            found = known if known.same_classes(found) else found
        return {"thresholds": None, **arguments, "labels": found.names, "task": found.task}

    def adapt_weights(self, model: StoredModel) -> dict[str, Tensor]:
        stored = model.card.arguments
        names = [str(name) for name in stored.get("labels") or []]
        if names == self.labels.names and stored.get("task") == self.labels.task:
            return dict(model.weights)
        return {k: v for k, v in model.weights.items() if not k.startswith(NETWORK + self.output_layer())}

    def new_weights(self, start: Card) -> tuple[str, ...]:
        return tuple(name for name in self.state_dict() if not name.startswith(self._backbone))

    def _balance_classes(self, targets: Tensor) -> None:
        """Weigh each class by its rarity among the training `targets`."""
        if self.labels.task == "multilabel":
            self._class_weights = (len(targets) - targets.sum(0)) / targets.sum(0).clamp(min=1)
        else:
            counts = targets.bincount(minlength=len(self.labels.names))
            self._class_weights = len(targets) / (len(counts) * counts.clamp(min=1))

    def loss(self, logits: Tensor, targets: Tensor, weighted: bool = True) -> Tensor:
        """The mean over rows, so that the parts of a global batch add up to the whole."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        weights = None
        if weighted and self._class_weights is not None:
            weights = upload(self._class_weights, logits.device).to(logits.dtype)
        if self.labels.task == "regression":
            return F.mse_loss(logits[:, 0], targets.to(logits))
        if self.labels.task == "multilabel":
            return F.binary_cross_entropy_with_logits(logits, targets.to(logits), pos_weight=weights)
        return F.cross_entropy(logits, targets, weight=weights, reduction="none").mean()

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Any:
        inputs, targets = batch_values(batch, "inputs", "targets")
        loss = self.loss(self(inputs), targets)
        self.log("train_loss", loss, prog_bar=True)
        return loss * batch.get("weight", 1.0)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> list[Prediction]:
        if not (isinstance(batch, dict) and "inputs" in batch):
            return super().predict_step(batch, batch_idx, dataloader_idx)
        thresholds, neutral = self.settings.thresholds, self.settings.answers_neutral
        logits = self(batch["inputs"]).float() / self.settings.calibration_temperature
        return self.labels.predictions(self.labels.probabilities(logits).numpy(), thresholds, neutral)

    def evaluation_step(self, batch: dict[str, Any]) -> None:
        inputs, targets = batch_values(batch, "inputs", "targets")
        self.record(self.evaluation_logits(inputs), targets)
        self._unlabelled_rows = batch.get("unlabelled_rows", 0)
        if "example_numbers" in batch:
            self.seen_numbers.update(batch["example_numbers"])
        if isinstance(inputs, Mapping) and "truncated" in inputs:
            self.seen_truncated.update(torch.as_tensor(inputs["truncated"], device=targets.device))

    def evaluation_logits(self, inputs: dict[str, Tensor]) -> Tensor:
        return self(inputs)

    def record(self, logits: Tensor, targets: Tensor) -> None:
        self.seen_logits.update(logits)
        self.seen_targets.update(targets)

    def evaluation_results(self, stage: str) -> dict[str, Any]:
        labels, logits, targets = self.labels, self.seen_logits.gather(self), self.seen_targets.gather(self)
        if not len(targets):
            return {}
        targets = targets.long() if labels.task in ("binary", "multiclass") else targets
        if stage == "val" and self.settings.calibrate:
            self.update_settings(calibration_temperature=fit_temperature(labels, logits, targets))
        if stage == "val" and not self.cross_validates:
            self._tune_thresholds(logits, targets)
        scores = self._score(logits, targets, stage, self.seen_numbers.gather(self))
        if self.trainer.is_global_zero and self.trainer.state.fn == "test":
            warn_of_absent_classes(scores, "test")
        results = {**scores, "unlabelled_rows": self._unlabelled_rows}
        if len(truncated := self.seen_truncated.gather(self)):
            results["truncated_share"] = truncated.double().mean().item()
        return results

    def _tune_thresholds(self, logits: Tensor, targets: Tensor) -> None:
        if how := self.settings.tune_thresholds:
            calibrated = logits / self.settings.calibration_temperature
            self.update_settings(thresholds=tuned_thresholds(self.labels, calibrated, targets, how))

    def _score(self, logits: Tensor, targets: Tensor, stage: str, numbers: Tensor) -> dict[str, Any]:
        """The scores of a stage's examples `numbers`. `loss` is the network's own, before the temperature."""
        scores: dict[str, Any] = {}
        temperature = self.settings.calibration_temperature
        labels, kept_logits, kept_targets = two_way(self.labels, logits, targets, stage)
        if labels != self.labels:
            decided, _ = decisions(self.labels, logits / temperature, self.settings.thresholds)
            neutral = ~torch.isin(decided, torch.tensor(self.labels.poles))
            scores["neutral_share"] = neutral.double().mean().item()
        loss = self.loss(kept_logits, kept_targets, weighted=False).item()
        rows = ScoredRows(labels, kept_logits / temperature, kept_targets, self.settings.thresholds)
        scores = {**class_scores(*rows), **scores, "loss": loss, "rows": len(targets)}
        self._latest = Evaluation(stage, rows, scores, numbers, targets)
        return scores

    def complete_results(self, data: LightningDataModule | None, results: Results) -> dict[str, Any]:
        """Adds the baseline's scores, and how many of a stage's texts are also training texts."""
        stages = [stage for stage in ("val", "test") if MONITORS[self.labels.task] in results.get(stage, {})]
        if not (stages and isinstance(data, TextClassificationData)):
            return {}
        warn_of_absent_classes(results.get("val", {}), "validation")
        for stage in data.repeated.keys() & stages:
            results[stage] = {**results[stage], "repeated_rows": data.repeated[stage]}
        baseline, rows = self._baseline(data, {stage: results[stage] for stage in stages})
        monitor = "f1_macro" if self.monitor[0] == "f1_macro" else None
        extra = add_baseline(self.labels, results, baseline, rows, len(data.examples["train"]), monitor)
        if self._latest is not None:  # whose rows are the last stage's
            self._latest = replace(self._latest, scores=results[stages[-1]])
        return extra

    def _baseline(self, data: TextClassificationData, results: Results) -> tuple[Results, int]:
        """TF-IDF's scores for the stages of `results`, and how many rows it learnt from."""
        return baseline_results(
            self.labels, data, list(results), self._class_weights, self.settings.tune_thresholds
        )

    def figures(self) -> dict[str, "Figure"]:
        if self._latest is None:
            return {}
        name = "scatter.png" if self.labels.task == "regression" else "confusion_matrix.png"
        return {name: results_figure(*self._latest.rows, self._latest.rows_name)}

    def report_page(self, name: str = "a classifier") -> bytes | None:
        """An HTML page of the latest validation or test: where the model fails, and when to trust it."""
        if self._latest is None:
            return None
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return report_page(name, self._latest, data, self.card(), self.predictor)


class _ClassStatistics(ModuleCallback[ClassificationModule]):
    """What a classifier must know of its rows: whether some validate, their classes, and their languages."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if trainer.is_global_zero and isinstance(data, TextClassificationData) and "test" in data.examples:
            warn_of_other_languages(data.examples["test"].texts(), self.module._origin.languages)

    def setup_fit(self, trainer: Trainer) -> None:
        self.module._forget_languages()
        settings = self.module.settings
        validates = self.module.cross_validates or lightning_internals.has_validation_data(trainer)
        if settings.tune_thresholds is True and not validates:
            raise UserError("tune_thresholds needs validation rows. Set data.val or data.split.")
        if settings.class_weights == "balanced":
            self.module._balance_classes(_training_targets(trainer))


def _training_targets(trainer: Trainer) -> Tensor:
    source = lightning_internals.training_source(trainer)
    if isinstance(source, TextClassificationData):
        return torch.from_numpy(source.examples["train"].targets)
    loader = lightning_internals.fresh_train_dataloader(trainer)
    if not isinstance(loader, Sized):
        raise UserError("class_weights='balanced' needs a loader with a length. Otherwise list the weights.")
    return torch.cat([batch_values(batch, "targets")[0] for batch in loader])  # type: ignore[attr-defined]
