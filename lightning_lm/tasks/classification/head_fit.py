"""Training in one pass, for modules that fit a probe and take no gradient steps."""

from collections.abc import Iterable
from typing import Any, Protocol

from lightning.pytorch import LightningModule, Trainer

from lightning_lm.core.callbacks import ModuleCallback
from lightning_lm.core.construction import own_methods
from lightning_lm.errors import UserError
from lightning_lm.plugins.lightning_internals import training_source
from lightning_lm.tasks.classification.data import TextClassificationData

LabelledBatches = Iterable[dict[str, Any]]


class Probed(Protocol):
    @property
    def _fitted(self) -> bool: ...

    def _fit_head(self, train_batches: LabelledBatches, val_batches: LabelledBatches | None) -> None: ...


class HeadFit(ModuleCallback[Probed]):
    """Fits the head once the last training batch has its features, and ends the run."""

    def setup_fit(self, trainer: Trainer) -> None:
        if own := own_methods(self.module, "forward", "loss"):
            raise UserError(
                f"{type(self.module).__name__} has its own {own[0]}, and a solver fits this head without it. "
                "Train the base class and load the result with model_class=, or subclass a classifier that "
                "takes gradient steps."
            )

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx + 1 != trainer.num_training_batches:
            return
        data = training_source(trainer)
        if isinstance(data, TextClassificationData):
            self.module._fit_head(data.stage_loader("train"), data.val_dataloader())
        else:
            val = trainer.val_dataloaders
            self.module._fit_head(trainer.train_dataloader, val[0] if isinstance(val, list) and val else val)  # type: ignore[arg-type]
        trainer.should_stop = True

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.module._fitted:
            raise UserError("Training stopped before the last batch, so no head was fitted. Resume the run.")
