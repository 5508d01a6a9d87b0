"""One job of a verb: what it is asked, and the results that it gives back."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from lightning_lm.cli.overrides import INPUT_KEYS, key_of
from lightning_lm.io import storage
from lightning_lm.io.outputs import guarded, paths_in
from lightning_lm.run.monitor import Monitor
from lightning_lm.store.runs import Run, to_json


@dataclass
class SweepPlace:
    """A job's place in a sweep. `values` are this job's, for the keys that are swept."""

    folder: str
    number: int
    values: dict[str, Any]


@dataclass
class Request:
    """One job: its config as plain data, and the overrides as they were typed."""

    config: dict[str, Any]
    overrides: list[str]
    sweep: SweepPlace | None = None
    #: What `${hydra:runtime.output_dir}` gave, until the run's folder is known.
    hydra_dir: str | None = None
    #: What the verb has reported, and the key that ranks such results.
    results: list[dict[str, Any]] = field(default_factory=list)
    monitor: Monitor | None = None

    @property
    def typed(self) -> set[str]:
        return set(map(key_of, self.overrides))

    def report(self, result: dict[str, Any]) -> None:
        """Print one JSON line."""
        self.results.append(result)
        swept = {} if self.sweep is None else self.sweep.values
        print(to_json({**swept, **result}) + "\n", end="", flush=True)  # one write, as jobs run side by side

    def inputs(self) -> Iterator[str]:
        """The files and folders that the job names to be read. A run stands for all that it wrote."""
        for path in paths_in(_value(self.config, key) for key in INPUT_KEYS):
            yield path
            if storage.is_folder(path) and (run := Run(path)).is_run():
                yield from run.paths()

    def guard(self) -> AbstractContextManager[None]:
        """Surrounds the verb, and protects what is at its `output`."""
        if self.config.get("output") in (None, "-"):
            return nullcontext()
        return guarded(self.config["output"], self.config.get("overwrite", False), self.inputs())


def _value(node: Any, key: str) -> Any:
    for name in key.split("."):
        node = node.get(name) if isinstance(node, dict) else None
    return node
