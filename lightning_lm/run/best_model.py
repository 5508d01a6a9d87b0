"""Keeps the weights that score best on validation in the run's `model/`."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging

from lightning_lm.core.plain import with_hook_state
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.io.outputs import set_aside
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.scores import stage_scores
from lightning_lm.run.trainable import Trainable
from lightning_lm.store.card import CARD, Card
from lightning_lm.store.folder import read_folder, write_folder
from lightning_lm.store.runs import Run

log = logging.getLogger(__name__)


@contextmanager
def _weights_as_validated(trainer: Trainer, module: LightningModule) -> Iterator[None]:
    """`WeightAveraging` lends the module its average, and takes it back before the scores are known."""
    averages = [each for each in trainer.callbacks if isinstance(each, WeightAveraging)]  # type: ignore[attr-defined]
    for average in averages:
        average.on_validation_epoch_start(trainer, module)
    yield
    for average in averages:
        average.on_validation_epoch_end(trainer, module)


def end_averaging(trainer: Trainer, module: LightningModule) -> bool:
    """After a fit, leave any average in the module for good. Gives whether there was one.

    Otherwise it would stand in for the best weights in each later validation.
    """
    kinds = WeightAveraging | StochasticWeightAveraging
    averages = [each for each in trainer.callbacks if isinstance(each, kinds)]  # type: ignore[attr-defined]
    for average in averages:
        if isinstance(average, WeightAveraging):  # a resumed fit with no step left does not call this
            average.on_train_end(trainer, module)
        trainer.callbacks.remove(average)  # type: ignore[attr-defined]
    return bool(averages)


class BestModel(Callback):
    """Where no validation gives the monitored score, the last weights count as the best."""

    def __init__(self, run: Run, monitor: Monitor, card: Card) -> None:
        self.run, self.monitor, self.card = run, monitor, card
        self.best: dict[str, Any] = {}  # `step`, and the `scores` there
        self.is_latest = False  # whether the last validation in this process gave `best`
        self._logged_before: dict[str, torch.Tensor] = {}

    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._logged_before, self.is_latest = dict(trainer.callback_metrics), False

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.sanity_checking:
            return
        card = with_hook_state(self.card, module)
        logged = {k: v for k, v in trainer.callback_metrics.items() if v is not self._logged_before.get(k)}
        scores = stage_scores(module, "val", logged)
        if not scores:
            return
        if not isinstance(scores.get(self.monitor.name), int | float):
            self._replace_monitor(
                scores,
                stops_early=any(
                    c.monitor == f"val_{self.monitor.name}" for c in trainer.early_stopping_callbacks
                ),
            )
        if self.monitor.name in scores:
            # Early stopping looks for it under this name, however it was logged.
            trainer.callback_metrics[f"val_{self.monitor.name}"] = torch.tensor(scores[self.monitor.name])
            if not self._improves(scores):
                return
        self.best, self.is_latest = {"step": trainer.global_step, "scores": scores}, True
        if trainer.is_global_zero:
            with _weights_as_validated(trainer, module):
                model = Trainable(module, card).stored()
                model.card.scores = [{"split": "val", "step": trainer.global_step, **scores}]
                write_folder(self.run.model, model)

    def _replace_monitor(self, scores: dict[str, Any], stops_early: bool) -> None:
        """A module whose `validation_step` is a user's own may not give the score that its family does."""
        names = [name for name, value in scores.items() if isinstance(value, int | float)]
        if self.monitor.chosen:
            check_choice("score for monitor", self.monitor.name, names)
        missing = f"Validation gives no {self.monitor.name}"
        advice = f"Set monitor= to one of: {', '.join(names)}."
        if stops_early:
            raise UserError(f"{missing} to stop early on. {advice}")
        if "loss" in scores:
            log.warning("%s, so the loss picks the best model. %s", missing, advice)
            self.monitor = Monitor("loss", "min")
        elif not self.best:
            log.warning("%s, so the last weights are kept. %s", missing, advice)

    def _improves(self, scores: dict[str, Any]) -> bool:
        if not math.isfinite(score := scores[self.monitor.name]):
            log.warning(
                "Validation gives a %s of %s, which cannot pick the best model.", self.monitor.name, score
            )
            return False
        before = self.best.get("scores", {})
        return self.monitor.name not in before or self.monitor.rank(scores) > self.monitor.rank(before)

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
