"""An evaluation loop that scores each row once, on any number of ranks."""

import copy
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loops import _EvaluationLoop
from lightning.pytorch.trainer.connectors.logger_connector.result import (
    _ResultMetric,
    _Sync,
)
from lightning.pytorch.utilities.data import _update_dataloader
from torch import Tensor
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics import Metric

from lightning_lm.plugins.lightning_internals import gather_objects, replaced


def evaluate_exactly(trainer: Trainer, gather: Callable[[Any], list[Any]] = gather_objects) -> None:
    """`gather` takes this rank's object, and gives every rank's."""
    for loop in (trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop):
        if type(loop) is _EvaluationLoop:
            loop.__class__ = _ExactEvaluationLoop
            vars(loop)["gather"] = gather


class _ExactEvaluationLoop(_EvaluationLoop):
    """Evaluates each row once. Ranks may have unequal numbers of batches, or none.

    Lightning pads the shards because its reductions need all ranks to log the same things in the same
    order. Here nothing is exchanged until the last batch is done.
    """

    gather: Callable[[Any], list[Any]]
    _nothing_on_any_rank = True

    @property
    def skip(self) -> bool:
        return self._nothing_on_any_rank

    def setup_data(self) -> None:
        trainer, before = self.trainer, self._combined_loader
        prepare = partial(_prepare_unpadded, trainer._data_connector._prepare_dataloader)
        with (
            replaced(trainer._data_connector, "_prepare_dataloader", prepare),
            replaced(trainer.lightning_module, "allow_zero_length_dataloader_with_multiple_devices", True),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Using `DistributedSampler`|.*local rank has zero length")
            super().setup_data()
        if self._combined_loader is not before or trainer.state.fn != "fit":
            self._nothing_on_any_rank = trainer.strategy.reduce_boolean_decision(sum(self._max_batches) == 0)

    def _evaluation_step(self, *args: Any, **kwargs: Any) -> None:
        usual = self._results.log
        with replaced(self._results, "log", lambda *a, **k: usual(*a, **{**k, "sync_dist": False})):
            super()._evaluation_step(*args, **kwargs)

    def _store_dataloader_outputs(self) -> None:
        """Put off until `on_run_end`."""

    def on_run_end(self) -> list[dict[str, Tensor]]:
        borrowed = self._pool_results()
        several = self._is_sequential and self.num_dataloaders > 1
        for index in range(self.num_dataloaders) if several else [None]:
            self._results.dataloader_idx = index
            super()._store_dataloader_outputs()
        outputs = super().on_run_end()
        for key in borrowed:
            del self._results[key]
        return outputs

    def _pool_results(self) -> list[str]:
        """Give every rank the value, over all rows, of all that any rank logged. Returns the new keys."""
        mine = {
            key: _summary(result)
            for key, result in self._results.items()
            if result.meta.on_epoch and not result.has_reset and not result.meta.sync.rank_zero_only
        }
        everyones = self.gather(mine)
        module = self.trainer.lightning_module
        keys = dict.fromkeys(key for summaries in everyones for key in summaries)
        borrowed = [key for key in keys if key not in self._results]
        for key in keys:
            metas, values, counts = zip(*(each[key] for each in everyones if key in each), strict=True)
            meta, is_tensor = metas[0], values[0] is not None
            result = self._results.setdefault(key, _ResultMetric(meta, is_tensor))
            result.has_reset = False
            if is_tensor:
                stacked = torch.stack(values).double()
                total = stacked.sum() / sum(counts) if meta.is_mean_reduction else meta.reduce_fx(stacked)
                result._computed = total.to(module.device, values[0].dtype)
            else:
                result.value = result.value if key in mine else module.get_submodule(meta.metric_attribute)
                result._computed = _compute(result.value, some_rank_is_empty=len(metas) < len(everyones))
        return borrowed


def _summary(result: _ResultMetric) -> tuple[Any, Tensor | None, int]:
    meta = copy.copy(result.meta)
    meta._sync = None
    meta.sync = _Sync(fn=None)  # the original refers to the strategy, which must not travel
    if not result.is_tensor:
        return meta, None, 0
    return meta, result.value.cpu(), int(result.cumulated_batch_size) if meta.is_mean_reduction else 0


def _compute(metric: Metric, some_rank_is_empty: bool) -> Tensor:
    if not some_rank_is_empty or metric.dist_sync_fn is not None:
        return metric.compute()

    def gather(state: Tensor, group: Any = None) -> list[Tensor]:
        # For a list that is still empty, torchmetrics guesses a dtype and shape that the others may not have.
        states = gather_objects(state.cpu(), group)
        return [each.to(state.device) for each in states if each.numel()] or [state]

    with replaced(metric, "dist_sync_fn", gather), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The ``compute`` method")
        return metric.compute()


def _prepare_unpadded(usual: Callable[..., Any], original: Any, **options: Any) -> Any:
    """The loader that Lightning would use, with a DistributedSampler that neither repeats nor drops rows."""
    loader = usual(original, **options)
    if loader is original:
        if not isinstance(loader, DataLoader) or type(loader.sampler) is not DistributedSampler:
            return loader
        loader = _update_dataloader(loader, copy.copy(loader.sampler))  # the original may serve training too
    for sampler in (loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
        if isinstance(sampler, DistributedSampler):
            sampler.drop_last = False
            sampler.total_size = len(sampler.dataset)  # type: ignore[arg-type]
            sampler.num_samples = len(range(sampler.rank, sampler.total_size, sampler.num_replicas))
    return loader


def evaluates_exactly(trainer: Trainer) -> bool:
    return isinstance(trainer.test_loop, _ExactEvaluationLoop)
