"""One job of a verb: what it is asked, and the results that it gives back."""

import os
from dataclasses import dataclass, field
from typing import Any

from lightning_lm.cli.overrides import key_of
from lightning_lm.run.monitor import Monitor
from lightning_lm.store.runs import to_json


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

    def picture_path(self) -> str | None:
        """`output`, with the job's number where the jobs of a sweep would draw over each other."""
        output = self.config["output"]
        if output is None or self.sweep is None or "output" in self.sweep.values:
            return output
        stem, suffix = os.path.splitext(output)
        return f"{stem}-{self.sweep.number}{suffix}"
