"""Which of the classes that a stored config or card names may be built."""

import inspect
from typing import Any

import torch
from lightning import pytorch as pl

from lightning_lm.core.instantiate import targets
from lightning_lm.errors import UserError
from lightning_lm.plugins import LossScaler
from lightning_lm.store.families import resolve_class

_HOMES = ("lightning_lm.", "lightning.pytorch.", "torch.nn.", "torch.optim.")
_KINDS = (
    *(torch.nn.Module, torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, LossScaler),
    *(pl.LightningDataModule, pl.Callback, pl.loggers.Logger, pl.strategies.Strategy),
    *(pl.plugins.Precision, pl.profilers.Profiler),
)


def check_trusted(stored: Any, where: object, typed: Any) -> None:
    """A stored node may build only our, torch's and Lightning's training classes, and those `typed` again.

    The package alone proves nothing: `torch.load` and `torch.hub.load` run any code they are given.
    """
    for name in sorted(set(targets(stored)) - set(targets(typed))):
        kind = resolve_class(name) if name.startswith(_HOMES) and "__" not in name else None
        if not (inspect.isclass(kind) and issubclass(kind, _KINDS) and kind.__module__.startswith(_HOMES)):
            raise UserError(f"{where} would run {name}. If you trust that code, add trust_code=true.")
