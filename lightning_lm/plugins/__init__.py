"""Precision, optimizer and distribution plugins that work with any LightningModule."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_lm.plugins.fused_adam import FusedAdam

__all__ = ["FusedAdam"]

_MODULES = {
    "FusedAdam": "fused_adam",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
