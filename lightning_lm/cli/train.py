"""`train`: from a composed config to a finished one, and then to a run folder."""

import logging
import os
import secrets
import shlex
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from lightning_lm.cli.composition import Request, compose
from lightning_lm.cli.main import is_first_rank, show_logs
from lightning_lm.cli.overrides import DATA_PATHS
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import anchored, expand
from lightning_lm.run.instantiate import check_trusted
from lightning_lm.store.families import resolve_class
from lightning_lm.store.runs import Run

log = logging.getLogger(__name__)

#: What a resumed run may change. None of it alters what is learned, short of training for longer.
RESUME_KEYS = (
    *("hardware", "trainer", "checkpointing", "early_stopping", "logger", "callbacks"),
    *("data.train", "data.val", "data.test", "data.batch_size", "data.eval_batch_size", "data.workers"),
)
_SWEEP_START = time.strftime("%Y%m%d-%H%M%S")


def train(recipe: str | None = None, overrides: Sequence[str] = ()) -> Run:
    """The `train` verb. The result has `folder`, `model` and `metrics`, and serves as a checkpoint."""
    if isinstance(overrides, str):
        raise UserError('overrides must be a list, like ["hardware=cpu", "seed=1"].')
    show_logs()
    return execute(compose("train", [*([f"recipe={recipe}"] if recipe else []), *overrides]))


def run(request: Request) -> None:
    finished = execute(request)
    if is_first_rank():
        from lightning_lm.run.run_writer import to_json

        print(to_json({"run": finished.folder, **finished.metrics}))


def execute(request: Request) -> Run:
    resuming = request.config["resume"] is not None
    config = _resumed(request) if resuming else _new(request)
    from lightning_lm.run import hardware, job  # Lightning takes seconds to import: quick checks come first

    start = None if resuming else _starting_model(config, request.typed)
    for first, second, unset in (("max_steps", "max_epochs", None), ("max_epochs", "max_steps", -1)):
        given = f"trainer.{first}" in request.typed and config["trainer"].get(first) not in (None, -1)
        if given and f"trainer.{second}" not in request.typed:
            config["trainer"][second] = unset  # a length that the user gives replaces the recipe's
    job.settle_batches(config, fixed_batch_size="data.batch_size" in request.typed)
    finished = Run(config["output_dir"])
    checkpoint = _last_whole_checkpoint(finished) if resuming else None
    hardware.on_devices(config["hardware"], lambda: job.fit(config, checkpoint, resuming, start))
    log.info("The run is in %s", finished.folder)
    return Run(config["output_dir"])  # by now the first rank's, on every rank


def _anchor_sources(config: dict[str, Any]) -> None:
    for key in DATA_PATHS:
        if (source := config["data"].get(key)) is not None:
            config["data"][key] = anchored(source)


def _new(request: Request) -> dict[str, Any]:
    config = request.config
    if type(config["seed"]) is not int or not 0 <= config["seed"] < 2**32:
        raise UserError(f"seed must be a whole number from 0 to {2**32 - 1}, not {config['seed']!r}.")
    _anchor_sources(config)
    for stage in ("train", "val", "test"):
        if f"data.{stage}" in request.typed and config["data"].get(stage) is not None:
            expand(config["data"][stage])
    if config["init_from"] and storage.exists(config["init_from"]):
        config["init_from"] = storage.absolute(config["init_from"])
    folder = config["output_dir"]
    if request.sweep_number is not None:
        folder = storage.join(folder or f"runs/sweep-{_SWEEP_START}-{os.getpid()}", str(request.sweep_number))
    fresh = f"runs/{config['name']}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    config["output_dir"] = storage.absolute(folder or fresh)
    if is_first_rank():
        Run(config["output_dir"]).check_free(config["overwrite"])
    if f"{config['init_from']}/".startswith(f"{config['output_dir']}/") and config["overwrite"]:
        raise UserError(
            "init_from is inside output_dir, and would be overwritten. Choose another output_dir."
        )
    config["data_bytes"] = _data_bytes(config)
    shown = [o for o in request.overrides if not o.startswith(("output_dir=", "overwrite="))]
    config["command"] = shlex.join(["lightning-lm", "train", *shown])
    return config


def _data_bytes(config: dict[str, Any]) -> dict[str, int]:
    """The size of each stage's local files: a cheap sign that a resumed run would read other data."""
    sizes = {stage: 0 for stage in ("train", "val", "test") if config["data"].get(stage) is not None}
    for stage in sizes:
        with suppress(UserError):  # a source that only the family understands
            sizes[stage] = sum(os.path.getsize(p) for p in expand(config["data"][stage]) if os.path.isfile(p))
    return sizes


def _check_same_data(config: dict[str, Any], folder: str) -> None:
    now = _data_bytes(config)
    before = config.get("data_bytes", now)
    for stage in sorted(now.keys() | before.keys()):
        if stage not in now or stage not in before or now[stage] not in (0, before[stage]):
            raise UserError(
                f"data.{stage} is not what it was when this run began. Give the same data as then, or start "
                f"a new run with init_from={folder}"
            )


def _starting_model(config: dict[str, Any], typed: set[str]) -> Any:
    """Read `init_from`, and let its architecture stand wherever the user did not type another."""
    if config["init_from"] is None:
        return None
    from lightning_lm.store.loader import open_model

    start = open_model(config["init_from"])
    for name in getattr(resolve_class(config["model"].get("_target_")), "architecture", ()):
        if name in start.card.arguments and not any(f"{key}.".startswith(f"model.{name}.") for key in typed):
            config["model"].pop(name, None)
    return start


def _says_the_same(key: str, typed: Any, saved: Any) -> bool:
    """So that the command that began a run, with `resume=` added, goes on with it."""
    for name in ("name" if key == "recipe" else key).split("."):
        if not (isinstance(typed, dict) and isinstance(saved, dict) and name in typed and name in saved):
            return False
        typed, saved = typed[name], saved[name]
    return typed == saved or (key in ("output_dir", "init_from") and storage.absolute(typed or "") == saved)


def _resumed(request: Request) -> dict[str, Any]:
    saved = Run(request.config["resume"])
    config = saved.config
    if not request.config["trust_code"]:
        check_trusted(config, saved.path("config.yaml"))
    for key in sorted(request.typed - {"resume", "trust_code", "overwrite"}):
        if key.startswith("hydra") or _says_the_same(
            key, request.config, {**config, "output_dir": saved.folder}
        ):
            continue
        if not any(f"{key}.".startswith(f"{allowed}.") for allowed in RESUME_KEYS):
            raise UserError(
                f"{key} cannot change in a resumed run. Only these can: {', '.join(RESUME_KEYS)}. "
                f"To start a new run from its weights, use init_from={saved.folder}"
            )
        *parents, name = key.split(".")
        source, target = request.config, config
        for parent in parents:
            source, target = source[parent], target.setdefault(parent, {})
        target.update({name: source[name]}) if name in source else target.pop(name, None)
    _anchor_sources(config)
    _check_same_data(config, saved.folder)
    if "trainer.accumulate_grad_batches" not in request.typed:
        config["trainer"].pop("accumulate_grad_batches", None)
    return {**config, "output_dir": saved.folder, "global_batch_size": config["derived"]["global_batch_size"]}


def _last_whole_checkpoint(resumed: Run) -> str | None:
    from lightning_lm.store.pickles import read_pickle

    checkpoints = resumed.checkpoints()
    for path in reversed(checkpoints):
        try:
            read_pickle(path)
        except UserError as error:
            if path == checkpoints[0]:
                raise
            log.warning("Passing over a checkpoint. %s", error)
        else:
            log.info("Resuming from %s", path)
            return path
    if storage.exists(resumed.path("metrics.json")):
        raise UserError(
            f"{resumed.folder} is finished and has no checkpoints. Use init_from={resumed.folder}"
        )
    log.warning("%s has no checkpoint yet, so it starts from the beginning.", resumed.folder)
    return None
