"""Precision, optimizer and distribution plugins that work with any LightningModule."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from lightning_lm.errors import needs_whole_package

if TYPE_CHECKING:
    from lightning_lm.plugins.ddp.strategy import LargeBatchDDPStrategy
    from lightning_lm.plugins.exact_resume import ExactResume
    from lightning_lm.plugins.optim.fused_adam import FusedAdam
    from lightning_lm.plugins.optim.muon import Muon
    from lightning_lm.plugins.parameter_server.strategy import ParameterServerStrategy
    from lightning_lm.plugins.precision.loss_scaler import LossScaler
    from lightning_lm.plugins.precision.plugin import ScaledPrecision
    from lightning_lm.plugins.sharded.strategy import ShardedStrategy

__all__ = [
    "ExactResume",
    "FusedAdam",
    "LargeBatchDDPStrategy",
    "LossScaler",
    "Muon",
    "ParameterServerStrategy",
    "ScaledPrecision",
    "ShardedStrategy",
]

_MODULES = {
    "ExactResume": "exact_resume",
    "FusedAdam": "optim.fused_adam",
    "LargeBatchDDPStrategy": "ddp.strategy",
    "LossScaler": "precision.loss_scaler",
    "Muon": "optim.muon",
    "ParameterServerStrategy": "parameter_server.strategy",
    "ScaledPrecision": "precision.plugin",
    "ShardedStrategy": "sharded.strategy",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with needs_whole_package():
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if (
    "lightning.pytorch" in sys.modules
):  # Its import is paid for, so registering the strategies' names is free.
    importlib.import_module(f"{__name__}.ddp.strategy")
    importlib.import_module(f"{__name__}.sharded.strategy")
