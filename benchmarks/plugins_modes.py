"""Each mode of `ScaledPrecision` beside stock Lightning's: memory, the time of a step, and the loss."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from lightning.pytorch import LightningModule
from lightning.pytorch.plugins import HalfPrecision, MixedPrecision, Precision
from lightning_lm.benchmarks.harness import Result, Settings, peak_megabytes, result
from lightning_lm.benchmarks.plugins_fits import plain_trainer, step_milliseconds, stepwise
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from lightning_lm.plugins import FusedAdam, ScaledPrecision

STOCK = {"fp16": "16-mixed", "fp16_master": "16-mixed", "bf16": "bf16-mixed", "bf16_true": "bf16-true"}
FUSED_ADAMW = partial(AdamW, fused=True, weight_decay=0.0)
MakeOptimizer = Callable[..., Optimizer]


def _side(name: str, device: str) -> tuple[MakeOptimizer, Precision]:
    """One of our modes with FusedAdam, or one of Lightning's with torch's fused AdamW."""
    if name in STOCK:
        return FusedAdam, ScaledPrecision(name)
    if name == "bf16-true":
        return FUSED_ADAMW, HalfPrecision("bf16-true")
    return FUSED_ADAMW, MixedPrecision(name, device)  # type: ignore[arg-type]


class _Layers(LightningModule):
    def __init__(self, width: int, optimizer: MakeOptimizer) -> None:
        super().__init__()
        self.layers, self.optimizer = nn.Sequential(*(nn.Linear(width, width) for _ in range(32))), optimizer

    def training_step(self, batch: Tensor) -> Tensor:
        return self.layers(batch).float().square().mean()

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer(self.parameters())


class ByteGPT(LightningModule):
    """Its embedding is tied to the output, and its learning rate falls to zero."""

    def __init__(
        self, optimizer: MakeOptimizer, width: int = 64, length: int = 32, depth: int = 2, seed: int = 0
    ) -> None:
        super().__init__()
        torch.manual_seed(seed)
        self.optimizer = optimizer
        self.embed, self.position = nn.Embedding(256, width), nn.Embedding(length, width)
        sizes = width, max(2, width // 64), 4 * width
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(*sizes, 0, batch_first=True, norm_first=True) for _ in range(depth)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256, bias=False)
        self.head.weight = self.embed.weight
        for weight in (self.embed.weight, self.position.weight):
            nn.init.normal_(weight, std=0.02)

    def training_step(self, windows: Tensor) -> Tensor:
        x = self.embed(windows[:, :-1]) + self.position.weight
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        for block in self.blocks:
            x = block(x, future, is_causal=True)
        return F.cross_entropy(self.head(self.norm(x)).flatten(0, 1).float(), windows[:, 1:].flatten())

    def configure_optimizers(self) -> Any:
        optimizer = self.optimizer(self.parameters(), lr=3e-4)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, self.trainer.max_steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def _windows(length: int) -> Tensor:
    """The reference text that comes with Python, cut into windows and shuffled."""
    text = torch.tensor(list(" ".join(" ".join(topics.values()).split()).encode()))
    windows = text.unfold(0, length + 1, length)
    return windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]


def memory(settings: Settings) -> Iterator[Result]:
    """The most tensor memory in building 32 linear layers and fitting them for three steps of one row."""
    device = torch.device(settings.device).type
    width = 64 if settings.quick else 512 if device == "cpu" else 2048  # to outweigh cuBLAS's workspaces

    def bytes_a_parameter(optimizer: MakeOptimizer, plugin: Precision) -> float:
        def fit() -> None:
            trainer = plain_trainer(device, plugins=plugin, max_steps=3)
            trainer.fit(_Layers(width, optimizer), DataLoader(torch.randn(3, width)))  # type: ignore[arg-type]

        return 1e6 * peak_megabytes(fit, device) / (32 * width * (width + 1))

    cases = {f"info_memory_{mode}": (_side(mode, device), stock) for mode, stock in STOCK.items()}
    cases["info_memory_bf16_true_adamw"] = ((AdamW, ScaledPrecision("bf16_true")), "bf16-true")
    cases["memory_bf16_true"] = (_side("bf16_true", device), "bf16-mixed")
    for case, (side, stock) in cases.items():
        if settings.wants(case):
            ours, peer = bytes_a_parameter(*side), bytes_a_parameter(*_side(stock, device))
            yield result(case, ours, peer, "bytes/parameter", lower_wins=True, against=stock)


def step_times(settings: Settings) -> Iterator[Result]:
    """A whole Trainer step of the GPT. Neither side clips, as stock Lightning could not."""
    device = torch.device(settings.device).type
    *sizes, rows = (
        (8, 8, 2, 2) if settings.quick else (64, 32, 2, 8) if device == "cpu" else (1024, 512, 12, 16)
    )
    rounds, calls = (2, 1) if settings.quick else (31, 1) if device == "cpu" else (7, 5)
    for mode, stock in STOCK.items():
        if settings.wants(case := f"info_step_{mode}"):
            fits = {}
            for name in (mode, stock):
                optimizer, plugin = _side(name, device)
                data: Any = DataLoader(_windows(sizes[1]), rows, pin_memory=device == "cuda")  # type: ignore[arg-type]
                fits[name] = stepwise(ByteGPT(optimizer, *sizes), data, accelerator=device, plugins=plugin)
            times = step_milliseconds(fits, rounds, warm_up=2, calls=calls)
            yield result(case, times[mode], times[stock], "ms/step", lower_wins=True, against=stock)


class _ProductsInFp32(TorchDispatchMode):
    """As a GPU does, sum products of bf16 values in fp32 and round the result. Most CPUs are slow at bf16."""

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        aten = torch.ops.aten
        if operator.overloadpacket in (aten.mm, aten.addmm, aten.bmm) and args[0].dtype == torch.bfloat16:
            return operator(*(x.float() for x in args), **(kwargs or {})).bfloat16()
        return operator(*args, **(kwargs or {}))


def held_out_loss(name: str, steps: int, seed: int, device: str) -> float:
    """Of the GPT's final weights, computed in fp32, on 1,000 windows that it did not train on."""
    windows, (optimizer, plugin) = _windows(32), _side(name, device)
    module = ByteGPT(optimizer, seed=seed)
    with _ProductsInFp32() if device == "cpu" else nullcontext():
        trainer = plain_trainer(device, plugins=plugin, max_steps=steps)
        trainer.fit(module, DataLoader(windows[1000:], 8))  # type: ignore[arg-type]
    with torch.no_grad():
        return module.float().training_step(windows[:1000]).item()


def bf16_loss(settings: Settings) -> Iterator[Result]:
    sides = {"loss_bf16_true": "bf16_true", "info_loss_stock_bf16_true": "bf16-true"}
    if cases := [case for case in sides if settings.wants(case)]:
        device, steps = torch.device(settings.device).type, 2 if settings.quick else 800
        mixed = held_out_loss("bf16-mixed", steps, 0, device)
        for case in cases:
            loss = held_out_loss(sides[case], steps, 0, device)
            yield result(case, loss, mixed, "nats/byte", lower_wins=True, against="bf16-mixed")
