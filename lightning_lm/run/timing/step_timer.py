"""The callback behind `bench recipe=`: it takes a fit through its measurements, and then ends it."""

import json
import os
import re
import sys
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping
from lightning_utilities import apply_to_collection
from torch.profiler import profile
from torch.utils.data import DataLoader

from lightning_lm.errors import UserError
from lightning_lm.run.memory import free_memory_mb, peak_memory_mb
from lightning_lm.run.phases import PhaseClock
from lightning_lm.run.process import process_state
from lightning_lm.run.timing import flops
from lightning_lm.run.timing.environment import environment
from lightning_lm.run.timing.stopwatch import Stopwatch, median_and_spread, significant, unqueued_seconds
from lightning_lm.run.trainable import Trainable

FIGURES, TRACE = "figures.json", "trace.json"
#: The first steps load kernels and allocate buffers.
WARM_UP_STEPS = 2
#: Unless `steps` is given, a repeat has as many as take this long, without the waits for a core.
REPEAT_SECONDS = 0.3
COUNTED_STEPS, PROFILED_STEPS, OPERATORS = 16, 3, 10
#: A part of the measurement. It yields to let a step run, and is sent the units of that step.
Stage = Generator[None, float, None]


class StepTimer(Callback):
    """Writes `FIGURES`, and `TRACE` if it is to `profile`, into `folder`.

    Args:
        steps: Of each repeat.
        warm_up: With `steps`, so that two runs can time the same batches.
    """

    def __init__(
        self, folder: str, repeats: int, steps: int | None, warm_up: int | None, profile: bool
    ) -> None:
        self.folder, self.repeats, self.profile = Path(folder), repeats, profile
        self.steps, self.warm_up = steps or 0, WARM_UP_STEPS if warm_up is None else warm_up
        self.figures: dict[str, Any] = {}

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        # Nothing is validated, so nothing may stop, save or slow the run by a score.
        unscored = [each for each in trainer.callbacks if not isinstance(each, Checkpoint | EarlyStopping)]  # type: ignore[attr-defined]
        trainer.callbacks = unscored  # type: ignore[attr-defined]
        for scheduler in trainer.lr_scheduler_configs:
            scheduler.strict = False
        self._one_pass = not (module.automatic_optimization or Trainable(module).uses_gradients)
        script = self._time_the_pass() if self._one_pass else self._measure()
        self._begin(trainer, module, trainer.train_dataloader, script)

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self._count(batch)
        ends_step = trainer.is_last_batch or (index + 1) % trainer.accumulate_grad_batches == 0
        if ends_step and not self._one_pass and not self._advance():
            trainer.should_stop = True

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._one_pass and not self._advance():
            trainer.should_stop = True

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._close()
        if not self.figures:
            raise UserError("Training stopped before its steps were timed. Lower steps= or repeats=.")
        if trainer.is_global_zero:
            (self.folder / FIGURES).write_text(json.dumps(self.figures))

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        self._close()

    def _begin(self, trainer: Trainer, module: LightningModule, loaders: Any, script: Stage) -> None:
        self._trainer, self._own, self._units, self._script = trainer, Trainable(module), 0.0, script
        self._device = module.device if self._own.uses_gpu else torch.device("cpu")
        self._wait = partial(flops.synchronize, self._device)
        self._workers: list[int] = []
        apply_to_collection(loaders, DataLoader, lambda loader: self._workers.append(loader.num_workers))
        next(script)

    def _count(self, batch: Any) -> None:
        """A batch whose rows cannot be told counts as one."""
        self._units += (self._own.batch_units(batch) or 1) * self._trainer.world_size

    def _advance(self) -> bool:
        """Whether the script wants another step."""
        units, self._units = self._units, 0.0
        with suppress(StopIteration):
            self._script.send(units)
            return True
        return False

    def _close(self) -> None:
        if script := vars(self).pop("_script", None):  # a strategy could not copy it for its next call
            script.close()

    def _time_the_pass(self) -> Stage:
        """Of a module that a solver fits after one pass."""
        self.steps, self.repeats, self.warm_up = 1, 1, 0
        yield from self._time(None)

    def _measure(self) -> Stage:
        yield from _steps(self.warm_up)
        if not self.steps:
            yield from self._choose_steps()
        yield from self._time(self._logged_rate())
        if self.profile:
            yield from self._profile()
        yield from self._count_flops()

    def _choose_steps(self) -> Stage:
        long_enough = False
        while not long_enough:
            self.steps, start = max(1, 2 * self.steps), unqueued_seconds()
            yield from _steps(self.steps)
            self._wait()
            self.warm_up += self.steps
            long_enough = self._trainer.strategy.broadcast(unqueued_seconds() - start >= REPEAT_SECONDS)

    def _logged_rate(self) -> str | None:
        """The name under which the module logs a rate in a unit of its own."""
        ours = f"{self._own.throughput_unit}_per_second"
        if self._own.throughput_unit != Trainable.throughput_unit:
            return None
        names = (name for name in self._trainer.callback_metrics if re.search(r"_per_sec(ond)?$", name))
        return next((name for name in names if name != ours), None)

    def _time(self, logged: str | None) -> Stage:
        trainer, on_cpu, rates = self._trainer, self._device.type == "cpu", []
        alone = on_cpu and trainer.world_size == 1 and not any(self._workers)
        watch = phased = Stopwatch(alone and not logged, self._wait)  # a pause would lower a logged rate
        with closing(PhaseClock(trainer)) as clock:
            for _ in range(self.repeats):
                watch.start()
                for _ in range(self.steps):
                    watch.count((yield))
                    rates += [trainer.callback_metrics[logged].clone()] if logged else []
                watch.stop()
        if not on_cpu:  # waiting for the device in each phase slows a step, so this has a repeat to itself
            with closing(PhaseClock(trainer, self._wait)) as clock:
                (phased := Stopwatch(False, self._wait)).start()
                yield from _steps(self.steps)
                phased.stop()
        unit, summary = self._own.throughput_unit, watch.summary()
        self._rate = summary["ours"]
        figures = {**summary, "unit": f"{unit}/s", f"{unit}_per_second": self._rate}
        if logged:
            unit = re.split(r"[/_]", logged.rpartition("_per_")[0])[-1]
            figures |= median_and_spread(torch.stack(rates).view(self.repeats, -1).quantile(0.5, 1).tolist())
            figures |= {"unit": f"{unit}/s", f"{unit}_per_second": figures["ours"], "logged": logged}
        self.figures = figures | {
            "steps": self.steps,
            "warm_up": self.warm_up,
            "units_per_step": significant(max(lap.units for lap in watch.laps) / self.steps),
            "phases": clock.shares(phased.seconds),
            "flops_per_second": None,
            "mfu": None,
            "peak_memory_mb": round(peak_memory_mb(self._device), 1),
            "free_memory_mb": free_memory_mb(self._device) / (trainer.num_devices if on_cpu else 1),
            "processes": trainer.world_size,
            "environment": environment(self._device, trainer.precision),
        }

    def _profile(self) -> Stage:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop
        with profile() as profiler:
            yield from _steps(min(self.steps, PROFILED_STEPS))
            self._wait()
        if self._trainer.is_global_zero:
            profiler.export_chrome_trace(str(self.folder / TRACE))
        self.figures["operators"] = list(_costliest(profiler, self._device.type == "cuda"))

    def _count_flops(self) -> Stage:
        """Over several steps, unless the first two cost the same. All ranks must take as many."""
        units, costs = 0.0, set()
        # The mLSTM's graphs would hide their products.
        with process_state(sys.argv, LIGHTNING_LM_CUDA_GRAPHS="0"), flops.counting() as counter:
            for step in range(min(self.steps * self.repeats, COUNTED_STEPS)):
                units += yield
                costs.add(counter.get_total_flops() / units)
                if step and len(costs) == 1 and self._trainer.world_size == 1:
                    break
        if own_rate := counter.get_total_flops() / units * self._rate:
            peak = flops.peak_flops(
                self._device, self._trainer.precision, counter.get_flop_counts()["Global"]
            )
            self.figures["flops_per_second"] = significant(own_rate * self._trainer.world_size)
            self.figures["mfu"] = peak and significant(own_rate / peak)


def _steps(count: int) -> Stage:
    for _ in range(count):
        yield


def _costliest(profiler: profile, on_gpu: bool) -> Iterator[dict[str, Any]]:
    """By their own time, without that of the operators that they call. A GPU's kernels count in theirs."""
    key = "self_device_time_total" if on_gpu else "self_cpu_time_total"
    events = [event for event in profiler.key_averages() if event.device_type.name == "CPU"]
    total = sum(getattr(event, key) for event in events) or 1
    for event in sorted(events, key=lambda event: -getattr(event, key))[:OPERATORS]:
        yield {"name": event.key, "share": round(getattr(event, key) / total, 4), "calls": event.count}
