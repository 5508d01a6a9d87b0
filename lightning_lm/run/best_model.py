"""Keeps the weights that score best on validation in the run's `model/`."""

import math
import os
from typing import Any

from lightning.pytorch import Callback, Trainer

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.store.card import CARD
from lightning_lm.store.folder import read_folder, set_aside, write_folder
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
            model = module.stored()
            model.card.scores = [{"split": "val", "step": trainer.global_step, **scores}]
            write_folder(self.run.model, model)

    def recall(self) -> dict[str, Any]:
        """`best`, from the model's own card, which can be newer than the last checkpoint."""
        where = storage.join(self.run.model, CARD)
        aside = set_aside(self.run.model)
        if not storage.is_url(where) and not storage.exists(where) and storage.exists(aside):
            os.rename(aside, self.run.model)
        try:
            entries = read_folder(self.run.model).card.scores if storage.exists(where) else []
        except UserError:  # a save that was cut off at a URL
            return {}
        for entry in entries:
            if entry.get("split") == "val" and "step" in entry:
                scores = {k: v for k, v in entry.items() if k not in ("data", "split", "step")}
                return {"step": entry["step"], "scores": scores}
        return {}
