"""Tables that many workers train together: in this process, or sharded by row over Ray."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_lm.paramserver.link import JobFailed
    from lightning_lm.paramserver.server import ParameterServer
    from lightning_lm.paramserver.sparse_rows import SparseRows, entries, lookup
    from lightning_lm.paramserver.table import Table
    from lightning_lm.paramserver.updaters import SGD, AdaGrad, Momentum, Updater
    from lightning_lm.paramserver.worker import Worker

__all__ = [
    "SGD",
    "AdaGrad",
    "JobFailed",
    "Momentum",
    "ParameterServer",
    "SparseRows",
    "Table",
    "Updater",
    "Worker",
    "entries",
    "lookup",
]

# Loaded lazily, so that a shard's process does not import torch.
_MODULES = {
    "JobFailed": "link",
    "ParameterServer": "server",
    "Table": "table",
    "Worker": "worker",
    **dict.fromkeys(("SparseRows", "entries", "lookup"), "sparse_rows"),
    **dict.fromkeys(("SGD", "AdaGrad", "Momentum", "Updater"), "updaters"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
