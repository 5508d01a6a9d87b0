"""From a request to the settings of its run. After this, nothing knows which keys were typed."""

import logging
import secrets
import shlex
from typing import Any, NamedTuple

from lightning_lm.cli.recipe_keys import fit_recipe_to_classes, starting_model
from lightning_lm.cli.request import Request
from lightning_lm.cli.resume import anchor_sources, data_bytes, data_digests, data_versions, resumed_config
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io import storage
from lightning_lm.io.sources import expand
from lightning_lm.run import slurm
from lightning_lm.run.objects import described
from lightning_lm.run.process import is_first_rank
from lightning_lm.run.settings import RunSettings, TrainingKeys
from lightning_lm.store.runs import Run, objects_in

log = logging.getLogger(__name__)
_OF_MODULE = ("model.", "optimizer", "schedule")


class Place(NamedTuple):
    """Known before the settings, since the folder is locked while they are worked out."""

    folder: str
    resuming: bool
    slurm_job: str | None


def locate(request: Request) -> Place:
    config, sweep, mark = request.config, request.sweep, None
    if slurm.in_job():  # two calls from Python may differ only in their data in memory
        mark = slurm.job_mark([request.overrides, *objects_in(described(config))])
    resume = config["resume"] and storage.absolute(config["resume"])
    if resume and (sweep is None or resume != sweep.folder):
        return Place(resume, True, mark)
    if sweep is None:
        found = Run.latest(config["output_dir"] or slurm.default_folder(config["name"], mark))
    else:
        found = Run.latest(storage.join(sweep.folder, str(sweep.number)))
    if not (resume or mark) or not found.is_run():
        return Place(found.folder, False, mark)
    # SLURM starts a requeued job with its first command, even if that says overwrite=true.
    wanted = slurm.was_requeued() or not (config["overwrite"] or found.is_finished())
    return Place(found.folder, bool(resume) or (wanted and found.config["slurm_job"] == mark), mark)


def resolve(request: Request, place: Place) -> RunSettings:
    """Quick checks come first, as Lightning takes seconds to import."""
    for group in ("trainer", "callbacks"):
        if isinstance(name := request.config[group], str):
            raise UserError(f"{group}={name} needs a file DIR/{group}/{name}.yaml, and --config-dir DIR.")
    TrainingKeys.check(request.config)  # what a resumed run takes from its folder is not checked again
    typed, start, trainer = request.typed, None, request.config["trainer"]
    if str(trainer.get("_target_")).startswith("lightning.") and trainer["_target_"].endswith(".Trainer"):
        del trainer["_target_"]  # as the files of a Hydra project have it
    if place.resuming:
        config = resumed_config(request, Run.latest(place.folder))
    else:
        config = _new_config(request, place)
        fit_recipe_to_classes(config, typed)
        start = starting_model(config, typed)
    _let_typed_length_win(config, typed)
    config["derived"] = _derive(config, typed)
    config["run_id"] = config["run_id"] or secrets.token_hex(6)
    demanded = {key.removeprefix("model.").partition(".")[0] for key in typed if key.startswith(_OF_MODULE)}
    return RunSettings.unchecked({**config, "resuming": place.resuming, "start": start, "demanded": demanded})


def _new_config(request: Request, place: Place) -> dict[str, Any]:
    config = request.config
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
    config |= {"output_dir": place.folder, "resume": None, "slurm_job": place.slurm_job, "run_id": None}
    config["seeded_setup"] = True
    epochs = config.pop("default_epochs", None)
    if epochs and not config["trainer"].keys() & {"max_epochs", "max_steps"}:
        config["trainer"]["max_epochs"] = epochs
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
    config["data_versions"] = data_versions(config)
    shown = [
        o for o in request.overrides if not o.startswith(("output_dir=", "overwrite=", "resume=", "hydra"))
    ]
    config["command"] = shlex.join(["lightning-lm", "train", *shown])
    return config


def _let_typed_length_win(config: dict[str, Any], typed: set[str]) -> None:
    for first, second, unset in (("max_steps", "max_epochs", None), ("max_epochs", "max_steps", -1)):
        given = f"trainer.{first}" in typed and config["trainer"].get(first) not in (None, -1)
        if given and f"trainer.{second}" not in typed:
            config["trainer"][second] = unset
        if given and "min_steps" not in typed:
            config["min_steps"] = None


def _derive(config: dict[str, Any], typed: set[str]) -> dict[str, Any]:
    """What follows from the hardware. A recipe's batch size shrinks until it divides the global one."""
    from lightning_lm.plugins.ddp.large_batch import GlobalBatch, scaled_lr
    from lightning_lm.run.trainer import count_processes

    processes = count_processes(TrainingKeys.unchecked(config))
    strategy, wanted = config["hardware"]["strategy"] or {}, config["global_batch_size"]
    if strategy.get("global_batch_size") is not None:  # the same setting, by the strategy's name for it
        if wanted not in (None, strategy["global_batch_size"]):
            raise UserError("Set either global_batch_size or hardware.strategy.global_batch_size, not both.")
        wanted = config["global_batch_size"] = strategy.pop("global_batch_size")
    batch_size = config["data"].get("batch_size")
    accumulation = config["trainer"].get("accumulate_grad_batches")
    if batch_size is None:
        if wanted is not None or config["lr_scaling"]["rule"] is not None:
            raise UserError("A global batch needs the batch size of one device. Set data.batch_size.")
        return {"global_batch_size": None, "processes": processes, "accumulation": accumulation or 1}
    check_at_least(1, **{"data.batch_size": batch_size})
    if wanted is not None and "data.batch_size" not in typed and wanted % processes == 0:
        batch_size = max(n for n in range(1, batch_size + 1) if wanted // processes % n == 0)
        config["data"]["batch_size"] = batch_size
    batch = GlobalBatch.resolve(wanted, batch_size, processes, accumulation)
    derived: dict[str, Any] = {
        "global_batch_size": batch.size,
        "processes": processes,
        "accumulation": batch.accumulation,
    }
    line = str(batch)
    if (lr := (config.get("optimizer") or {}).get("lr")) is not None:
        check_at_least(0.0, **{"optimizer.lr": lr})
        derived["lr"] = scaled_lr(lr, batch.size, **config["lr_scaling"])
        line += f"; learning rate {derived['lr']:g}"
        if rule := config["lr_scaling"]["rule"]:
            line += f" ({lr:g} with {rule} scaling)"
    log.info(line)
    return derived
