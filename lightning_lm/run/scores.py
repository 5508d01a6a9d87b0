"""A run's scores: the module's own and whatever else was logged."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng

from lightning_lm.core.data import BaseData
from lightning_lm.run.monitor import score_name
from lightning_lm.run.trainable import Trainable


def stage_scores(module: LightningModule, stage: str, logged: Mapping[str, Any]) -> dict[str, Any]:
    own = Trainable(module).scores.get(stage, {})
    extra = {score_name(name): float(value) for name, value in logged.items()}
    # With several loaders, the first one's scores go by their plain names too.
    first = {name.removesuffix("/dataloader_idx_0"): value for name, value in extra.items()}
    return {**own, **{name: value for name, value in (extra | first).items() if name not in own}}


def can_score(module: LightningModule, data: LightningDataModule | None, stage: str) -> bool:
    if not is_overridden("validation_step" if stage == "val" else "test_step", module):
        return False
    if isinstance(data, BaseData):
        return data.has(stage)
    return any(is_overridden(f"{stage}_dataloader", source) for source in (module, data))


def evaluate(
    trainer: Trainer, module: LightningModule, data: LightningDataModule | None, stage: str
) -> dict[str, Any]:
    loop = trainer.validate if stage == "val" else trainer.test
    # Like the fit, it leaves the generators as they were, so a `random_split` in each `setup` is the same.
    with isolate_rng(include_cuda=False):
        logged = loop(module, datamodule=data, verbose=False)
    return stage_scores(module, stage, {name: value for part in logged for name, value in part.items()})
