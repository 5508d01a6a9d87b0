"""Distillation into an mLSTM classifier that also gets a unit to draw and to steer by."""

from typing import Any

from torch import Tensor

from lightning_lm.core.construction import own_methods
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.models.mlstm.classifier import MLSTMClassifier
from lightning_lm.models.mlstm.network import ClassifierNetwork
from lightning_lm.models.mlstm.unit_losses import unit_losses
from lightning_lm.tasks.classification.module import ClassificationModule
from lightning_lm.tasks.distillation.module import Distillation


class UnitDistillation(Distillation):
    """The student's `unit` learns the probability of the last class less that of the first, byte by byte.

    The student needs an `lm_loss_weight`, so that it can generate.

    Args:
        unit_weight: The weight of the unit's squared error.
        hints: The share of texts that teach the next-byte decoder to follow the unit.
    """

    network: ClassifierNetwork

    def __init__(
        self,
        student: ClassificationModule,
        learns_embeddings: bool = False,
        unit_weight: float = 1.0,
        hints: float = 0.2,
    ) -> None:
        super().__init__(student, learns_embeddings)
        check_at_least(0.0, **{"distillation.unit_weight": unit_weight, "distillation.hints": hints})
        if learns_embeddings or student.labels.task not in ("binary", "multiclass"):
            raise UserError("UnitDistillation needs a teacher that chooses one class for each text.")
        if not (isinstance(student, MLSTMClassifier) and student.settings.lm_loss_weight):
            raise UserError("UnitDistillation needs model=mlstm_classifier, with a model.lm_loss_weight.")
        if student.settings.state != "h" or student.settings.all_layers:
            raise UserError("UnitDistillation needs model.state=h and model.all_layers=false.")
        if own_methods(student, "forward") or own_methods(self, "forward"):
            raise UserError(
                "UnitDistillation runs the network itself, and cannot follow a forward of your own. Use "
                "distillation._target_=lightning_lm.Distillation."
            )
        self.unit = student.settings.unit or 0
        student.update_settings(unit=self.unit, polarity=1)
        self.unit_weight, self.hints = unit_weight, hints
        self.lm_loss_weight = student.settings.lm_loss_weight

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> Tensor:
        targets = batch["targets"]
        polarity = targets[:, -1] - targets[:, 0]
        result = unit_losses(self.network, batch["inputs"], polarity, self.unit, self.hints)
        loss = self.loss(result.logits, targets)
        self.log("train_loss", loss, prog_bar=True)
        self.log("train_unit_error", result.unit_error)
        self.log("train_lm_loss", result.next_byte)
        loss = loss + self.unit_weight * result.unit_error + self.lm_loss_weight * result.next_byte
        return loss * batch["weight"]
