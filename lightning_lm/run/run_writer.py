"""One training run from start to finish: the run folder, the fit, the best weights and their scores."""

import logging
import os
import time
from dataclasses import replace
from typing import Any

import numpy as np
from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint

from lightning_lm.core.arguments import made_plain
from lightning_lm.core.data import BaseData
from lightning_lm.core.plain import with_hook_state
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.io.sources import describe
from lightning_lm.plugins import ExactResume
from lightning_lm.plugins.lightning_internals import has_validation_data, set_default_root_dir, wrap_loaders
from lightning_lm.run.best_model import BestModel, end_averaging
from lightning_lm.run.checkpointing import RunCheckpoints
from lightning_lm.run.curves import CurveLogger
from lightning_lm.run.lr_scaling import scale_lr_to_rows
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.monitoring import Throughput
from lightning_lm.run.objects import described, moved
from lightning_lm.run.restoring import Restore, present_weights
from lightning_lm.run.scores import can_score, evaluate
from lightning_lm.run.settings import RunSettings
from lightning_lm.run.signals import shield_workers
from lightning_lm.run.trainable import Trainable, plain_card
from lightning_lm.signatures import check_keywords
from lightning_lm.store.card import CARD
from lightning_lm.store.folder import read_folder, write_folder
from lightning_lm.store.runs import CARD_KEY, FIGURES, REPORT, Run, to_json
from lightning_lm.viz.figures import save_figure

log = logging.getLogger(__name__)
#: What loggers get of the config, beside the module's own hyperparameters.
_LOGGED_KEYS = (
    *("name", "seed", "init_from", "data", "trainer", "hardware", "derived", "model", "monitor"),
    *("global_batch_size", "lr_scaling", "early_stopping", "compile", "ema", "output_dir", "command"),
)
_TRAIN_SCORES = "lightning_lm_train_scores"


class RunWriter(Callback):
    """Writes a run folder. Give the Trainer `callbacks()` and `curves`, and call `finish` after its fit.

    Only the first process touches the folder, and not before the data has been read.
    """

    def __init__(self, settings: RunSettings, monitor: tuple[str, str]) -> None:
        self.resuming, folder = settings.resuming, settings.output_dir
        # Without tables, objects and weights, since a strategy may copy its callbacks to other processes.
        self.settings = RunSettings.unchecked(described(settings.config()) | {"resuming": self.resuming})
        self.run = Run.latest(folder) if self.resuming else Run(folder, replacement=Run(folder).is_run())
        self.checkpoints = RunCheckpoints(self.run, settings.checkpointing)
        self.card = plain_card(settings.model)
        self.best = BestModel(
            self.run, Monitor.of(settings.monitor, settings.monitor_mode, monitor), self.card
        )
        self.throughput, self.curves = Throughput(), CurveLogger(self.run)
        self._earlier_seconds, self._started = 0.0, time.monotonic()
        self._train_scores: dict[str, Any] = {}  # of the checkpoint that is resumed
        self._trained = self._profiled = self._has_results = False

    def callbacks(self) -> list[Callback]:
        callbacks = [ExactResume(self.settings.seed), self, self.throughput, self.best, self.checkpoints]
        if self.settings.early_stopping.patience is not None:
            name, mode = self.best.monitor.name, self.best.monitor.mode
            options = self.settings.early_stopping.config()
            check_keywords(EarlyStopping, options, "early_stopping.")
            callbacks.append(
                EarlyStopping(f"val_{name}", mode=mode, check_on_train_epoch_end=False, **options)
            )
        return callbacks

    @property
    def seconds(self) -> float:
        return self._earlier_seconds + time.monotonic() - self._started

    def setup(self, trainer: Trainer, module: LightningModule, stage: str) -> None:
        if stage == "fit":  # ranks that were launched one by one have each made up a folder name
            vars(self.run).update(trainer.strategy.broadcast(vars(self.run)))
            self.settings = self.settings.replace(output_dir=self.run.folder)
            set_default_root_dir(trainer, self.run.folder)
            for saver in trainer.checkpoint_callbacks if self.run.replacement else ():
                if isinstance(saver, ModelCheckpoint) and saver.dirpath:  # or it would write last-v1.ckpt
                    saver.dirpath = moved(os.fspath(saver.dirpath), self.run.folder, self.run.path())
            wrap_loaders(trainer, shield_workers)
            profiler = trainer.profiler  # type: ignore[attr-defined]
            if self.settings.trainer.get("profiler") and profiler.filename is None:
                profiler.dirpath, profiler.filename, self._profiled = self.run.folder, "profile", True

    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.settings = scale_lr_to_rows(self.settings, trainer)
        if trainer.early_stopping_callbacks and not has_validation_data(trainer):
            raise UserError("Early stopping needs validation rows. Set data.val or data.split.")
        if trainer.is_global_zero:
            if not self.resuming:
                Run(self.run.folder).check_free(self.settings.overwrite)
                storage.remove(Run(self.run.folder, replacement=True))  # one that was never finished
            self._has_results = self.resuming and self._results_stand()
            self.run.write_config(config := self.settings.config())
            self.run.sweep()
            for logger in trainer.loggers:
                logger.log_hyperparams({key: config[key] for key in _LOGGED_KEYS})
            self.curves.start(self.checkpoints.position.steps)
        if self.resuming:
            self.best.best = trainer.strategy.broadcast(self.best.recall() if trainer.is_global_zero else {})
            self._has_results = trainer.strategy.broadcast(self._has_results)

    def _results_stand(self) -> bool:
        """Whether the folder holds the results of the checkpoint that is resumed, scored as they would be."""
        if not (self.run.is_finished() and storage.exists(storage.join(self.run.model, CARD))):
            return False
        before, now = self.run.config["trainer"], self.settings.trainer
        same_limits = all(
            before.get(key) == now.get(key) for key in ("limit_val_batches", "limit_test_batches")
        )
        return same_limits and self.run.metrics["steps"] == self.checkpoints.position.steps

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._trained = True

    def on_save_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[_TRAIN_SCORES] = made_plain(Trainable(module).scores.get("train", {}))
        checkpoint.setdefault(CARD_KEY, self.card.to_dict())  # a BaseModule has put its own there
        self.curves.write()

    def on_load_checkpoint(
        self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._train_scores = checkpoint.get(_TRAIN_SCORES, {})

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._earlier_seconds = state["seconds"]

    def finish(self, trainer: Trainer, module: LightningModule, data: LightningDataModule | None) -> None:
        """Score the best weights, and write the results."""
        for name in storage.names_in(self.run.folder) if self._profiled and trainer.is_global_zero else ():
            if name.startswith("fit-profile"):
                log.info("%s", storage.read_bytes(storage.join(self.run.folder, name)).decode())
        position, seconds, self.curves.active = self.checkpoints.position, self.seconds, False
        if self._has_results and not self._trained:
            log.info("This run has finished already, and stays as it is.")
            return
        averaged = end_averaging(trainer, module)
        # These very weights, and in this process, which then has the figures.
        validated = self._trained and position.just_validated and not averaged
        if can_score(module, data, "val") and trainer.limit_val_batches and not validated:
            scores = _evaluate(trainer, module, data, "val")
            scores = {name: v for name, v in scores.items() if f"{name}/dataloader_idx_0" not in scores}
            # In fp32, as Lightning logs them, so that a resumed run has the curves of an unbroken one.
            numbers = {f"val_{k}": float(np.float32(v)) for k, v in scores.items() if isinstance(v, float)}
            self.curves.rows.setdefault(position.steps, {}).update(numbers)

        own, best = Trainable(module, self.card), self.best.best
        results = {}
        if train_scores := own.scores.get("train", self._train_scores):
            results["train"] = train_scores
        if best:
            results["val"] = best["scores"]
        went_back = bool(best) and not (self.best.is_latest and best["step"] == trainer.global_step)
        if went_back:
            kept: Any = read_folder(self.run.model) if trainer.is_global_zero else None
            own.restore(trainer.strategy.broadcast(kept))
        if can_score(module, data, "test") and trainer.limit_test_batches:
            results["test"] = _evaluate(trainer, module, data, "test")
        elif went_back:
            _evaluate(trainer, module, data, "val")  # so that the figures show the weights that are kept
        own.card = with_hook_state(self.card, module)
        if trainer.is_global_zero:
            self._write_results(own, data, results, seconds)

    def _write_results(
        self, module: Trainable, data: LightningDataModule | None, results: dict[str, Any], seconds: float
    ) -> None:
        for name in FIGURES if self.run.replacement else ():  # the earlier run's, which this one may not draw
            storage.remove(Run(self.run.folder).path(name))
        extra = module.complete_results(data, results)
        model = module.stored()
        for stage, scores in results.items():
            step = {"step": self.best.best["step"]} if stage == "val" and self.best.best else {}
            model.card.scores.append({"data": _source_name(data, stage), "split": stage, **step, **scores})
        stated: dict[str, Any] = {name: text for name, text in self.settings.card.items() if text}
        model.card = replace(model.card, **stated)
        model.card.command, model.card.training_time = self.settings.command, _duration(seconds)
        write_folder(Run(self.run.folder).model, model)  # a replacement is whole now, and takes its place

        metrics = {f"{stage}_{name}": v for stage, scores in results.items() for name, v in scores.items()}
        metrics |= {"steps": self.checkpoints.position.steps, "seconds": round(seconds, 1)}
        if self.best.best:
            metrics["best_step"] = self.best.best["step"]
        metrics |= {**extra, **self.settings.derived.config(), **self.throughput.summary}
        monitor = self.best.monitor
        if f"val_{monitor.name}" in metrics:
            metrics |= {"monitor": f"val_{monitor.name}", "monitor_mode": monitor.mode}
        if not self.curves.rows:  # a run shorter than the logging interval
            self.curves.rows[self.checkpoints.position.steps] = self.throughput.summary
        self.curves.write()
        self.curves.draw()
        for name, figure in module.figures().items():
            save_figure(figure, self.run.path(name))
        if page := module.report_page(self.run.folder):
            storage.write_bytes(self.run.path(REPORT), page)
        # It comes last, as it marks the run as finished.
        storage.write_bytes(self.run.path("metrics.json"), (to_json(metrics, indent=2) + "\n").encode())
        if monitor.chosen and "val" in results:  # cross-validation has no loop that would have checked it
            check_choice("score for monitor", monitor.name, results["val"])
        elif monitor.chosen:
            log.warning("Nothing was validated, so monitor=%s had no effect.", monitor.name)
        if (sample := module.sample_for_log()) is not None:
            log.info("Sample:\n%s", sample)
        self.run.sweep()  # large tables waited here between the Trainer's calls


def _evaluate(
    trainer: Trainer, module: LightningModule, data: LightningDataModule | None, stage: str
) -> dict[str, Any]:
    """The weights of now, whatever the module's `setup` does for this stage."""
    trainer.callbacks.append(restore := Restore(present_weights(module)))  # type: ignore[attr-defined]
    scores = evaluate(trainer, module, data, stage)
    trainer.callbacks.remove(restore)  # type: ignore[attr-defined]
    return scores


def _source_name(data: LightningDataModule | None, stage: str) -> str:
    if not isinstance(data, BaseData):
        return "the module's own loaders" if data is None else type(data).__name__
    if data.sources[stage] is not None:
        return describe(data.sources[stage])
    if data.sources["train"] is None:
        return "held out from the built-in data"
    return f"held out from {describe(data.sources['train'])}"


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
