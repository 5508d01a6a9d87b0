"""Handing a job back to SLURM's queue, and knowing it again when it returns."""

import hashlib
import logging
import os
import secrets
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from lightning_lm.io import storage
from lightning_lm.run.process import is_first_rank

log = logging.getLogger(__name__)
#: What `sbatch --signal=USR1@SECONDS` sends before the time limit. Windows has no such signal.
WARNING: int = getattr(signal, "SIGUSR1", 0)


def in_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def job_mark(command: object) -> str | None:
    """The same for one command in every start of one SLURM job. None outside SLURM."""
    if not in_job():
        return None
    digest = hashlib.sha256(ascii(command).encode()).hexdigest()
    return f"job{os.environ['SLURM_JOB_ID']}-{digest[:8]}"


def was_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def default_folder(name: str, mark: str | None) -> str:
    """A new folder in `runs/`, or the one that this command had before its job was requeued."""
    if mark and was_requeued():
        for earlier in reversed(storage.names_in("runs")):
            if earlier.startswith(f"{name}-") and earlier.endswith(mark):
                return f"runs/{earlier}"
    return f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}-{mark or secrets.token_hex(2)}"


def requeue() -> None:
    if not in_job():
        return
    job = os.environ["SLURM_JOB_ID"]
    if "SLURM_ARRAY_JOB_ID" in os.environ:  # one task has the whole array's number as its own
        job = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    try:
        subprocess.run(["scontrol", "requeue", job], check=True, stdout=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError) as error:
        log.warning("SLURM job %s was not requeued. %s", job, error)
    else:
        log.info("SLURM job %s is requeued, and will go on by itself.", job)


@contextmanager
def requeue_on_warning() -> Iterator[None]:
    """Answer SIGUSR1 before and after the training loop, where there is nothing to save."""
    process = os.getpid()

    def on_warning(number: int, frame: FrameType | None) -> None:
        if os.getpid() != process or not is_first_rank():  # SLURM ends these once the job is requeued
            return
        requeue()
        raise SystemExit(128 + number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_job() or not in_main_thread or signal.getsignal(WARNING) != signal.SIG_DFL:
        yield
    else:
        signal.signal(WARNING, on_warning)
        try:
            yield
        finally:
            signal.signal(WARNING, signal.SIG_DFL)
