"""Every use of Lightning's private parts. pyproject.toml pins the releases that this file fits."""

import copy
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from lightning.fabric.utilities.data import has_iterable_dataset, sized_len
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler, ModelCheckpoint, WeightAveraging
from lightning.pytorch.loops import _EvaluationLoop
from lightning.pytorch.loops.fetchers import _DataFetcher, _PrefetchDataFetcher
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import ParallelStrategy, Strategy
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.trainer.connectors.logger_connector.result import (
    _ResultCollection,
    _ResultMetric,
    _Sync,
)
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector
from lightning.pytorch.utilities.combined_loader import _shutdown_workers_and_reset_iterator
from lightning.pytorch.utilities.data import _update_dataloader
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.optim import Optimizer
from torch.utils.data import DataLoader, DistributedSampler
from torchmetrics import Metric

from lightning_lm.errors import UserError


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    fields = vars(owner)
    before = {name: fields[name]} if name in fields else {}
    fields[name] = value
    try:
        yield
    finally:
        del fields[name]
        fields.update(before)


def run_hooks_and_clip(module: LightningModule, optimizer: Optimizer) -> None:
    """`on_before_optimizer_step`, then gradient clipping."""
    module.trainer.precision_plugin._after_closure(module, optimizer)


def set_default_root_dir(trainer: Trainer, folder: str) -> None:
    trainer._default_root_dir = folder  # type: ignore[attr-defined]


class _WithoutHpcCheckpoints(_CheckpointConnector):
    @property
    def _hpc_resume_path(self) -> None:
        return None


class _WithoutHandlers(_SignalConnector):
    def register_signal_handlers(self) -> None:
        self._original_handlers = self._get_current_signal_handlers()  # which `teardown` puts back


def leave_signals_alone(trainer: Trainer) -> None:
    """Switch off Lightning's answers to signals, for a caller that has its own.

    On SIGTERM it exits with status 0. Under SLURM it saves `hpc_ckpt_N.ckpt` in the middle of a step, and
    then loads that file in every `fit`, `validate` and `test` that names no checkpoint.
    """
    trainer._signal_connector.__class__ = _WithoutHandlers
    trainer._checkpoint_connector.__class__ = _WithoutHpcCheckpoints
    # Before every batch, all ranks would wait to hear what the handler that is now absent had noted.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = _nothing  # type: ignore[method-assign]


def _nothing() -> None:
    pass


def read_progress_only_when_logging(trainer: Trainer) -> None:
    """Lightning reads every `prog_bar` value several times a step, and each time waits for the GPU."""
    results = trainer.fit_loop.epoch_loop._results
    results.metrics = partial(_metrics_without_waiting, trainer, results)  # type: ignore[method-assign]


def _metrics_without_waiting(trainer: Trainer, results: _ResultCollection, on_step: bool) -> Any:
    with ExitStack() as stack:
        if on_step and not trainer._logger_connector.should_update_logs:
            for result in results.values():
                stack.enter_context(_replaced(result.meta, "prog_bar", False))
        return _ResultCollection.metrics(results, on_step)


def slurm_environment(trainer: Trainer) -> SLURMEnvironment | None:
    environment = trainer._accelerator_connector.cluster_environment
    return environment if isinstance(environment, SLURMEnvironment) else None


def wrap_loaders(trainer: Trainer, wrap: Callable[[object], object]) -> None:
    """Pass each loader through `wrap`, once it has its sampler, where no hook sees it. The last is first."""
    strategy = trainer.strategy
    strategy.process_dataloader = partial(_wrapped, strategy.process_dataloader, wrap)  # type: ignore[method-assign]


def _wrapped(usual: Callable[[object], object], wrap: Callable[[object], object], loader: object) -> object:
    return usual(wrap(loader))


def fresh_train_dataloader(trainer: Trainer) -> Any:
    """Ask for the training data without starting on it, which would lose a resumed loader's position."""
    return trainer.fit_loop._data_source.dataloader()


@contextmanager
def checkpoint_weights(trainer: Trainer, weights: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Supply every checkpoint's `state_dict`. A plugin's own hook is not called for weights-only ones."""
    with _replaced(trainer.strategy, "lightning_module_state_dict", weights):
        yield


@contextmanager
def checkpoints_held_back(trainer: Trainer, condition: Callable[[], bool]) -> Iterator[None]:
    """Keep each ModelCheckpoint from saving, and so from dropping older files, while `condition` holds."""

    def should_skip(usual: Callable[[Trainer], bool], trainer: Trainer) -> bool:
        return condition() or usual(trainer)

    with ExitStack() as stack:
        for callback in trainer.checkpoint_callbacks:
            if isinstance(callback, ModelCheckpoint):
                guarded = partial(should_skip, callback._should_skip_saving_checkpoint)
                stack.enter_context(_replaced(callback, "_should_skip_saving_checkpoint", guarded))
        yield


@contextmanager
def averages_in_fp32(trainer: Trainer) -> Iterator[None]:
    """For half weights. WeightAveraging would mix dtypes, and round its average in every validation."""
    with ExitStack() as stack:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging) and (average := callback._average_model) is not None:
                update = partial(_update_from_fp32, average.update_parameters, average.module)
                stack.enter_context(_replaced(average, "update_parameters", update))
                stack.enter_context(_replaced(callback, "_swap_models", partial(_lend_average, callback, [])))
        yield


def _update_from_fp32(
    usual: Callable[[Any], None], average: torch.nn.Module, module: LightningModule
) -> None:
    pairs = zip(module.parameters(), average.parameters(), strict=True)
    usual(
        SimpleNamespace(
            parameters=lambda: (mine.to(theirs) for mine, theirs in pairs), buffers=module.buffers
        )
    )


def _lend_average(callback: WeightAveraging, own: list[Tensor], module: LightningModule) -> None:
    """One call puts the average in the module, and the next one its `own` values back."""
    tensors = [tensor.data for tensor in (*module.parameters(), *module.buffers())]
    if own:
        for tensor in tensors:
            tensor.copy_(own.pop(0))
    else:
        own.extend(tensor.to("cpu", copy=True) for tensor in tensors)
        callback._copy_average_to_current(module)


@contextmanager
def averaging_within(trainer: Trainer, context: Callable[[], AbstractContextManager[None]]) -> Iterator[None]:
    """Have each WeightAveraging read and write the module's weights in `context`."""

    def within(usual: Callable[[LightningModule], None], module: LightningModule) -> None:
        with context():
            usual(module)

    with ExitStack() as stack:
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging):
                methods = (
                    (callback._average_model, "update_parameters"),
                    (callback, "_copy_average_to_current"),
                )
                for owner, name in methods:
                    stack.enter_context(_replaced(owner, name, partial(within, getattr(owner, name))))
        yield


@contextmanager
def layers_synced_early(strategy: ParallelStrategy) -> Iterator[None]:
    """`sync_batchnorm` replaces layers. Do that now, and not again in the `setup` that this surrounds."""
    if strategy._layer_sync is not None and strategy.model is not None:
        strategy._layer_sync.apply(strategy.model)
    with _replaced(strategy, "_layer_sync", None):
        yield


def set_device_mesh(module: LightningModule, mesh: DeviceMesh) -> None:
    module._device_mesh = mesh


def evaluate_exactly(trainer: Trainer) -> None:
    for loop in (trainer.fit_loop.epoch_loop.val_loop, trainer.validate_loop, trainer.test_loop):
        if type(loop) is _EvaluationLoop:
            loop.__class__ = _ExactEvaluationLoop


class _ExactEvaluationLoop(_EvaluationLoop):
    """Evaluates each row once. Ranks may have unequal numbers of batches, or none.

    Lightning pads the shards because its reductions need all ranks to log the same things in the same
    order. Here nothing is exchanged until the last batch is done.
    """

    _nothing_on_any_rank = True

    @property
    def skip(self) -> bool:
        return self._nothing_on_any_rank

    def setup_data(self) -> None:
        trainer, before = self.trainer, self._combined_loader
        prepare = partial(_prepare_unpadded, trainer._data_connector._prepare_dataloader)
        with (
            _replaced(trainer._data_connector, "_prepare_dataloader", prepare),
            _replaced(trainer.lightning_module, "allow_zero_length_dataloader_with_multiple_devices", True),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Using `DistributedSampler`|.*local rank has zero length")
            super().setup_data()
        if self._combined_loader is not before or trainer.state.fn != "fit":
            self._nothing_on_any_rank = trainer.strategy.reduce_boolean_decision(sum(self._max_batches) == 0)

    def _evaluation_step(self, *args: Any, **kwargs: Any) -> None:
        usual = self._results.log
        with _replaced(self._results, "log", lambda *a, **k: usual(*a, **{**k, "sync_dist": False})):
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
        everyones = _gather_objects(mine)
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
        states = _gather_objects(state.cpu(), group)
        return [each.to(state.device) for each in states if each.numel()] or [state]

    with _replaced(metric, "dist_sync_fn", gather), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The ``compute`` method")
        return metric.compute()


def _gather_objects(mine: Any, group: Any = None) -> list[Any]:
    everyones: list[Any] = [None] * dist.get_world_size(group)
    with torch.inference_mode(False):
        dist.all_gather_object(everyones, mine, group)
    return everyones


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


@contextmanager
def without_sigterm_broadcast(trainer: Trainer) -> Iterator[None]:
    """Before every batch Lightning has all ranks wait to hear if the first was sent SIGTERM."""
    with _replaced(trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor", _nothing):
        yield


def training_source(trainer: Trainer) -> object:
    """What this fit was given to train on. `trainer.datamodule` may be left over from an earlier call."""
    return trainer.fit_loop._data_source.instance


def has_validation_data(trainer: Trainer) -> bool:
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    if isinstance(source.instance, LightningDataModule) and not is_overridden(source.name, source.instance):
        return False
    return source.is_defined() and source.dataloader() not in ([], None)


def next_batch_index(trainer: Trainer) -> int:
    """Where in its epoch a running fit is. A resumed one does not start at 0."""
    running = trainer.training and trainer.state.status == "running"
    return trainer.fit_loop.epoch_loop.batch_idx + 1 if running else 0


def evaluates_exactly(trainer: Trainer) -> bool:
    return isinstance(trainer.test_loop, _ExactEvaluationLoop)


def is_accumulating(trainer: Trainer) -> bool:
    return trainer.fit_loop._should_accumulate()


@contextmanager
def step_wrapped(module: LightningModule, wrap: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile `wrap(training_step, ...)` is called in its place, which is within DDP's forward pass."""
    with _replaced(module, "training_step", partial(wrap, module.training_step)):
        yield


@contextmanager
def synced_logs_held(trainer: Trainer) -> Iterator[list[Callable[[], None]]]:
    """Collects a training step's calls of `log` with `sync_dist`, which all ranks must make or none."""
    results = trainer.fit_loop.epoch_loop._results
    held: list[Callable[[], None]] = []
    usual = results.log

    @torch.compiler.disable
    def log(*args: Any, **options: Any) -> None:
        if options.get("sync_dist"):
            held.append(partial(usual, *args, **options))
        else:
            usual(*args, **options)

    with _replaced(results, "log", log):
        yield held


def even_out_training_data(trainer: Trainer) -> None:
    """Have each epoch last until the data of every rank has ended."""
    vars(trainer.fit_loop)["setup_data"] = partial(_set_up_evenly, trainer)


def _set_up_evenly(trainer: Trainer) -> None:
    fit, before = trainer.fit_loop, trainer.fit_loop._data_fetcher
    type(fit).setup_data(fit)
    fetcher = fit._data_fetcher
    if fetcher is before or type(fetcher) is not _PrefetchDataFetcher:
        return
    lengths = _gather_objects(fit.max_batches)
    exact = all(  # a stream's length may be an estimate
        sized_len(loader) is not None and not has_iterable_dataset(loader)
        for loader in fetcher.combined_loader.flattened
    )
    if exact and min(lengths) == max(lengths):
        return
    fetcher.__class__ = _EvenFetcher
    vars(fetcher)["strategy"], fit.max_batches = trainer.strategy, max(lengths)
    if isinstance(trainer.val_check_interval, float) and 0 < fit.max_batches < math.inf:
        trainer.val_check_batch = max(1, int(fit.max_batches * trainer.val_check_interval))


class _EvenFetcher(_PrefetchDataFetcher):
    """Repeats its last batch for as long as another rank has data."""

    strategy: Strategy
    ranks_with_data = 0
    repeats = _ended = False
    _last: Any = None

    def __next__(self) -> Any:
        batch = None
        if not self._ended:
            with suppress(StopIteration):
                batch = self._last = super().__next__()
        self.repeats = batch is None
        self._ended = self.repeats or self.done
        votes = torch.tensor([not self.repeats, not self._ended], device=self.strategy.root_device)
        self.ranks_with_data, ranks_with_more = self.strategy.reduce(votes.int(), reduce_op="sum").tolist()
        self.done = not ranks_with_more
        if not self.ranks_with_data:
            raise StopIteration
        if self._last is None:
            raise UserError("This rank has no training data at all. Use fewer processes, or more shards.")
        return self._last

    def reset(self) -> None:
        super().reset()
        self._ended = False


def batch_is_repeated(trainer: Trainer) -> tuple[bool, int]:
    """Whether this rank's data has ended, and how many ranks still have some."""
    fetcher = trainer.fit_loop._data_fetcher
    if isinstance(fetcher, _EvenFetcher):
        return fetcher.repeats, fetcher.ranks_with_data
    return False, trainer.world_size


def batches_fetched(trainer: Trainer) -> int:
    fetcher = trainer.fit_loop._data_fetcher
    return 0 if fetcher is None else fetcher.fetched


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
            with _replaced(fit.epoch_progress.current, "completed", epoch - 1):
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
