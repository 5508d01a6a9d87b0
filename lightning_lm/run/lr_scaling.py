"""The learning rate of a run whose training rows do not fill one global batch."""

import logging
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_lm.plugins.ddp.large_batch import multiply_lr, rows_per_step, scaled_lr
from lightning_lm.plugins.lightning_internals import fresh_train_dataloader

log = logging.getLogger(__name__)


class ScaleLRToRows(Callback):
    """Corrects `derived.lr`, which was scaled before the data was read. It must precede the run's writer."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        derived, scaling = self.config["derived"], self.config["lr_scaling"]
        if scaling["rule"] is None or "lr" not in derived:
            return
        rows = rows_per_step(derived["global_batch_size"], fresh_train_dataloader(trainer))
        if (lr := scaled_lr(self.config["optimizer"]["lr"], rows, **scaling)) == derived["lr"]:
            return
        schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
        for optimizer in trainer.optimizers:
            multiply_lr(optimizer, schedulers, lr / derived["lr"])
        derived["lr"] = lr
        log.info("The data fills only %d rows of the global batch, so the learning rate is %g.", rows, lr)
