"""The plugins against torch's and Lightning's own: `lightning-lm bench suite=plugins`."""

import logging
import multiprocessing
import os
import socket
import statistics
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import MixedPrecision
from lightning_lm.benchmarks.harness import Result, Settings, median_seconds, result
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from lightning_lm.models.mlstm.data import LanguageModelData
from lightning_lm.models.mlstm.module import MLSTMLanguageModel
from lightning_lm.plugins import FusedAdam, LargeBatchDDPStrategy, ScaledPrecision
from lightning_lm.plugins.optim.apex import apex_status

log = logging.getLogger(__name__)
MODES = ("fp16", "fp16_master", "bf16")


def run(settings: Settings) -> Iterator[Result]:
    with _quiet():
        for device in dict.fromkeys(["cpu", torch.device(settings.device).type]):
            yield from _scaler_step(settings, device)
        yield from _skips(settings)
        yield from _final_loss(settings)
        yield from _two_processes(settings)
        if settings.device != "cpu":
            yield from _adam(settings, "cuda")
            yield from _half_speed(settings)


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _trainer(accelerator: str = "cpu", devices: Any = 1, **options: Any) -> Trainer:
    if accelerator == "cuda":
        devices = [torch.cuda.current_device()]
    off: Any = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(accelerator=accelerator, devices=devices, num_sanity_val_steps=0, **off, **options)


def _language_model(
    settings: Settings, hidden_size: int, lr: float = 1e-2, **data: Any
) -> tuple[MLSTMLanguageModel, LanguageModelData]:
    torch.manual_seed(0)
    module = MLSTMLanguageModel(hidden_size, optimizer={"lr": lr}, schedule={"name": "linear", "warmup": 10})
    return module, LanguageModelData(settings.data, **data)


def _transformer_weights(width: int, layers: int, device: str) -> list[nn.Parameter]:
    block = nn.TransformerEncoderLayer(width, 4, 4 * width, device="meta")
    shapes = [param.shape for param in block.parameters()] * layers
    return [nn.Parameter(torch.randn(shape, device=device)) for shape in shapes]


def _adam(settings: Settings, device: str) -> Iterator[Result]:
    """A step on the weights of 16 transformer blocks of width 512: 50 million parameters."""
    pairs: dict[str, Any] = {"info_gpu_fused_adam": (FusedAdam, partial(torch.optim.AdamW, fused=True))}
    if (status := apex_status()).usable:
        pairs["info_gpu_apex"] = (partial(FusedAdam, backend="apex"), partial(FusedAdam, backend="torch"))
    else:
        log.warning("Apex is not timed: %s.", status)
    for case, kinds in pairs.items():
        if settings.wants(case):
            params = _transformer_weights(32 if settings.quick else 512, 16, device)
            for param in params:
                param.grad = torch.randn_like(param)
            ours, peer = (kind(params) for kind in kinds)
            times = median_seconds({"ours": ours.step, "peer": peer.step}, rounds=11, warm_up=2)
            notes = {"parameters": sum(param.numel() for param in params), "backend": ours.backend}
            yield result(case, 1e3 * times["ours"], 1e3 * times["peer"], "ms/step", lower_wins=True, **notes)


@contextmanager
def _stepwise(module: LightningModule, data: Any, **options: Any) -> Iterator[Callable[[], None]]:
    """A `fit` that runs one batch for each call, so that two Trainers can take turns."""
    go, done = threading.Semaphore(0), threading.Semaphore(0)
    errors: list[BaseException] = []

    def pause(trainer: Trainer, *_: Any) -> None:
        done.release()
        go.acquire()

    def fit() -> None:
        try:
            trainer.fit(module, data)
        except BaseException as error:
            errors.append(error)
        done.release()

    def step() -> None:
        go.release()
        done.acquire()
        if errors:
            raise errors[0]

    trainer = _trainer(callbacks=[LambdaCallback(on_train_batch_end=pause)], max_steps=10**6, **options)
    thread = threading.Thread(target=fit, daemon=True)
    thread.start()
    done.acquire()
    if errors:
        raise errors[0]
    try:
        yield step
    finally:
        trainer.should_stop = True
        go.release()
        thread.join()


def _step_milliseconds(fits: dict[str, Any], rounds: int, warm_up: int) -> dict[str, float]:
    with ExitStack() as stack:
        steps = {name: stack.enter_context(fit) for name, fit in fits.items()}
        return {name: 1e3 * seconds for name, seconds in median_seconds(steps, rounds, warm_up).items()}


class _OnlyUpdates(LightningModule):
    """Its backward pass only fills buffers: a real one would hide the scaler's work."""

    def __init__(self, width: int, optimizer: Callable[..., torch.optim.Optimizer]) -> None:
        super().__init__()
        self.weights, self.optimizer = nn.ParameterList(_transformer_weights(width, 8, "cpu")), optimizer

    def on_train_start(self) -> None:
        # Allocating anew would time the page faults, which differ from thread to thread.
        self.gradients = [torch.empty_like(weight) for weight in self.weights]

    def training_step(self, batch: Any) -> Tensor:
        return torch.full((), 1e-3, device=self.device)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = torch.mul(weight.detach(), loss, out=gradient)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer(self.parameters())


def _scaler_step(settings: Settings, device: str) -> Iterator[Result]:
    """Both sides get the same optimizer. The warm-up outlasts the 100 steps in which our scaler measures."""
    cases: dict[str, tuple[Any, float | None]] = {
        "scaler_step": (FusedAdam, 1.0),
        # Stock Lightning cannot clip here, but the optimizer unscales for it.
        "info_scaler_step_torch_fused_unclipped": (partial(torch.optim.AdamW, fused=True), None),
    }
    for name, (optimizer, clip) in cases.items():
        case = name if device == "cpu" else f"info_gpu_{name.removeprefix('info_')}"
        if not settings.wants(case):
            continue
        plugins = {"ours": ScaledPrecision(), "peer": MixedPrecision("16-mixed", device)}
        fits = {
            side: _stepwise(
                _OnlyUpdates(8 if settings.quick else 256, optimizer),
                DataLoader(range(10**4)),  # type: ignore[arg-type]
                accelerator=device,
                plugins=plugin,
                gradient_clip_val=clip,
            )
            for side, plugin in plugins.items()
        }
        times = _step_milliseconds(fits, *((2, 1) if settings.quick else (100, 100)))
        yield result(case, times["ours"], times["peer"], "ms/step", lower_wins=True)


def _half_speed(settings: Settings) -> Iterator[Result]:
    if not settings.wants(*(f"info_gpu_mlstm_{mode}" for mode in MODES)):
        return
    hidden, batch, length = (32, 4, 8) if settings.quick else (4096, 128, 64)
    for mode in MODES:
        fits = {
            side: _stepwise(
                *_language_model(settings, hidden, 5e-4, batch_size=batch, seq_length=length),
                accelerator="cuda",
                plugins=plugin,
            )
            for side, plugin in {"ours": ScaledPrecision(mode), "fp32": None}.items()
        }
        times = _step_milliseconds(fits, rounds=9, warm_up=4)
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
                trainer = _trainer(plugins=plugin, max_steps=steps, gradient_clip_val=1.0)
                trainer.fit(*make())
                applied.append(int(trainer.optimizers[0].state_dict()["state"][0]["step"]))
            yield result(case, applied[0], applied[1], f"steps applied of {steps}")


def _final_loss(settings: Settings) -> Iterator[Result]:
    def held_out_loss(plugin: ScaledPrecision | None) -> float:
        module, data = _language_model(settings, 64, batch_size=8, seq_length=32, split=[0.98, 0, 0.02])
        trainer = _trainer(plugins=plugin, max_steps=3 if settings.quick else 300, gradient_clip_val=1.0)
        trainer.fit(module, data)
        _trainer().test(module, data, verbose=False)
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
    answers = multiprocessing.get_context("spawn").SimpleQueue()
    torch.multiprocessing.spawn(_time_on_rank, (settings, port, answers), nprocs=2)
    speeds = answers.get()
    yield result("ddp_two_processes", speeds["together"], speeds["alone"], "bytes/s")
    # What the machine allows: cores share caches and memory, or are two threads of one core.
    yield result("info_ddp_ceiling", 2 * speeds["side by side"], speeds["alone"], "bytes/s")


def _time_on_rank(rank: int, settings: Settings, port: int, answers: Any) -> None:
    torch.set_num_threads(1)
    hidden, steps, rounds = (16, 3, 1) if settings.quick else (384, 7, 3)
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), LOCAL_RANK=str(rank), WORLD_SIZE="2")

    def step_times(**options: Any) -> list[float]:
        clock: list[float] = []
        tick = LambdaCallback(on_before_zero_grad=lambda *_: clock.append(time.perf_counter()))
        trainer = _trainer(callbacks=[tick], max_steps=steps, gradient_clip_val=1.0, **options)
        trainer.fit(*_language_model(settings, hidden, batch_size=64, seq_length=64))
        return [end - start for start, end in pairwise(clock[1:])]

    times: dict[str, list[float]] = {"together": [], "alone": [], "side by side": []}
    with _quiet():
        for _ in range(rounds):
            times["together"] += step_times(devices=2, strategy=LargeBatchDDPStrategy())
            times["side by side"] += step_times(accumulate_grad_batches=2)
            dist.barrier()
            if rank == 0:
                times["alone"] += step_times(accumulate_grad_batches=2)
            dist.barrier()
    if rank == 0:
        answers.put({name: 2 * 64 * 64 / statistics.median(values) for name, values in times.items()})
    dist.destroy_process_group()
