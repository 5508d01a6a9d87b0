"""Keeping the workers' copies of a network together, through one table."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lightning_lm.errors import UserError
from lightning_lm.paramserver.table import Table
from lightning_lm.paramserver.updaters import Replace, Updater
from lightning_lm.paramserver.worker import Worker, share

_WIDTH = 1024


class _FlatTable:
    """Parameters end to end, then `extra` numbers, in rows of a table."""

    def __init__(
        self, worker: Worker, parameters: Sequence[Tensor], extra: int, updater: Updater | None
    ) -> None:
        if any(parameter.is_complex() for parameter in parameters):
            raise UserError("The parameter server holds real numbers. Store complex ones with view_as_real.")
        self.parameters, self.workers = parameters, worker.count
        sizes = [parameter.numel() for parameter in parameters]
        rows = math.ceil((sum(sizes) + extra) / _WIDTH)
        self.buffer = np.zeros((rows, _WIDTH), np.result_type("float32", *map(_float_type, parameters)))
        *parts, self.rest = torch.from_numpy(self.buffer).view(-1).split([*sizes, rows * _WIDTH - sum(sizes)])
        self.parts = [part.view(each.shape) for part, each in zip(parts, parameters, strict=True)]
        self.table = Table(rows, _WIDTH, self.buffer.dtype, updater=updater)
        share(worker, [self.table], keep=False)


def _float_type(parameter: Tensor) -> str:
    return "float64" if parameter.dtype == torch.float64 else "float32"


class SharedGradients(_FlatTable):
    """BSP. The shards average the gradients, and every worker takes the same optimizer step, as under DDP."""

    def __init__(self, worker: Worker, parameters: Sequence[Tensor]) -> None:
        super().__init__(worker, parameters, len(parameters), Replace())

    @torch.no_grad()
    def average(self) -> None:
        used = self.rest[: len(self.parameters)]  # a gradient that no worker has stays None
        used.copy_(torch.tensor([parameter.grad is not None for parameter in self.parameters]))
        for parameter, part in zip(self.parameters, self.parts, strict=True):
            if parameter.grad is not None and parameter.grad.is_sparse:
                raise UserError(
                    "Under BSP, gradients must be dense. Use sparse=False, or a staleness above 0."
                )
            part.zero_() if parameter.grad is None else part.copy_(parameter.grad).div_(self.workers)
        self.table.add(None, self.buffer)
        self.table.clock()
        self.buffer[:] = self.table.get()
        for parameter, part, users in zip(self.parameters, self.parts, used.tolist(), strict=True):
            if users:
                parameter.grad = torch.empty_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad.copy_(part)


class SharedWeights(_FlatTable):
    """SSP and ASP. Each worker steps its own optimizer, and adds its share of the step to the table."""

    def __init__(self, worker: Worker, parameters: Sequence[Tensor]) -> None:
        super().__init__(worker, parameters, 0, None)
        if worker.rank == 0:
            self._add_change(1)
        self._pull_together(worker)

    def exchange(self) -> None:
        self._add_change(1 / self.workers)
        self.table.clock()
        self._pull()

    @torch.no_grad()
    def _pull(self) -> None:
        self.buffer[:] = self.table.get(fresh=True)
        for parameter, part in zip(self.parameters, self.parts, strict=True):
            parameter.copy_(part)

    def agree(self, worker: Worker) -> None:
        """Give every worker the same weights, with whatever was done to them outside an optimizer step."""
        self._add_change(1 / self.workers)
        self._pull_together(worker)

    def _pull_together(self, worker: Worker) -> None:
        worker.barrier()
        self._pull()
        worker.barrier()  # or a quick worker's next step could reach a slow one's read

    @torch.no_grad()
    def _add_change(self, share: float) -> None:
        """The buffer holds the weights as they were last pulled."""
        for parameter, part in zip(self.parameters, self.parts, strict=True):
            part.neg_().add_(parameter).mul_(share)
        self.table.add(None, self.buffer)
