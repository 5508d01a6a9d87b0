"""Taking a fit back to the very place where its checkpoint was saved."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from lightning.pytorch.loops.fetchers import _DataFetcher
from lightning.pytorch.utilities.combined_loader import _shutdown_workers_and_reset_iterator
from torch import Tensor

from lightning_lm.plugins.lightning_internals import replaced


def batches_fetched(trainer: Trainer) -> int:
    fetcher = trainer.fit_loop._data_fetcher
    return 0 if fetcher is None else fetcher.fetched


def sampler_generators(loader: object) -> Iterator[torch.Generator]:
    """Also of the sampler that Lightning shares out among the ranks, through a data set of its own."""
    for name in ("sampler", "batch_sampler"):
        sampler = getattr(loader, name, None)
        if isinstance(sampler, DistributedSamplerWrapper):
            sampler = sampler.dataset._sampler  # type: ignore[attr-defined]
        if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
            yield generator
        if sampler is not None:
            yield from sampler_generators(sampler)


def end_workers(loader: object) -> None:
    _shutdown_workers_and_reset_iterator(loader)


def unfinished_work(trainer: Trainer, validated: bool) -> str | None:
    """What comes next after the last batch, if a checkpoint is saved before all that follows it is done."""
    if trainer.state.fn != "fit":
        return None
    batches, epochs = trainer.fit_loop.epoch_loop.batch_progress, trainer.fit_loop.epoch_progress.total
    if trainer.validating:
        return "step_schedulers" if validated else "validation"
    if epochs.completed < epochs.processed:  # type: ignore[attr-defined]
        return "epoch_schedulers" if batches.is_last_batch else None
    return "validation" if batches.current.completed < batches.current.processed else None  # type: ignore[attr-defined]


@dataclass
class Resumption:
    """Takes a fit back to where its checkpoint was saved, under any accumulation.

    Lightning's own restart skips or repeats batches, validations and scheduler steps, by the hook that saved.
    """

    trainer: Trainer
    saved_accumulation: int | None
    unfinished: str | None
    metrics: dict[str, Tensor]
    must_replay: Callable[[], bool]

    def install(self) -> None:
        # By the time that the loops are loaded, a strategy has settled the accumulation.
        vars(self.trainer.fit_loop)["load_state_dict"] = self._load

    def _load(self, state: dict[str, Any]) -> None:
        fit, state = self.trainer.fit_loop, copy.deepcopy(state)
        del fit.load_state_dict
        self._rewrite(state["epoch_loop.batch_progress"], state["epoch_progress"])
        fit.load_state_dict(state)
        vars(fit)["on_run_start"], vars(fit.epoch_loop)["on_run_start"] = self._start_fit, self._start_epoch

    def _scheduled_accumulation(self) -> int | None:
        """`GradientAccumulationScheduler` sets it only as an epoch starts."""
        scheduled = any(isinstance(each, GradientAccumulationScheduler) for each in self.trainer.callbacks)  # type: ignore[attr-defined]
        return self.saved_accumulation if scheduled else None

    def _rewrite(self, batches: dict[str, Any], epochs: dict[str, Any]) -> None:
        """Set the counters to a place between two optimizer steps."""
        now = self._scheduled_accumulation() or self.trainer.accumulate_grad_batches
        before, counts = self.saved_accumulation or now, epochs["current"]
        done, total = batches["current"]["processed"], batches["total"]["processed"]
        ended = batches["is_last_batch"] and batches["current"]["ready"] == done
        if (
            not done
            or counts["ready"] > counts["started"]
            or (ended and counts["processed"] == counts["started"])
        ):
            epoch, done, ended = counts["processed"], 0, False
        else:  # Lightning counts an epoch that `max_steps` cut short as processed.
            epoch = counts["started"] - 1
        if not ended and (partial_step := done % before):  # no checkpoint holds its gradients
            done, total, self.unfinished = done - partial_step, total - partial_step, None
        for scope, count in (("current", done), ("total", total)):
            batches[scope] = dict.fromkeys(batches[scope], math.ceil(count * now / before))
            begun = epoch + bool(done)
            epochs[scope] = {"ready": begun, "started": begun, "processed": epoch, "completed": epoch}
        batches["is_last_batch"] = ended

    def _start_fit(self) -> None:
        fit, epoch = self.trainer.fit_loop, self.trainer.current_epoch
        del fit.on_run_start
        fit.on_run_start()
        if accumulation := self._scheduled_accumulation():
            self.trainer.accumulate_grad_batches = accumulation
        self.trainer.callback_metrics.update(self.metrics)
        if self.unfinished == "epoch_schedulers":
            with replaced(fit.epoch_progress.current, "completed", epoch - 1):
                fit.epoch_loop.update_lr_schedulers("epoch", update_plateau_schedulers=True)

    def _start_epoch(self, fetcher: _DataFetcher) -> None:
        fit, loop = self.trainer.fit_loop, self.trainer.fit_loop.epoch_loop
        del loop.on_run_start
        loop.on_run_start(fetcher)
        done = loop.batch_progress.current.ready
        if not loop.batch_progress.is_last_batch and (done or fetcher.fetched) and self.must_replay():
            iter(fetcher)
            for _ in range(done):
                next(fetcher, None)
        for each in (fit, loop, loop.val_loop):
            each.on_iteration_done()  # which ends the restart
        if self.unfinished in ("validation", "step_schedulers"):
            loop._skip_next_val = self.unfinished != "validation"
            loop.on_advance_end(fetcher)
