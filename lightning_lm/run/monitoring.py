"""Throughput, memory and progress."""

import math
from time import perf_counter
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm.auto import tqdm

from lightning_lm.io.progress import progress_bar
from lightning_lm.run.memory import peak_memory_mb
from lightning_lm.run.phases import PhaseClock
from lightning_lm.run.trainable import Trainable

# The first steps load kernels and allocate buffers, so they are left out of the rate once there are others.
WARM_UP_BATCHES = 2


class Throughput(Callback):
    """Logs units a second over all processes, peak memory, the learning rate and the wait for data."""

    def __init__(self) -> None:
        self.summary: dict[str, float] = {}
        self._batches = 0
        self._units = self._seconds = self._waited = self._mark = 0.0
        self._phases: PhaseClock | None = None

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._mark, self._phases = perf_counter(), PhaseClock(trainer)

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._mark = perf_counter()
        if self._phases is not None:
            self._phases.seconds.clear()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if self._batches <= WARM_UP_BATCHES:
            self._units = self._seconds = self._waited = 0.0
            if module.device.type == "cuda":
                torch.cuda.synchronize(module.device)
        now = perf_counter()
        self._batches += 1
        self._units += Trainable(module).batch_units(batch) * trainer.world_size
        self._seconds += now - self._mark
        self._waited += self._phases.seconds.pop("data", 0.0) if self._phases else 0.0
        self._mark = now
        self._summarize(module)
        # As tensors on the host, since Lightning would upload a number to the device, and wait.
        for name, value in self.summary.items():
            module.log(name, torch.tensor(value), prog_bar=name.endswith("_per_second"))
        if trainer.lr_scheduler_configs:
            groups = trainer.lr_scheduler_configs[0].scheduler.optimizer.param_groups
            module.log("lr", torch.as_tensor(max(group["lr"] for group in groups), dtype=torch.float32))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """The host runs ahead of a GPU. The work that is still queued counts as training."""
        if pl_module.device.type == "cuda" and self._batches and trainer.state.fn == "fit":
            start = perf_counter()
            torch.cuda.synchronize(pl_module.device)
            self._seconds += perf_counter() - start
            self._summarize(pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_validation_start(trainer, pl_module)
        self.on_exception(trainer)

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        if self._phases is not None:
            self._phases.close()
        self._phases = None

    def _summarize(self, module: LightningModule) -> None:
        own = Trainable(module)
        self.summary[f"{own.throughput_unit}_per_second"] = self._units / self._seconds
        self.summary["data_wait_share"] = self._waited / self._seconds
        self.summary["peak_memory_mb"] = peak_memory_mb(module.device if own.uses_gpu else None)

    def state_dict(self) -> dict[str, Any]:
        return self.summary

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.summary = state


class Progress(ProgressBar):
    """One tqdm bar for the whole run, on stderr. Lightning's own start afresh in every epoch, on stdout."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self._bar: tqdm | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        total = steps if 0 < steps < math.inf else None
        self._bar = progress_bar(
            "step", total, delay=0, initial=trainer.global_step, disable=not self.enabled
        )

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, index: int
    ) -> None:
        if self._bar is not None and (
            (index + 1) % trainer.accumulate_grad_batches == 0 or trainer.is_last_batch
        ):
            self._bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
            self._bar.update()

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, module)
