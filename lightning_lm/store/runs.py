"""The layout of a run folder."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.outputs import check_output
from lightning_lm.io.storage import Location
from lightning_lm.store.card import Card, dump_yaml, parse_yaml
from lightning_lm.store.families import PLAIN_FAMILY
from lightning_lm.store.upgrade import upgrade_run_config

RUN_FORMAT_VERSION = 1
#: The key under which a training checkpoint carries its card.
CARD_KEY = "lightning_lm_card"
#: True in a checkpoint that can be resumed, but holds no usable model yet.
UNFINISHED_KEY = "lightning_lm_unfinished"
#: The key of a mapping that stands for a Python object in a saved config.
OBJECT = "_object_"
REPLACEMENT = ".replacement"
REPORT = "report.html"
#: What our families draw in a run folder.
FIGURES = ("confusion_matrix.png", "scatter.png", "weights.png", "top_unit.png", "topic_report.html", REPORT)


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN, so an undefined score is null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent, ensure_ascii=False)


def objects_in(node: Any, key: str = "") -> Iterator[tuple[str, dict[str, str]]]:
    """The keys of a saved config that stood for objects, with their descriptions."""
    if isinstance(node, dict) and OBJECT in node:
        yield key, node
    elif isinstance(node, dict):
        for name, value in node.items():
            yield from objects_in(value, f"{key}.{name}".lstrip("."))


def card_of_node(node: dict[str, Any]) -> Card:
    """For a plain LightningModule, from the `model` of a saved config."""
    objects = {key.partition(".")[0]: note[OBJECT] for key, note in objects_in(node)}
    arguments = {name: value for name, value in node.items() if name not in {"_target_", *objects}}
    named = objects.pop("_target_", node.get("_target_"))
    return Card(PLAIN_FAMILY, arguments, model_class=named, objects=objects)


class Run:
    """A run folder, local or at a URL.

    Args:
        replacement: Stand for the run that is to replace the one there, and is kept apart until it ends.
    """

    def __init__(self, folder: Location, replacement: bool = False) -> None:
        self.folder, self.replacement = storage.absolute(folder), replacement

    @classmethod
    def latest(cls, folder: Location) -> "Run":
        """The run that was begun last in a folder."""
        return cls(folder, replacement=cls(folder, replacement=True).is_run())

    @classmethod
    def around(cls, checkpoint: Location) -> "Run | None":
        """The run that a path is, or whose `model/` or `checkpoints/` it is in."""
        if not storage.exists(checkpoint):
            return None
        inner = r"/(model(/card\.yaml|/model\.safetensors)?|(checkpoints/)?[^/]+\.ckpt)$"
        path = storage.absolute(checkpoint)
        return next((run for run in map(cls, (path, re.sub(inner, "", path))) if run.is_run()), None)

    def __repr__(self) -> str:
        return f"Run({self.folder!r})"

    def __fspath__(self) -> str:
        return self.path()

    def path(self, *names: str) -> str:
        return storage.join(self.folder, *[REPLACEMENT] * self.replacement, *names)

    @property
    def model(self) -> str:
        """The model folder."""
        return self.path("model")

    @property
    def metrics(self) -> dict[str, Any]:
        return json.loads(storage.read_bytes(self.path("metrics.json")))

    def is_finished(self) -> bool:
        """Whether it has its results, and no checkpoint has been saved since."""
        if not storage.exists(self.path("metrics.json")):
            return False
        try:
            last = self.checkpoint_path(self.metrics["steps"])
        except (ValueError, KeyError):
            return False
        return all(path <= last for path in self.checkpoints())

    @property
    def config(self) -> dict[str, Any]:
        where = self.path("config.yaml")
        if not storage.exists(where):
            raise UserError(f"{self.folder} is not a run folder: it has no config.yaml.")
        config = parse_yaml(storage.read_bytes(where), where)
        if not isinstance(config, dict) or type(config.get("format_version")) is not int:
            raise UserError(f"{where} is not the config of a run: it has no format_version.")
        if config.pop("format_version") > RUN_FORMAT_VERSION:
            raise UserError(f"{where} has a newer format_version than this release. Upgrade lightning-lm.")
        return upgrade_run_config(config)

    def write_config(self, config: dict[str, Any]) -> None:
        content = dump_yaml({"format_version": RUN_FORMAT_VERSION, **config})
        storage.write_bytes(self.path("config.yaml"), content.encode())

    def checkpoint_path(self, step: int) -> str:
        return self.path("checkpoints", f"step-{step:08d}.ckpt")

    def checkpoints(self) -> list[str]:
        """The training checkpoints, oldest first."""
        names = [n for n in storage.names_in(self.path("checkpoints")) if re.fullmatch(r"step-\d+\.ckpt", n)]
        return [self.path("checkpoints", name) for name in sorted(names, key=lambda n: (len(n), n))]

    def is_run(self) -> bool:
        try:
            return "model" in self.config
        except UserError:
            return False

    def entries(self) -> list[str]:
        """What is here of what a run writes."""
        present = storage.names_in(self.path())
        names = ("checkpoints", "model", "metrics.json", "curves.csv", "curves.png", *FIGURES, "config.yaml")
        return [name for name in names if name in present]

    def paths(self) -> list[str]:
        """What no output may replace while this run is read."""
        return [*map(self.path, self.entries()), *self.checkpoints()]

    def check_free(self, overwrite: bool, inputs: Iterable[str] = ()) -> None:
        if storage.exists(self.folder) and not storage.is_folder(self.folder):
            raise UserError(f"output_dir {self.folder} is a file. Give a folder.")
        taken = self.entries()
        if taken and not self.is_run():
            raise UserError(f"{self.folder} is not a run, yet holds {taken[0]}. Choose another output_dir.")
        if taken and not overwrite:
            raise UserError(
                f"{self.folder} already holds a run. Go on with resume={self.folder}, choose another "
                "output_dir, or replace it with overwrite=true."
            )
        inputs = list(inputs) if taken else []
        for name in (*taken, REPLACEMENT):
            check_output(self.path(name), overwrite, inputs)

    def take_replacement(self) -> None:
        """Move a finished replacement into this run's place, where its model already is.

        Its metrics leave last, so that another call completes a move that was cut off.
        """
        new = Run(self.folder, replacement=True)
        if not storage.exists(new.path("metrics.json")):
            return
        if storage.exists(new.path("config.yaml")):
            for path in (self.path("metrics.json"), *self.checkpoints(), new.model):
                storage.remove(path)
            self.sweep()
            storage.move(new.path("config.yaml"), self.path("config.yaml"))
        for name in sorted(storage.files_in(new), key=lambda name: name == "metrics.json"):
            storage.move(new.path(name), self.path(name))
        storage.remove(new)

    def sweep(self) -> None:
        """Remove what a killed process left half-written."""
        for folder in {self.folder, self.path("checkpoints")}:
            names = storage.names_in(folder)
            for name in names:
                beside = name.endswith((".ckpt.tables", ".ckpt.shards"))
                orphaned = beside and name.rpartition(".")[0] not in names
                if orphaned or (name.startswith(".") and name.endswith(storage.PARTIAL)):
                    storage.remove(storage.join(folder, name))
