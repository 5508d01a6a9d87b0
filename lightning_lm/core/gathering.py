"""Collecting every process's rows, however many each has."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor


def _from_each(module: LightningModule, tensor: Tensor) -> list[Tensor]:
    if not torch.distributed.is_initialized():  # XLA has collectives of its own
        joined = module.trainer.strategy.all_gather(tensor)  # [world * n, ...] there, despite its docstring
        return list(joined.cpu().reshape(module.trainer.world_size, *tensor.shape))
    with torch.inference_mode(False):  # gloo fills the parts from another thread
        parts = [torch.empty_like(tensor) for _ in range(module.trainer.world_size)]
    torch.distributed.all_gather(parts, tensor)
    return [part.cpu() for part in parts]


def gather_rows(module: LightningModule, rows: Tensor) -> Tensor:
    """All processes' rows, in rank order, on the CPU. Every process must call it, with or without rows."""
    if module.trainer.world_size == 1:
        return rows.cpu()
    counts = [int(count) for count in _from_each(module, torch.tensor([len(rows)], device=module.device))]
    padded = rows.new_zeros(max(1, *counts), *rows.shape[1:], device=module.device)
    padded[: len(rows)] = rows
    return torch.cat([part[:count] for part, count in zip(_from_each(module, padded), counts, strict=True)])
