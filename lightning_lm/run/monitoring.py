"""Throughput, memory and progress."""

import math
import re
import sys
import time
from pathlib import Path
from typing import Any

import psutil
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar
from rich import progress
from rich.console import Console

# The first steps load kernels and allocate buffers, so they are left out of the rate once there are others.
WARM_UP_BATCHES = 2


def peak_memory_mb(device: torch.device) -> float:
    """The most that this process has held: on its GPU if it trains on one, else resident."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 1e6
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e6
    if sys.platform == "linux":  # getrusage would report the peak of the process that started this one
        status = Path("/proc/self/status").read_text()
        if peak := re.search(r"VmHWM:\s*(\d+)", status):
            return int(peak[1]) * 1024 / 1e6
    import resource

    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    )


class Throughput(Callback):
    """Logs units a second over all processes, peak memory, the learning rate and the wait for data."""

    def __init__(self) -> None:
        self.summary: dict[str, float] = {}
        self._batches = 0
        self._units = self._seconds = self._waited = self._mark = self._wait = 0.0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._mark = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        self._mark = time.perf_counter()

    def on_train_batch_start(self, trainer: Trainer, module: Any, batch: Any, index: int) -> None:
        self._wait = time.perf_counter() - self._mark

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if self._batches <= WARM_UP_BATCHES:
            self._units = self._seconds = self._waited = 0.0
        now = time.perf_counter()
        self._batches += 1
        self._units += module.batch_units(batch) * trainer.world_size
        self._seconds += now - self._mark
        self._waited += self._wait
        self._mark = now
        self.summary[f"{module.throughput_unit}_per_second"] = self._units / self._seconds
        self.summary["data_wait_share"] = self._waited / self._seconds
        self.summary["peak_memory_mb"] = peak_memory_mb(module.device)
        for name, value in self.summary.items():
            module.log(name, value, prog_bar=name.endswith("_per_second"))
        for scheduled in trainer.lr_scheduler_configs[:1]:
            module.log("lr", max(group["lr"] for group in scheduled.scheduler.optimizer.param_groups))

    def state_dict(self) -> dict[str, Any]:
        return self.summary

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.summary = state


class Progress(ProgressBar):
    """One bar for the whole run, on stderr. In a log file it is a line every 15 seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self._bar: Any = None
        self._shown = 0.0

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if not self.enabled:
            return
        turns, batches = trainer.accumulate_grad_batches, trainer.num_training_batches
        limits = [trainer.max_steps * turns, (trainer.max_epochs or -1) * batches]
        total = min((limit for limit in limits if 0 < limit < math.inf), default=None)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", total=total and math.ceil(total / turns))
        if self._bar.console.is_terminal or self._bar.console.is_jupyter:
            self._bar.start()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if self._bar is not None and time.monotonic() - self._shown > (
            0.2 if self._bar.live.is_started else 15
        ):
            self._show(trainer, trainer.fit_loop.epoch_loop.total_batch_idx + 1)

    def _show(self, trainer: Trainer, batches: int) -> None:
        self._shown, steps = time.monotonic(), batches // trainer.accumulate_grad_batches
        values = trainer.progress_bar_metrics.items()
        text = "  ".join(f"{name} {value:{',.0f' if abs(value) >= 100 else '.3f'}}" for name, value in values)
        self._bar.update(self._task, completed=steps, description=text.replace("_per_second", "/s"))
        if not self._bar.live.is_started:
            task = self._bar.tasks[0]
            bar = "#" * round(task.percentage / 5)
            print(f"[{bar:<20}] {steps}/{task.total or '?'}  {task.description}", file=sys.stderr)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if self._bar is not None:
            self._show(trainer, trainer.fit_loop.epoch_loop.total_batch_idx + 1)
        self._close()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        self._close()

    def _close(self) -> None:
        if self._bar is not None and self._bar.live.is_started:
            self._bar.stop()
        self._bar = None
