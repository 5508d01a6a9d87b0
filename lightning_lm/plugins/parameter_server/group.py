"""torch.distributed's collectives as joint calls of the parameter server's workers.

torchmetrics, Lightning and users' modules call them directly. Gloo would open ports of its own, with no
authentication, and wait half an hour for a dead rank.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.paramserver.worker import Worker, start_gather

_BACKEND = "parameter_server"
_REDUCTIONS: dict[str, Any] = {
    "SUM": torch.sum,
    "AVG": torch.mean,
    "MIN": torch.amin,
    "MAX": torch.amax,
    "PRODUCT": torch.prod,
}


class _Done(dist.Work):
    def wait(self, timeout: Any = None) -> bool:
        return True


class _Group(dist.ProcessGroup):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.rank, worker.count)  # type: ignore[call-arg]
        self._worker = worker

    def getBackendName(self) -> str:
        return _BACKEND

    def allreduce(self, tensors: list[Tensor], options: Any) -> dist.Work:  # type: ignore[override]
        names = [name for name in _REDUCTIONS if options.reduceOp == getattr(dist.ReduceOp, name)]
        if not names:
            raise UserError(f"The parameter server reduces only by {', '.join(_REDUCTIONS)}.")
        for tensor in tensors:
            tensor.detach().copy_(_REDUCTIONS[names[0]](torch.stack(self._gather("all_reduce", tensor)), 0))
        return _Done()

    def allgather(  # type: ignore[override]
        self, outputs: list[list[Tensor]], tensors: list[Tensor], options: Any = None
    ) -> dist.Work:
        for targets, tensor in zip(outputs, tensors, strict=True):
            for target, part in zip(targets, self._gather("all_gather", tensor), strict=True):
                target.detach().copy_(part.view(target.shape))
        return _Done()

    def broadcast(self, tensors: list[Tensor], options: Any) -> dist.Work:  # type: ignore[override]
        for tensor in tensors:
            own = tensor if self._worker.rank == options.rootRank else None
            tensor.detach().copy_(self._gather("broadcast", own)[options.rootRank])
        return _Done()

    def barrier(self, opts: Any = None) -> dist.Work:
        self._gather("torch.distributed.barrier", None)
        return _Done()

    def _gather(self, purpose: str, tensor: Tensor | None) -> list[Any]:
        # A view would be pickled with all of its base.
        return start_gather(self._worker, purpose, None if tensor is None else tensor.detach().clone())()


@contextmanager
def process_group(worker: Worker) -> Iterator[None]:
    """Make the workers torch's default process group."""
    if dist.is_initialized():
        raise UserError("ParameterServerStrategy starts its own workers. Run it without torchrun or srun.")
    dist.Backend.register_backend(_BACKEND, lambda *unused: _Group(worker), devices=["cpu"])
    excepthook = sys.excepthook
    dist.init_process_group(_BACKEND, store=dist.HashStore(), rank=worker.rank, world_size=worker.count)
    try:
        yield
    finally:
        dist.destroy_process_group()
        sys.excepthook = excepthook
