"""`train`: from a composed config to a finished one, and then to a run folder."""

import inspect
import logging
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from lightning_lm.cli.composition import compose, compose_values
from lightning_lm.cli.logs import show_logs
from lightning_lm.cli.request import Request
from lightning_lm.cli.resume import anchor_sources, data_bytes, data_digests, resumed_config
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import expand
from lightning_lm.run import slurm
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.objects import described, objects_in
from lightning_lm.run.process import is_first_rank
from lightning_lm.signatures import keywords
from lightning_lm.store.families import FAMILIES, resolve_class
from lightning_lm.store.locking import locked
from lightning_lm.store.runs import Run

if TYPE_CHECKING:
    from lightning_lm.store.folder import StoredModel

log = logging.getLogger(__name__)
_CLASSIFIER_DATA = "lightning_lm:TextClassificationData"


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
        metrics = finished.metrics
        request.monitor = Monitor.of_metrics(metrics)
        request.report({"run": finished.folder, **metrics})


def execute(request: Request) -> Run:
    with slurm.requeue_on_warning():
        mark = _job_mark(request)
        folder, resuming = _folder(request, mark)
        with _writing(folder) if is_first_rank() else nullcontext():
            config = resumed_config(request, Run.latest(folder)) if resuming else _new(request, folder, mark)
            config.setdefault("run_id", secrets.token_hex(6))
            return _train(config, request, resuming)


@contextmanager
def _writing(folder: str) -> Iterator[None]:
    with locked(folder):
        Run(folder).take_replacement()  # if a killed process left that half done
        try:
            yield
        finally:
            Run(folder).take_replacement()


def _job_mark(request: Request) -> str | None:
    """Two calls from Python may differ only in their data in memory."""
    if not slurm.in_job():
        return None
    return slurm.job_mark([request.overrides, *objects_in(described(request.config))])


def _folder(request: Request, mark: str | None) -> tuple[str, bool]:
    """The run's folder, and whether the run in it goes on."""
    config, sweep = request.config, request.sweep
    resume = config["resume"] and storage.absolute(config["resume"])
    if resume and (sweep is None or resume != sweep.folder):
        return resume, True
    if sweep is None:
        found = Run.latest(config["output_dir"] or slurm.default_folder(config["name"], mark))
    else:
        found = Run.latest(storage.join(sweep.folder, str(sweep.number)))
    if not (resume or mark) or not found.is_run():
        return found.folder, False
    # SLURM starts a requeued job with its first command, even if that says overwrite=true.
    wanted = slurm.was_requeued() or not (config["overwrite"] or found.is_finished())
    return found.folder, bool(resume) or (wanted and found.config.get("slurm_job") == mark)


def _train(config: dict[str, Any], request: Request, resuming: bool) -> Run:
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
        if given and "min_steps" not in request.typed:
            config["min_steps"] = None
    resolve_batch_size(config, fixed_batch_size="data.batch_size" in request.typed)
    resumed = ResumePoint.last_of(Run.latest(config["output_dir"])) if resuming else None
    hardware.on_devices(config["hardware"], lambda: job.fit_with_restarts(config, resumed, resuming, start))
    log.info("The run is in %s", config["output_dir"])
    return Run(config["output_dir"])  # by now the first rank's, on every rank


def _new(request: Request, folder: str, mark: str | None) -> dict[str, Any]:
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
    for node, key in ((config, "init_from"), (config["data"], "teacher")):
        if isinstance(node.get(key), str) and storage.exists(node[key]):
            node[key] = storage.absolute(node[key])
    config |= {"output_dir": folder, "resume": None, "slurm_job": mark}
    splits = config.pop("sweep_split", {})
    if request.sweep is not None:
        config["sweep"] = request.sweep.folder.rpartition("/")[2]
        for key in splits.keys() & request.sweep.values.keys():
            if "data.split" not in request.typed and not config["data"].get("split"):
                config["data"]["split"] = splits[key]  # it takes nothing where there is a data.val
    if is_first_rank():
        Run(config["output_dir"]).check_free(config["overwrite"], request.inputs())
    config["data_bytes"] = data_bytes(config)
    config["data_digests"] = data_digests(config)
    shown = [
        o for o in request.overrides if not o.startswith(("output_dir=", "overwrite=", "resume=", "hydra"))
    ]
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
        accepted = keywords(kind)
        if accepted is None:
            accepted = set(node)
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


def _choose_student(config: dict[str, Any], family: str, typed: set[str]) -> None:
    """Where the recipe's student cannot start from `init_from`, take the first classifier that can."""
    recipes = config["model"]["_target_"]
    classifiers = [row.module for row in FAMILIES.values() if row.data == _CLASSIFIER_DATA]
    for name in (recipes, *(module.replace(":", ".") for module in classifiers if isinstance(module, str))):
        kind = resolve_class(name)
        if family in (kind.family, *kind.starts_from):
            if name != recipes:
                own = {key: value for key, value in config["model"].items() if f"model.{key}" in typed}
                config["model"] = {"_target_": name, **own}
            return


def _starting_model(config: dict[str, Any], typed: set[str]) -> "StoredModel | None":
    """Read `init_from`, and let its architecture stand wherever the user did not type another."""
    if config["init_from"] is None:
        return None
    from lightning_lm.core.module import BaseModule
    from lightning_lm.store.base_model import open_base

    start = open_base(config["init_from"])
    if config.get("distillation") and not typed & {"model", "model._target_"}:
        _choose_student(config, start.card.family, typed)
    if "labels" in start.card.arguments and not typed & {"recipe", "experiment", "model", "model._target_"}:
        raise UserError(
            f"{config['init_from']} is a classifier, and the default recipe trains a language model. Add "
            "recipe=few_shot to fit a new head on it; recipe=mlstm_finetune, xlnet_small or text_classifier "
            "to fine-tune it; or recipe=mlstm_lm if a language model is what you want."
        )
    kind = resolve_class(config["model"].get("_target_"))
    if not (isinstance(kind, type) and issubclass(kind, BaseModule)):
        return start
    for name in kind.architecture_names():
        if name in start.card.arguments and not any(f"{key}.".startswith(f"model.{name}.") for key in typed):
            config["model"].pop(name, None)
    return start
