"""`train`: from a composed config to a finished one, and then to a run folder."""

import inspect
import logging
import os
import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from lightning_lm.cli.composition import Request, compose, compose_values
from lightning_lm.cli.logs import show_logs
from lightning_lm.cli.resume import anchor_sources, data_bytes, resumed_config
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import expand
from lightning_lm.run.process import is_first_rank
from lightning_lm.signatures import keywords
from lightning_lm.store.families import resolve_class
from lightning_lm.store.runs import Run

if TYPE_CHECKING:
    from lightning_lm.store.folder import StoredModel

log = logging.getLogger(__name__)

_SWEEP_START = time.strftime("%Y%m%d-%H%M%S")


def train(recipe: str | None = None, overrides: Sequence[str] | Mapping[str, Any] = ()) -> Run:
    """The `train` verb. The result has `folder`, `model` and `metrics`, and serves as a checkpoint.

    Args:
        overrides: A list as on the command line, like `["seed=1"]`. Or a dict, like `{"seed": 1}`, whose
            values may also be tables in memory, classes and other objects.
    """
    if isinstance(overrides, str):
        raise UserError('overrides must be a list like ["seed=1"], or a dict like {"seed": 1}.')
    show_logs()
    if isinstance(overrides, Mapping):
        return execute(compose_values("train", {"recipe": recipe, **overrides} if recipe else overrides))
    return execute(compose("train", [f"recipe={recipe}", *overrides] if recipe else overrides))


def run(request: Request) -> None:
    finished = execute(request)
    if is_first_rank():
        from lightning_lm.run.run_writer import to_json

        print(to_json({"run": finished.folder, **finished.metrics}))


def execute(request: Request) -> Run:
    resuming = request.config["resume"] is not None
    config = resumed_config(request) if resuming else _new(request)
    # Lightning takes seconds to import: quick checks come first.
    from lightning_lm.run import hardware, job
    from lightning_lm.run.checkpointing import ResumePoint
    from lightning_lm.run.trainer import resolve_batch_size

    start = None
    if not resuming:
        _fit_recipe_to_classes(config, request.typed)
        start = _starting_model(config, request.typed)
    for first, second, unset in (("max_steps", "max_epochs", None), ("max_epochs", "max_steps", -1)):
        given = f"trainer.{first}" in request.typed and config["trainer"].get(first) not in (None, -1)
        if given and f"trainer.{second}" not in request.typed:
            config["trainer"][second] = unset  # a length that the user gives replaces the recipe's
    resolve_batch_size(config, fixed_batch_size="data.batch_size" in request.typed)
    finished = Run(config["output_dir"])
    resumed = ResumePoint.last_of(finished) if resuming else None
    hardware.on_devices(config["hardware"], lambda: job.fit(config, resumed, resuming, start))
    log.info("The run is in %s", finished.folder)
    return Run(config["output_dir"])  # by now the first rank's, on every rank


def _new(request: Request) -> dict[str, Any]:
    config = request.config
    if type(config["seed"]) is not int or not 0 <= config["seed"] < 2**32:
        raise UserError(f"seed must be a whole number from 0 to {2**32 - 1}, not {config['seed']!r}.")
    anchor_sources(config)
    for stage in ("train", "val", "test"):
        if (
            "data._target_" not in request.typed
            and f"data.{stage}" in request.typed
            and isinstance(config["data"].get(stage), str | list)
        ):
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
    config["data_bytes"] = data_bytes(config)
    shown = [o for o in request.overrides if not o.startswith(("output_dir=", "overwrite="))]
    config["command"] = shlex.join(["lightning-lm", "train", *shown])
    return config


def _fit_recipe_to_classes(config: dict[str, Any], typed: set[str]) -> None:
    """Where the user names a class, the recipe's keys that it does not take fall away. Typed ones stay."""
    from lightning_lm.core.module import BaseModule

    for group in ("model", "data", "schedule"):
        node = config[group] or {}
        kind = resolve_class(node.get("_target_"))
        if not callable(kind) or (group != "schedule" and f"{group}._target_" not in typed):
            continue
        accepted = keywords(kind) or set(node)
        for key in node.keys() - accepted - {"_target_", "interval"}:
            if f"{group}.{key}" not in typed:
                del node[key]
        batch_size = inspect.signature(kind).parameters.get("batch_size")
        if group == "data" and batch_size and isinstance(batch_size.default, int):
            node.setdefault("batch_size", batch_size.default)  # the global batch is worked out from it
    kind = resolve_class(config["model"].get("_target_"))
    unused = sorted(key for key in typed if key.split(".")[0] in ("optimizer", "schedule", "lr_scaling"))
    if unused and isinstance(kind, type) and not issubclass(kind, BaseModule):
        raise UserError(
            f"{kind.__name__} makes its own optimizer, so {unused[0]} would do nothing. Its constructor's "
            "arguments are model.NAME."
        )


def _starting_model(config: dict[str, Any], typed: set[str]) -> "StoredModel | None":
    """Read `init_from`, and let its architecture stand wherever the user did not type another."""
    if config["init_from"] is None:
        return None
    from lightning_lm.core.module import BaseModule
    from lightning_lm.store.loader import open_model

    start = open_model(config["init_from"])
    if "labels" in start.card.arguments and not typed & {"recipe", "model", "model._target_"}:
        raise UserError(
            f"{config['init_from']} is a classifier, and the default recipe trains a language model. Add "
            "recipe=few_shot to fit a new head on it; recipe=mlstm_finetune, xlnet_small or text_classifier "
            "to fine-tune it; or recipe=mlstm_lm if a language model is what you want."
        )
    kind = resolve_class(config["model"].get("_target_"))
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        return start
    for name in kind.architecture:
        if name in start.card.arguments and not any(f"{key}.".startswith(f"model.{name}.") for key in typed):
            config["model"].pop(name, None)
    return start
