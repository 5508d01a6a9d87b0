"""Collecting every process's rows, however many each has."""

from typing import Any

import torch
from torch import Tensor


def gather_rows(module: Any, rows: Tensor) -> Tensor:
    """All processes' rows, in rank order, on the CPU. Every process must call it, with or without rows."""
    if module.trainer.world_size == 1:
        return rows.cpu()
    counts = module.all_gather(torch.tensor(len(rows), device=module.device)).flatten().tolist()
    padded = rows.new_zeros(max(1, *counts), *rows.shape[1:], device=module.device)
    padded[: len(rows)] = rows
    return torch.cat(
        [part[:count] for part, count in zip(module.all_gather(padded).cpu(), counts, strict=True)]
    )
