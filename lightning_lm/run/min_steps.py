"""More epochs for a small training set."""

import logging
import math
from collections.abc import Sized

from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_lm.plugins.lightning_internals import fresh_train_dataloader

log = logging.getLogger(__name__)
MAX_EPOCHS = 20


class MinSteps(Callback):
    """Raises the Trainer's `max_epochs`, up to `MAX_EPOCHS`, until the run takes `steps` optimizer steps."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit" or not isinstance(loader := fresh_train_dataloader(trainer), Sized):
            return
        epochs = min(MAX_EPOCHS, math.ceil(self.steps * trainer.accumulate_grad_batches / len(loader)))
        if 0 < (trainer.max_epochs or 0) < epochs:
            log.info("There are few rows, so the run takes %d epochs (min_steps=%d).", epochs, self.steps)
            trainer.fit_loop.max_epochs = epochs
