"""The learning rate of a run whose training rows do not fill one global batch."""

import logging

from lightning.pytorch import Trainer

from lightning_lm.plugins.ddp.large_batch import multiply_lr, rows_per_step, scaled_lr
from lightning_lm.plugins.lightning_internals import fresh_train_dataloader
from lightning_lm.run.settings import RunSettings

log = logging.getLogger(__name__)


def scale_lr_to_rows(settings: RunSettings, trainer: Trainer) -> RunSettings:
    """Correct the optimizers and `derived.lr`, which was scaled before the data was read."""
    derived, scaling = settings.derived, settings.lr_scaling
    if not (scaling.rule and settings.optimizer and derived.lr and derived.global_batch_size):
        return settings
    rows = rows_per_step(derived.global_batch_size, fresh_train_dataloader(trainer))
    if (lr := scaled_lr(settings.optimizer["lr"], rows, **scaling.config())) == derived.lr:
        return settings
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    for optimizer in trainer.optimizers:
        multiply_lr(optimizer, schedulers, lr / derived.lr)
    log.info("The data fills only %d rows of the global batch, so the learning rate is %g.", rows, lr)
    return settings.replace(derived=derived.replace(lr=lr))
