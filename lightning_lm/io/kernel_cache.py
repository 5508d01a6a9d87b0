"""Numba kernels whose machine code is kept in our cache folder, since the package's may be read-only."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core import config

from lightning_lm.io.storage import cache_folder


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit(cache=True, **options)`. `$NUMBA_CACHE_DIR` wins. With nowhere to write, nothing is kept."""
    settings: Any = config  # numba fills this module when it is imported

    def decorate(function: Callable[..., Any]) -> Any:
        chosen = settings.CACHE_DIR
        with suppress(OSError):
            settings.CACHE_DIR = chosen or str(cache_folder("numba"))
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # "no locator available"
            return njit(**options)(function)
        finally:
            settings.CACHE_DIR = chosen  # the user's own kernels stay where they were

    return decorate
