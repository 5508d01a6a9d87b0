"""The config of a resumed run: the saved one, with the overrides that may change."""

import os
import shlex
from typing import Any

from lightning_lm.cli.overrides import DATA_PATHS, key_of
from lightning_lm.cli.request import Request
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.sources import anchored
from lightning_lm.run.fingerprints import fingerprint, local_paths, remote_versions
from lightning_lm.run.objects import described, moved
from lightning_lm.run.process import is_first_rank
from lightning_lm.store.runs import OBJECT, Run, objects_in

#: What a resumed run may change. None of it alters what is learned, short of training for longer.
RESUME_KEYS = (
    *("hardware", "trainer", "checkpointing", "early_stopping", "logger", "callbacks", "check_data"),
    *("max_restarts", "data.train", "data.val", "data.test", "data.batch_size", "data.eval_batch_size"),
    *("data.workers", "data.num_workers", "data.unlabelled", "data.header", "compile"),
)


def anchor_sources(config: dict[str, Any]) -> None:
    for key in DATA_PATHS:
        source = config["data"].get(key)
        if isinstance(source, str | list):  # a data module of a user's may have a number or a flag there
            config["data"][key] = anchored(source)


def data_bytes(config: dict[str, Any]) -> dict[str, int]:
    """The size of each stage's local files: a cheap sign that a resumed run would read other data."""
    sizes = {stage: 0 for stage in ("train", "val", "test") if config["data"].get(stage) is not None}
    for stage in sizes:
        sizes[stage] = sum(map(os.path.getsize, filter(os.path.isfile, local_paths(config["data"][stage]))))
    return sizes


def data_digests(config: dict[str, Any]) -> dict[str, str]:
    """Of the content of each local source. The first rank reads them for all."""
    if not (config["check_data"] and is_first_rank()):
        return {}
    digests = {key: fingerprint(config["data"].get(key)) for key in DATA_PATHS}
    return {key: digest for key, digest in digests.items() if digest is not None}


def data_versions(config: dict[str, Any]) -> dict[str, str]:
    """Of each URL and Hub set. The first rank asks for all."""
    if not (config["check_data"] and is_first_rank()):
        return {}
    sources = (config["data"].get(key) for key in DATA_PATHS)
    return {name: version for source in sources for name, version in remote_versions(source).items()}


def _other_data(key: str, folder: str) -> UserError:
    return UserError(
        f"{key} is not what it was when this run began. Give the same data as then, or start a new run with "
        f"init_from={folder}"
    )


def _check_same_data(config: dict[str, Any], folder: str) -> None:
    now, before = data_bytes(config), config["data_bytes"]
    for stage in sorted(now.keys() | before.keys()):
        if stage not in now or stage not in before or now[stage] not in (0, before[stage]):
            raise _other_data(f"data.{stage}", folder)
    # A run that recorded no digest or version is held to today's.
    digests, versions = config["data_digests"], config["data_versions"]
    changed = [
        f"data.{key}" for key, new in data_digests(config).items() if digests.setdefault(key, new) != new
    ]
    changed += [name for name, new in data_versions(config).items() if versions.setdefault(name, new) != new]
    if changed:
        advice = "If the change is to files that training does not read, add check_data=false."
        raise UserError(f"{_other_data(changed[0], folder)} ({advice})")


def _check_objects(saved: Run, config: dict[str, Any]) -> None:
    """What was in memory must be given again, and tables with the same content."""
    if missing := next(objects_in(config), None):
        key, description = missing
        raise UserError(
            f"{key} was {description[OBJECT]}, which a saved config cannot hold. Give it again, from Python: "
            f'lightning_lm.train(overrides={{"resume": "{saved.folder}", "{key}": ...}})'
        )
    before, now = (
        {key: note["digest"] for key, note in objects_in(each) if "digest" in note}
        for each in (saved.config, described(config))
    )
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key):
            raise _other_data(key, saved.folder)


def _says_the_same(key: str, typed: Any, saved: Any) -> bool:
    """So that the command that began a run, with `resume=` added, goes on with it."""
    for name in ("name" if key == "recipe" else key).split("."):
        if not (isinstance(typed, dict) and isinstance(saved, dict) and name in typed and name in saved):
            return False
        typed, saved = typed[name], saved[name]
    if key in ("output_dir", "init_from"):
        return typed == saved or storage.absolute(typed or "") == saved
    return typed == saved


def _copy_key(key: str, source: dict[str, Any], target: dict[str, Any]) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        source, target = source[parent], target.setdefault(parent, {})
    if name in source:
        target[name] = source[name]
    else:
        target.pop(name, None)


def _repeated(request: Request, config: dict[str, Any]) -> set[str]:
    """The keys that are typed as in the run's first command. An object from Python stands there as null."""
    first = set(shlex.split(config["command"]))
    last = {key_of(override): override for override in request.overrides}
    return {key for key, override in last.items() if override in first and not override.endswith("=null")}


def resumed_config(request: Request, saved: Run) -> dict[str, Any]:
    config, typed = saved.config, described(request.config)
    if not request.config["trust_code"]:
        from lightning_lm.core.trust import check_trusted  # Lightning comes with it

        check_trusted(config, saved.path("config.yaml"), typed)
    if "trainer" in request.typed and not request.typed & {"recipe", "experiment"}:
        raise UserError("In a resumed run, trainer= needs the run's recipe= too. Or type trainer.NAME=.")
    for key in ("trainer", "callbacks", "logger"):  # the folder may have been moved
        config[key] = moved(config[key], config["output_dir"], saved.folder)
    objects, repeated = dict(objects_in(typed)), _repeated(request, config)
    for key in sorted(request.typed - {"resume", "trust_code", "overwrite"}):
        if key.startswith("hydra") or (key == "output_dir" and request.sweep is not None):
            continue
        if _says_the_same(key, typed, {**config, "output_dir": saved.folder}):
            if key in objects or key.endswith("._target_"):
                _copy_key(key, request.config, config)
        elif any(f"{key}.".startswith(f"{allowed}.") for allowed in RESUME_KEYS):
            _copy_key(key, request.config, config)
        elif key not in repeated:
            raise UserError(
                f"{key} cannot change in a resumed run. Only these can: {', '.join(RESUME_KEYS)}. "
                f"To start a new run from its weights, use init_from={saved.folder}"
            )
    _check_objects(saved, config)
    anchor_sources(config)
    _check_same_data(config, saved.folder)
    config |= {"output_dir": saved.folder, "trust_code": request.config["trust_code"]}
    if config["data"].get("batch_size") is not None:
        config["global_batch_size"] = config["derived"]["global_batch_size"]
        if "trainer.accumulate_grad_batches" not in request.typed:
            config["trainer"].pop("accumulate_grad_batches", None)
    return config
