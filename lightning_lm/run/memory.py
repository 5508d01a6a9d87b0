"""How much memory a process holds, and what to tell a user whose device has run out. It imports no torch."""

import gc
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from lightning_lm.errors import UserError
from lightning_lm.io.memory import is_instance

if TYPE_CHECKING:
    import torch


class OutOfMemory(UserError):
    """The device cannot hold the job."""


def peak_memory_mb(device: "torch.device | None" = None) -> float:
    """The most that this process has held: on `device` if that is a GPU, else resident."""
    if device is not None and device.type == "cuda":
        return sys.modules["torch"].cuda.max_memory_allocated(device) / 1e6
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    if sys.platform == "linux":  # getrusage would report the peak of the process that started this one
        status = Path("/proc/self/status").read_text()
        if peak := re.search(r"VmHWM:\s*(\d+)", status):
            return int(peak[1]) * 1024 / 1e6
    import resource

    peak_size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak_size * (1 if sys.platform == "darwin" else 1024) / 1e6


def free_memory_mb(device: "torch.device | None" = None) -> float:
    """How much more than its peak this process could hope to get."""
    if device is not None and device.type == "cuda":
        total = sys.modules["torch"].cuda.get_device_properties(device).total_memory
        return total / 1e6 - peak_memory_mb(device)
    return psutil.virtual_memory().available / 1e6


def reset_peak_memory() -> None:
    """So that one job does not report the peak of the one before it."""
    gc.collect()
    if (loaded := sys.modules.get("torch")) and loaded.cuda.is_initialized():
        loaded.cuda.reset_peak_memory_stats()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Linux's code for the peak resident size


@contextmanager
def memory_advice(first: str, others: list[str]) -> Iterator[None]:
    """Answer a lack of memory with the `first` remedy, and then the `others`."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        signs = ("can't allocate memory", "RESOURCE_EXHAUSTED")  # of the CPU and of XLA
        typed = isinstance(error, MemoryError) or is_instance(error, "torch", "OutOfMemoryError")
        if not (typed or any(sign in str(error) for sign in signs)):
            raise
        advice = first + "".join(f" Or {remedy}." for remedy in others)
        raise OutOfMemory(f"The device ran out of memory. {advice}") from error
