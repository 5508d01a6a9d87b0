"""The peak memory of a rank under `ShardedStrategy`, against Lightning's DDP, on two CPU processes."""

import multiprocessing
import os
import socket
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.strategies import DDPStrategy
from lightning_lm.benchmarks.harness import Result, Settings, result
from lightning_lm.benchmarks.plugins_fits import plain_trainer, quiet
from torch import Tensor, nn
from torch.utils.data import DataLoader

from lightning_lm.plugins import ShardedStrategy
from lightning_lm.run.memory import peak_memory_mb, reset_peak_memory


class _Transformer(LightningModule):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(256, width), nn.Linear(width, 256, bias=False)
        self.head.weight = self.embed.weight
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(width, 4, 4 * width, 0, batch_first=True) for _ in range(layers))
        )

    def training_step(self, tokens: Tensor) -> Tensor:
        return F.cross_entropy(self.head(self.blocks(self.embed(tokens))).flatten(0, 1), tokens.flatten())

    def validation_step(self, tokens: Tensor) -> Tensor:
        return self.training_step(tokens)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), fused=True)


def _peak_on_rank(rank: int, side: str, width: int, port: int, answers: Any) -> None:
    """In bytes a parameter, above what the process holds after a fit of a tiny model."""
    torch.set_num_threads(1)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), LOCAL_RANK=str(rank), WORLD_SIZE="2")

    def fit(module: _Transformer, strategy: DDPStrategy) -> int:
        data = DataLoader(torch.randint(256, (4, 16)))  # type: ignore[arg-type, var-annotated]
        trainer = plain_trainer(devices=2, strategy=strategy, max_epochs=1, gradient_clip_val=1.0)
        trainer.fit(module, data, data)
        return sum(param.numel() for param in module.parameters())

    peer = DDPStrategy(gradient_as_bucket_view=side == "view")
    with quiet():
        fit(_Transformer(4, layers=1), DDPStrategy())
        reset_peak_memory()
        before = peak_memory_mb()
        parameters = fit(_Transformer(width, layers=24), ShardedStrategy() if side == "sharded" else peer)
    answers.put((peak_memory_mb() - before) * 1e6 / parameters)
    torch.distributed.destroy_process_group()


def _peak(side: str, width: int) -> float:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    answers = multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(_peak_on_rank, (side, width, port, answers), nprocs=2)
    return max(answers.get(), answers.get())


def memory(settings: Settings) -> Iterator[Result]:
    """Resident memory, which holds gloo's buffers too, from building a model to the end of its `fit`."""
    cases = {"memory_sharded": "ddp", "info_memory_sharded_bucket_view": "view"}
    if not settings.wants(*cases):
        return
    width = 64 if settings.quick else 512
    ours = _peak("sharded", width)
    for case, side in cases.items():
        if settings.wants(case):
            yield result(case, ours, _peak(side, width), "bytes/parameter", lower_wins=True)
