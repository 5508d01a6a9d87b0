"""Optimizers and learning-rate schedules from plain settings."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.utilities.types import LRSchedulerConfigType
from pydantic import NonNegativeFloat, PositiveInt
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from lightning_lm.core.settings import Settings
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.plugins import FusedAdam
from lightning_lm.plugins.optim.muon import Muon
from lightning_lm.signatures import check_keywords, keywords

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": FusedAdam,
    "adadelta": torch.optim.Adadelta,
    "adagrad": torch.optim.Adagrad,
    "muon": Muon,
    "rmsprop": torch.optim.RMSprop,
    "sgd": torch.optim.SGD,
}

# The share of the peak rate that is left after the share x of the decay.
SHAPES: dict[str, Callable[[float], float]] = {
    "constant": lambda x: 1.0,
    "linear": lambda x: 1 - x,
    "cosine": lambda x: (1 + math.cos(math.pi * x)) / 2,
}


def optimizer_class(settings: dict[str, Any]) -> Callable[..., torch.optim.Optimizer]:
    """Check the settings. `name` is one of `OPTIMIZERS` or a class; the rest are its arguments."""
    name = settings.get("name", "adam")
    if not callable(name):
        check_choice("optimizer.name", name, OPTIMIZERS)
    kind = name if callable(name) else OPTIMIZERS[name]
    check_keywords(kind, settings.keys() - {"name"}, "optimizer.")
    if "lr" in settings:
        check_at_least(0.0, **{"optimizer.lr": settings["lr"]})
    return kind


def build_optimizer(groups: Iterable[Any], settings: dict[str, Any]) -> torch.optim.Optimizer:
    """A group's `lr_scale` multiplies the rate for that group."""
    arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in settings.items() if k != "name"}
    optimizer = optimizer_class(settings)(groups, **arguments)
    for group in optimizer.param_groups:
        group["lr"] *= group.pop("lr_scale", 1.0)
    return optimizer


class Schedule(Settings):
    """A linear warm-up, then a decay to `final_ratio` of the peak at step `total_steps`.

    `warmup` is a number of steps, or below 1 a share of them. `total_steps` defaults to the run's length.
    """

    prefix = "schedule."

    name: Literal["constant", "linear", "cosine"] = "constant"
    warmup: NonNegativeFloat = 0
    total_steps: PositiveInt | None = None
    final_ratio: NonNegativeFloat = 0.0

    def factor(self, run_steps: float) -> Callable[[float], float]:
        total = self.total_steps or run_steps
        if not 0 < total < math.inf and (self.name != "constant" or 0 < self.warmup < 1):
            raise UserError("This schedule needs an end. Set trainer.max_steps or schedule.total_steps.")
        warmup = round(self.warmup * total if 0 < self.warmup < 1 else self.warmup)

        def at(step: float) -> float:
            if step < warmup:
                return (step + 1) / warmup
            done = min(1.0, (step - warmup) / max(1, total - warmup))
            return self.final_ratio + (1 - self.final_ratio) * SHAPES[self.name](done)

        return at


@dataclass(frozen=True)
class TorchSchedule:
    """One of torch's schedulers, stepped at every "step" or "epoch"."""

    kind: Callable[..., LRScheduler]
    interval: str
    arguments: dict[str, Any]

    def build(self, optimizer: torch.optim.Optimizer, length: float, mode: str) -> LRScheduler:
        """Unless they are given, a scheduler's length is the run's, and its `mode` the monitored score's."""
        known: dict[str, Any] = {"mode": mode} if self.kind is ReduceLROnPlateau else {}
        if 0 < length < math.inf and "epochs" not in self.arguments:
            known |= dict.fromkeys({"T_max", "total_steps"} & (keywords(self.kind) or set()), int(length))
        try:
            return self.kind(optimizer, **{**known, **self.arguments})
        except (TypeError, ValueError) as error:
            raise UserError(f"The schedule's settings are not valid: {error}") from error


def parse_schedule(settings: dict[str, Any]) -> Schedule | TorchSchedule:
    """`name` is one of `SHAPES` or a scheduler class; the rest are its arguments."""
    kind = settings.get("name")
    if not callable(kind):
        return Schedule(**settings)
    arguments = {key: value for key, value in settings.items() if key not in ("name", "interval")}
    check_keywords(kind, arguments, "schedule.")
    interval = settings.get("interval", "epoch" if kind is ReduceLROnPlateau else "step")
    check_choice("schedule.interval", interval, ("step", "epoch"))
    return TorchSchedule(kind, interval, arguments)


def scheduler_config(
    schedule: Schedule | TorchSchedule,
    optimizer: torch.optim.Optimizer,
    trainer: Trainer,
    monitor: tuple[str, str],
) -> LRSchedulerConfigType:
    steps = trainer.estimated_stepping_batches
    if isinstance(schedule, Schedule):
        return {"scheduler": LambdaLR(optimizer, schedule.factor(steps)), "interval": "step"}
    length = steps if schedule.interval == "step" else trainer.max_epochs or -1
    scheduler = schedule.build(optimizer, length, monitor[1])
    # Not strict: an epoch can end before the first validation.
    return {
        "scheduler": scheduler,
        "interval": schedule.interval,
        "monitor": f"val_{monitor[0]}",
        "strict": False,
    }
