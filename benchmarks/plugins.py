"""The plugins against torch's and Lightning's own: `lightning-lm bench suite=plugins`."""

import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import MixedPrecision
from lightning_lm.benchmarks import plugins_modes, plugins_sharding
from lightning_lm.benchmarks.harness import Result, Settings, result
from lightning_lm.benchmarks.plugins_fits import plain_trainer, quiet, step_milliseconds, stepwise
from lightning_lm.benchmarks.plugins_updates import adam_host_time, bf16_update, gpu_adam, scaler_step
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_lm.models.mlstm.data import LanguageModelData
from lightning_lm.models.mlstm.module import MLSTMLanguageModel
from lightning_lm.plugins import FusedAdam, LargeBatchDDPStrategy, ScaledPrecision

MODES = ("fp16", "fp16_master", "bf16", "bf16_true")


def run(settings: Settings) -> Iterator[Result]:
    with quiet():
        for device in dict.fromkeys(["cpu", torch.device(settings.device).type]):
            yield from scaler_step(settings, device)
            yield from bf16_update(settings, device)
        yield from adam_host_time(settings)
        yield from plugins_modes.memory(settings)
        yield from plugins_sharding.memory(settings)
        yield from plugins_modes.step_times(settings)
        yield from plugins_modes.bf16_loss(settings)
        yield from _skips(settings)
        yield from _final_loss(settings)
        yield from _two_processes(settings)
        if settings.device != "cpu":
            yield from gpu_adam(settings, "cuda")
            yield from _half_speed(settings)


def _language_model(
    settings: Settings, hidden_size: int, lr: float = 1e-2, **data: Any
) -> tuple[MLSTMLanguageModel, LanguageModelData]:
    torch.manual_seed(0)
    module = MLSTMLanguageModel(hidden_size, optimizer={"lr": lr}, schedule={"name": "linear", "warmup": 10})
    return module, LanguageModelData(settings.data, **data)


def _half_speed(settings: Settings) -> Iterator[Result]:
    if not settings.wants(*(f"info_gpu_mlstm_{mode}" for mode in MODES)):
        return
    hidden, batch, length = (32, 4, 8) if settings.quick else (4096, 128, 64)
    for mode in MODES:
        fits = {
            side: stepwise(
                *_language_model(settings, hidden, 5e-4, batch_size=batch, seq_length=length),
                accelerator="cuda",
                plugins=plugin,
            )
            for side, plugin in {"ours": ScaledPrecision(mode), "fp32": None}.items()
        }
        times = step_milliseconds(fits, rounds=5, warm_up=2, calls=3)
        yield result(f"info_gpu_mlstm_{mode}", times["ours"], times["fp32"], "ms/step", lower_wins=True)


class _Digits(LightningModule):
    """A small module that is not one of ours."""

    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch: list[Tensor]) -> Tensor:
        return nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return FusedAdam(self.parameters())

    def train_dataloader(self) -> DataLoader:
        pixels, labels = load_digits(return_X_y=True)
        return DataLoader(TensorDataset(torch.tensor(pixels).float(), torch.tensor(labels)), 32)


def _skips(settings: Settings) -> Iterator[Result]:
    """Of the first 100 steps, how many the optimizer took: under our scaler, and under torch's."""
    makers: dict[str, Callable[[], tuple[Any, Any]]] = {
        "first_steps_mlstm": lambda: _language_model(settings, 64, batch_size=8, seq_length=32),
        "first_steps_foreign": lambda: (_Digits(), None),
    }
    steps = 10 if settings.quick else 100
    for case, make in makers.items():
        if settings.wants(case):
            applied = []
            for plugin in (ScaledPrecision(), MixedPrecision("16-mixed", "cpu")):
                trainer = plain_trainer(plugins=plugin, max_steps=steps, gradient_clip_val=1.0)
                trainer.fit(*make())
                applied.append(int(trainer.optimizers[0].state_dict()["state"][0]["step"]))
            yield result(case, applied[0], applied[1], f"steps applied of {steps}")


def _final_loss(settings: Settings) -> Iterator[Result]:
    def held_out_loss(plugin: ScaledPrecision | None) -> float:
        module, data = _language_model(settings, 64, batch_size=8, seq_length=32, split=[0.98, 0, 0.02])
        trainer = plain_trainer(plugins=plugin, max_steps=3 if settings.quick else 300, gradient_clip_val=1.0)
        trainer.fit(module, data)
        plain_trainer().test(module, data, verbose=False)
        return module.scores["test"]["bits_per_byte"]

    if modes := [mode for mode in MODES if settings.wants(f"info_loss_{mode}")]:
        full = held_out_loss(None)
        for mode in modes:
            yield result(
                f"info_loss_{mode}", held_out_loss(ScaledPrecision(mode)), full, "bits/byte", lower_wins=True
            )


def _two_processes(settings: Settings) -> Iterator[Result]:
    """The default mLSTM at one global batch: shared by two processes, or accumulated by one."""
    if not settings.wants("ddp_two_processes", "info_ddp_ceiling"):
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("spawn")
    answers, barrier = context.SimpleQueue(), context.Barrier(2)
    torch.multiprocessing.spawn(_time_on_rank, (settings, port, answers, barrier), nprocs=2)
    speeds = answers.get()
    yield result("ddp_two_processes", speeds["together"], speeds["alone"], "bytes/s")
    # What the machine allows: cores share caches and memory, or are two threads of one core.
    yield result("info_ddp_ceiling", 2 * speeds["side by side"], speeds["alone"], "bytes/s")


def _time_on_rank(rank: int, settings: Settings, port: int, answers: Any, barrier: Any) -> None:
    torch.set_num_threads(1)
    hidden, steps, rounds = (16, 3, 1) if settings.quick else (384, 7, 3)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), LOCAL_RANK=str(rank), WORLD_SIZE="2")

    def step_times(**options: Any) -> list[float]:
        clock: list[float] = []
        tick = LambdaCallback(on_before_zero_grad=lambda *_: clock.append(time.perf_counter()))
        trainer = plain_trainer(callbacks=[tick], max_steps=steps, gradient_clip_val=1.0, **options)
        trainer.fit(*_language_model(settings, hidden, batch_size=64, seq_length=64))
        return [end - start for start, end in pairwise(clock[1:])]

    times: dict[str, list[float]] = {"together": [], "alone": [], "side by side": []}
    with quiet():
        for _ in range(rounds):
            times["together"] += step_times(devices=2, strategy=LargeBatchDDPStrategy())
            dist.destroy_process_group()  # within one, a loader for a single process is refused
            times["side by side"] += step_times(accumulate_grad_batches=2)
            barrier.wait()
            if rank == 0:
                times["alone"] += step_times(accumulate_grad_batches=2)
            barrier.wait()
    if rank == 0:
        answers.put({name: 2 * 64 * 64 / statistics.median(values) for name, values in times.items()})
