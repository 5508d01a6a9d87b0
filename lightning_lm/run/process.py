"""This process's place in a job. Only the standard library is imported, as `--help` passes through here."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

#: Names the file with a job's settings, for the processes that its first one launches.
JOB_VARIABLE = "LIGHTNING_LM_JOB"
#: The rank of this thread in a job on several TPU cores.
TPU_CORE = ContextVar("TPU_CORE", default=0)


def launcher() -> str | None:
    """What numbered this job's processes, by Lightning's rule. Under `srun torchrun` the two disagree."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return "torchrun"
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return "srun" if os.environ.get("SLURM_NTASKS", "1") != "1" and not interactive else None


def local_rank() -> int:
    return int(os.environ.get("SLURM_LOCALID" if launcher() == "srun" else "LOCAL_RANK", 0))


def is_first_rank() -> bool:
    """The Trainer's `is_global_zero`, for use before there is a Trainer."""
    names = {"torchrun": ["RANK"], "srun": ["SLURM_PROCID"], None: ["NODE_RANK", "LOCAL_RANK"]}[launcher()]
    return TPU_CORE.get() == 0 and all(int(os.environ.get(name, 0)) == 0 for name in names)


@contextmanager
def process_state(arguments: list[str], **variables: str) -> Iterator[None]:
    """Set sys.argv and environment variables, and afterwards undo whatever was done to either."""
    argv, environment = sys.argv, dict(os.environ)
    sys.argv = arguments
    os.environ.update(variables)
    try:
        yield
    finally:
        sys.argv = argv
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
