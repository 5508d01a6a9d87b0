"""Random numbers and batches that depend only on their place in the run, so that no such state is stored."""

import importlib
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from lightning_lm.plugins.lightning_internals import next_batch_index, wrap_loaders
from lightning_lm.run.signals import shield_workers


def _seed_host(*place: int) -> int:
    seed = int(np.random.SeedSequence(place).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed would queue work for absent devices
    return seed


class Reseed(Callback):
    """Seeds every generator before each batch, and makes a user's own DataLoader resume."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "fit":
            wrap_loaders(trainer, partial(self._resumable, trainer))

    def _resumable(self, trainer: Trainer, loader: object) -> object:
        shield_workers(loader)
        if trainer.training and type(loader) is DataLoader:  # a subclass may keep its own place, as ours do
            loader = ReplayedLoader(loader, trainer, self.seed)
        return loader

    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, index: int) -> None:
        seed = _seed_host(self.seed, trainer.global_rank, trainer.current_epoch, index)
        if module.device.type == "xla":
            importlib.import_module("torch_xla").manual_seed(seed)
        elif module.device.type != "cpu":
            torch.manual_seed(seed)


class ReplayedLoader:
    """A DataLoader that resumes by loading its epoch again, and passing over the batches that are done."""

    def __init__(self, loader: DataLoader, trainer: Trainer, seed: int) -> None:
        self._loader, self._trainer, self._seed = loader, trainer, seed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        start = next_batch_index(self._trainer)
        place = self._seed, self._trainer.global_rank, self._trainer.current_epoch
        seed = _seed_host(*place, 0, 1)  # the last number keeps these seeds apart from the steps'
        if self._loader.generator is not None:
            self._loader.generator.manual_seed(seed)
        for index, batch in enumerate(self._loader):
            if index >= start:
                yield batch
            _seed_host(*place, index + 1, 1)  # for a data set that draws as it loads

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
