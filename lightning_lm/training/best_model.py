"""Keeps the weights that score best on validation in the run's `model/`."""

import math
from typing import Any

from lightning.pytorch import Callback, Trainer

from lightning_lm.store.folder import write_folder
from lightning_lm.store.runs import Run


class BestModel(Callback):
    def __init__(self, run: Run) -> None:
        self.run = run
        self.best: dict[str, Any] = {}  # `step`, and the `scores` there

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        name, mode = module.monitor
        scores, sign = module.scores.get("val", {}), 1 if mode == "max" else -1
        if trainer.sanity_checking or not math.isfinite(scores.get(name, math.nan)):
            return

        def rank(these: dict[str, Any]) -> tuple[float, float]:
            return sign * these[name], -these.get("loss", 0.0)  # accuracies tie often on a small set

        if self.best and rank(scores) <= rank(self.best["scores"]):
            return
        self.best = {"step": trainer.global_step, "scores": scores}
        if trainer.is_global_zero:
            write_folder(self.run.model, module.stored())

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state
