"""The layout of a run folder."""

import json
import math
import re
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.storage import Location
from lightning_lm.store.card import dump_yaml, parse_yaml

RUN_FORMAT_VERSION = 1
#: The key under which a training checkpoint carries its card.
CARD_KEY = "lightning_lm_card"
#: True in a checkpoint that can be resumed, but holds no usable model yet.
UNFINISHED_KEY = "lightning_lm_unfinished"


def to_json(value: Any, indent: int | None = None) -> str:
    """JSON has no NaN, so an undefined score is null."""

    def finite(item: Any) -> Any:
        if isinstance(item, dict):
            return {key: finite(inner) for key, inner in item.items()}
        return None if isinstance(item, float) and not math.isfinite(item) else item

    return json.dumps(finite(value), indent=indent, ensure_ascii=False)


class Run:
    """A run folder, local or at a URL."""

    def __init__(self, folder: Location) -> None:
        self.folder = storage.absolute(folder)

    def __repr__(self) -> str:
        return f"Run({self.folder!r})"

    def __fspath__(self) -> str:
        return self.folder

    def path(self, *names: str) -> str:
        return storage.join(self.folder, *names)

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
        return config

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

    def _outputs(self) -> list[str]:
        """What is here of what a run writes. The config comes last: while it stands, this is a run."""
        present = storage.names_in(self.folder)
        names = ("checkpoints", "model", "metrics.json", "curves.csv", "curves.png", "config.yaml")
        return [name for name in names if name in present]

    def check_free(self, overwrite: bool) -> None:
        if storage.exists(self.folder) and not storage.is_folder(self.folder):
            raise UserError(f"output_dir {self.folder} is a file. Give a folder.")
        taken = self._outputs()
        if taken and not self.is_run():
            raise UserError(f"{self.folder} is not a run, yet holds {taken[0]}. Choose another output_dir.")
        if taken and not overwrite:
            raise UserError(
                f"{self.folder} already holds a run. Go on with resume={self.folder}, choose another "
                "output_dir, or replace it with overwrite=true."
            )

    def clear(self) -> None:
        """Remove an earlier run, and nothing that the user keeps beside it."""
        for name in self._outputs():
            storage.remove(self.path(name))

    def sweep(self) -> None:
        """Remove what a killed process left half-written."""
        for folder in (self.folder, self.path("checkpoints")):
            names = storage.names_in(folder)
            for name in names:
                orphaned = name.endswith(".ckpt.tables") and name.removesuffix(".tables") not in names
                if orphaned or (name.startswith(".") and name.endswith(storage.PARTIAL)):
                    storage.remove(storage.join(folder, name))
