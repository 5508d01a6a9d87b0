"""The conditions of a measurement. It imports no torch, which an export runs without."""

import platform
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any


def environment(device: object, precision: str | None, threads: int | None = None) -> dict[str, Any]:
    """`threads` is for work that does not run in torch."""
    kind, torch = str(device).partition(":")[0], sys.modules.get("torch")
    libraries = {name: version(name) for name in ("torch", "lightning", "lightning_lm")}
    return {
        "device": kind,
        "processor": torch.cuda.get_device_name(device) if torch and kind == "cuda" else _cpu_name(),
        "threads": torch.get_num_threads() if torch else threads,
        "precision": precision,
        "python": platform.python_version(),
        **libraries,
        "commit": _commit(),
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _commit() -> str | None:
    """Of the working folder's repository, with `-dirty` after it if tracked files have changed."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
