"""Every use of Lightning's private parts is in this folder. pyproject.toml pins the releases that it fits."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector
from lightning.pytorch.trainer.connectors.logger_connector.result import _ResultCollection
from lightning.pytorch.trainer.connectors.signal_connector import _SignalConnector
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.distributed.device_mesh import DeviceMesh
from torch.optim import Optimizer
from torch.utils.data import DataLoader


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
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
                stack.enter_context(replaced(result.meta, "prog_bar", False))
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


def allow_positional_batch_size(trainer: Trainer) -> None:
    """`predict` builds each loader again with `batch_size=`, which fails after `DataLoader(rows, 32)`."""
    usual = trainer._data_connector._prepare_dataloader

    def prepare(dataloader: Any, shuffle: bool, mode: Any) -> object:
        if type(dataloader) is DataLoader:
            vars(dataloader).pop("__pl_saved_args", None)  # Lightning then reads the attributes
        return usual(dataloader, shuffle, mode)

    trainer._data_connector._prepare_dataloader = prepare  # type: ignore[method-assign]


def fresh_train_dataloader(trainer: Trainer) -> Any:
    """Ask for the training data without starting on it, which would lose a resumed loader's position."""
    return trainer.fit_loop._data_source.dataloader()


@contextmanager
def checkpoint_weights(trainer: Trainer, weights: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """Supply every checkpoint's `state_dict`. A plugin's own hook is not called for weights-only ones."""
    with replaced(trainer.strategy, "lightning_module_state_dict", weights):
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
                stack.enter_context(replaced(callback, "_should_skip_saving_checkpoint", guarded))
        yield


@contextmanager
def layers_synced_early(strategy: ParallelStrategy) -> Iterator[None]:
    """`sync_batchnorm` replaces layers. Do that now, and not again in the `setup` that this surrounds."""
    if strategy._layer_sync is not None and strategy.model is not None:
        strategy._layer_sync.apply(strategy.model)
    with replaced(strategy, "_layer_sync", None):
        yield


def set_device_mesh(module: LightningModule, mesh: DeviceMesh) -> None:
    module._device_mesh = mesh


def gather_objects(mine: Any, group: Any = None) -> list[Any]:
    everyones: list[Any] = [None] * dist.get_world_size(group)
    with torch.inference_mode(False):
        dist.all_gather_object(everyones, mine, group)
    return everyones


@contextmanager
def without_sigterm_broadcast(trainer: Trainer) -> Iterator[None]:
    """Before every batch Lightning has all ranks wait to hear if the first was sent SIGTERM."""
    with replaced(trainer.fit_loop.epoch_loop, "_broadcast_sigterm_tensor", _nothing):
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


def is_accumulating(trainer: Trainer) -> bool:
    return trainer.fit_loop._should_accumulate()


@contextmanager
def step_wrapped(module: LightningModule, wrap: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile `wrap(training_step, ...)` is called in its place, which is within DDP's forward pass."""
    with replaced(module, "training_step", partial(wrap, module.training_step)):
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

    with replaced(results, "log", log):
        yield held
