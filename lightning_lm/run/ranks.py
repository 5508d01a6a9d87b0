"""The processes of one job: checking how they were launched, and seeing them off."""

import atexit
import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from lightning_lm.errors import UserError
from lightning_lm.plugins.ddp.heartbeat import lost_peer_message
from lightning_lm.run.process import launcher
from lightning_lm.torch_internals import abort_process_group

_trainers: list[Trainer] = []  # of the job that is running

# This logger says why Lightning kills a process whose child has died.
logging.getLogger("lightning.fabric.strategies.launchers.subprocess_script").setLevel(logging.INFO)


def cluster_plugins() -> list[Any]:
    """In a SLURM job of one task nobody else starts the ranks, though Lightning would wait for that."""
    alone = os.environ.get("SLURM_NTASKS") == "1" and launcher() is None
    return [LightningEnvironment()] if alone else []


def attach(trainer: Trainer) -> Trainer:
    """Refuse a launch that does not fit the hardware, which would hang or train alone."""
    environment = getattr(trainer.strategy, "cluster_environment", None)
    wanted, launched = trainer.num_nodes * trainer.num_devices, trainer.world_size
    if environment is None:
        launched = int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or launched)
    if launched != wanted:
        raise UserError(
            f"{launched} processes were launched, but the hardware has {wanted} ({trainer.num_nodes} nodes x "
            f"{trainer.num_devices} devices). Choose hardware=cpu_ddp, multi_gpu or multi_node, and set "
            "hardware.num_nodes and hardware.devices to match."
        )
    by_hand = trainer.num_nodes > 1 and isinstance(environment, LightningEnvironment)
    if by_hand and (
        missing := [n for n in ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK") if n not in os.environ]
    ):
        raise UserError(
            f"This hardware has {trainer.num_nodes} nodes. Launch it with torchrun or srun, or run it on "
            f"every node with {', '.join(missing)} set."
        )
    _trainers.append(trainer)
    return trainer


@contextmanager
def supervised() -> Iterator[None]:
    """Leave no process or process group behind for the next job of a sweep, or in a notebook."""
    had_group, failed, seconds_to_finish = _has_group(), False, 60
    try:
        yield
    except (Exception, SystemExit) as error:  # Lightning answers a second Ctrl-C with the latter
        failed, message = True, lost_peer_message(error)
        seconds_to_finish = 10 if message else 0  # for the rank that failed to say why
        if message:
            raise UserError(message) from error
        raise
    finally:
        children: list[subprocess.Popen] = []
        while _trainers:
            starter = _trainers.pop().strategy.launcher
            getattr(starter, "close", lambda: None)()  # the parameter server's workers and its Ray
            # Emptying Lightning's list calls off the thread that kills this process when a child fails.
            launched = getattr(starter, "procs", [])
            children += launched
            launched.clear()
        if seconds_to_finish == 0:  # before they can complain of a closed connection
            _end(children, 0)
        if not had_group and _has_group():
            _leave_group(failed, at_once=bool(children) or dist.get_world_size() == 1)
        _end(children, seconds_to_finish)


def _leave_group(failed: bool, at_once: bool) -> None:
    """Ranks that outlive the job keep their group: under torchrun a second one finds stale addresses."""
    # To destroy an NCCL group is a collective call that first drains the queue, and so may wait for ever
    # for a rank that is gone. NCCL's way out of a failure is to abort.
    if failed and "nccl" in dist.get_backend():
        if at_once:
            abort_process_group()
        else:
            atexit.register(abort_process_group)  # it runs before Lightning's own, which destroys the group
    elif at_once:
        dist.destroy_process_group()


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _end(children: list[subprocess.Popen], seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        for child in children:
            child.wait(seconds)
    for child in children:
        child.kill()
        child.wait()
