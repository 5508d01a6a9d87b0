"""Counting what the GPU's recurrence launches: torch's operators, and Triton's kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lightning_lm.models.mlstm.cuda_gates import PLAIN, Kernels
from lightning_lm.models.mlstm.cuda_recurrence import recur
from lightning_lm.models.mlstm.recurrence import Cell

ROWS, UNITS = 2, 32


class _Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not operator.is_view and "empty" not in operator.__name__:
            self.count += 1
        return operator(*args, **(kwargs or {}))

    def as_one(self, kernel: Callable[..., None], *tensors: torch.Tensor) -> None:
        """torch does not see a kernel of Triton's, but does see the copies that its interpreter makes."""
        before = self.count
        kernel(*tensors)
        self.count = before + 1


def launches_per_step(kernels: Kernels, device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    """What 16 more steps add to a window, over 16: "forward" alone, and "training" with the backward pass."""
    shapes = (256, 4 * UNITS), (256, UNITS), (4 * UNITS, UNITS), (4 * UNITS,), (UNITS, UNITS), (UNITS,)
    cell = Cell(*(torch.full(shape, 0.1, device=device, requires_grad=True) for shape in shapes))
    start = torch.zeros(ROWS, UNITS, device=device)

    def count(steps: int, training: bool) -> int:
        index, counted = torch.zeros(steps * ROWS, dtype=torch.long, device=device), kernels
        with torch.set_grad_enabled(training), _Launches() as launches:
            if kernels is not PLAIN:
                counted = Kernels(kernels.name, *(partial(launches.as_one, each) for each in kernels[1:]))
            hs, _, _ = recur(
                cell, index, (ROWS,) * steps, (start, start), None, dtype, False, kernels=counted
            )
            if training:
                torch.autograd.grad(hs.sum(), cell)  # type: ignore[arg-type]
        return launches.count

    passes = {"forward": False, "training": True}
    return {name: (count(32, training) - count(16, training)) / 16 for name, training in passes.items()}
