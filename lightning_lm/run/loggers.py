"""The loggers that a config adds beside the run's curves."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from lightning.pytorch.loggers import Logger, WandbLogger

from lightning_lm.core.instantiate import build, target_and_arguments
from lightning_lm.io import storage
from lightning_lm.run.process import is_first_rank
from lightning_lm.run.settings import RunSettings
from lightning_lm.signatures import keywords
from lightning_lm.store.families import resolve_class
from lightning_lm.store.runs import Run


@contextmanager
def open_loggers(settings: RunSettings) -> Iterator[list[Logger]]:
    """`logger` is one node, or names several."""
    node = dict(settings.logger or {})
    nodes = node.values() if all(isinstance(each, dict) for each in node.values()) else [node]
    with ExitStack() as stack:
        yield [stack.enter_context(_open_logger(dict(each), settings)) for each in nodes]


@contextmanager
def _open_logger(node: dict[str, Any], settings: RunSettings) -> Iterator[Logger]:
    kind = resolve_class(node.get("_target_") or object)
    is_wandb = isinstance(kind, type) and issubclass(kind, WandbLogger)
    if is_wandb:
        node = _wandb_defaults(settings) | node
    if "save_dir" in (keywords(kind) or {"save_dir"}):
        node.setdefault("save_dir", settings.output_dir)
    target_and_arguments(node, "logger")
    logger = build(node, "logger")
    if is_wandb and is_first_rank():
        with _own_wandb_run(settings):
            yield logger
    else:
        yield logger


def _wandb_defaults(settings: RunSettings) -> dict[str, Any]:
    """The id is in the saved config, so a resumed run continues its W&B run."""
    folder, sweep = settings.output_dir, settings.sweep
    defaults = {"id": settings.run_id, "name": os.path.basename(folder)}
    if sweep:
        defaults |= {"group": sweep, "name": f"{sweep}/{defaults['name']}"}
    for key, variable in (("id", "WANDB_RUN_ID"), ("name", "WANDB_NAME"), ("group", "WANDB_RUN_GROUP")):
        if variable in os.environ:  # as `wandb agent` sets them
            defaults.pop(key, None)
    if storage.is_url(folder):
        defaults["save_dir"] = str(storage.cache_folder("wandb"))
    return defaults


@contextmanager
def _own_wandb_run(settings: RunSettings) -> Iterator[None]:
    """Lightning leaves its W&B run open, and the next job would join it. One that the user opened stays."""
    import wandb

    users_run, exit_code = wandb.run, 1
    try:
        yield
        exit_code = 0
    finally:
        if wandb.run is not None and exit_code == 0:  # the best model's scores, in place of the last
            wandb.run.summary.update(Run(settings.output_dir).metrics)
        if wandb.run is not None and wandb.run is not users_run:
            wandb.run.finish(exit_code)
