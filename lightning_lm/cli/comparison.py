"""Runs side by side: the settings in which they differ, their order, and the spread over seeds."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lightning_lm.run.monitor import Monitor, usual_mode

SEEDS = ("seed", "data.seed")
COSTS = ("seconds", "peak_memory_mb")
#: These keys of a saved config are records, and not settings.
_RECORDS = {"output_dir", "overwrite", "resume", "trust_code", "command", "derived", "card", "sweep"}
_RECORDS |= {"check_data", "data_bytes", "data_digests", "data_versions", "run_id", "slurm_job"}
_MOST_SCORES = 4


@dataclass
class Entry:
    name: str
    settings: dict[str, Any]
    results: dict[str, Any]

    def number(self, key: str) -> float | None:
        value = self.results.get(key)
        return value if isinstance(value, int | float) and math.isfinite(value) else None


@dataclass
class Group:
    """Runs that differ only in their seed."""

    entries: list[Entry]

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.entries[0].settings.items() if key not in SEEDS}

    def numbers(self, key: str) -> list[float]:
        return [number for entry in self.entries if (number := entry.number(key)) is not None]

    def seeds(self, keys: list[str]) -> int:
        """How many runs the mean of the first of `keys` is over. One that failed has no part in it."""
        return len(self.numbers(keys[0]) if keys else self.entries)

    def mean(self, key: str) -> float | None:
        return statistics.fmean(numbers) if (numbers := self.numbers(key)) else None

    def spread(self, key: str) -> float | None:
        """The sample standard deviation."""
        return statistics.stdev(numbers) if len(numbers := self.numbers(key)) > 1 else None


class Comparison:
    """`entries` and `groups` have the best first. The name of `monitor` is a key of the results."""

    def __init__(self, entries: list[Entry], monitor: Monitor | None) -> None:
        self.monitor = monitor
        self.entries = sorted(entries, key=lambda entry: self._place(Group([entry])))
        self.groups = sorted(_by_seed(self.entries), key=self._place)
        self.setting_keys = list(dict.fromkeys(key for entry in entries for key in entry.settings))
        self.score_keys = self._main_scores()
        self.cost_keys = [key for key in COSTS if key not in self.score_keys and Group(entries).numbers(key)]

    def _place(self, group: Group) -> tuple[float, float]:
        score = group.mean(self.monitor.name) if self.monitor else None
        if self.monitor is None or score is None:
            return math.inf, 0.0
        loss = group.mean("val_loss") or group.mean("loss") or 0.0  # it breaks ties, as within a run
        return -score if self.monitor.mode == "max" else score, loss

    def _main_scores(self) -> list[str]:
        """The monitored score, the same on the test set, and then the first of the others."""
        keys = list(dict.fromkeys(key for entry in self.entries for key in entry.results))
        first = [self.monitor.name, self.monitor.name.replace("val_", "test_", 1)] if self.monitor else []
        scores = [key for key in keys if usual_mode(key) and key not in COSTS and "_per_second" not in key]
        wanted = dict.fromkeys([*first, *scores, *(key for key in ("ours", "peer", "ratio") if not first)])
        return [key for key in wanted if Group(self.entries).numbers(key)][:_MOST_SCORES]

    @property
    def has_seeds(self) -> bool:
        return len(self.groups) < len(self.entries)

    @property
    def best(self) -> Entry | None:
        scored = self.monitor is not None and self.entries[0].number(self.monitor.name) is not None
        return self.entries[0] if scored else None

    def group_of(self, entry: Entry) -> Group:
        return next(group for group in self.groups if any(entry is each for each in group.entries))

    def rows(self) -> Iterator[dict[str, Any]]:
        """One for each run, with every result."""
        for entry in self.entries:
            row = {"run": entry.name, **{key: entry.settings.get(key) for key in self.setting_keys}}
            row |= {key: entry.results.get(key) for key in (*self.score_keys, *self.cost_keys)}
            if self.has_seeds:
                group = self.group_of(entry)
                row["seeds"] = group.seeds(self.score_keys)
                for key in self.score_keys:
                    row |= {f"{key}_mean": group.mean(key), f"{key}_std": group.spread(key)}
            yield row | {key: value for key, value in entry.results.items() if key not in row}


def _by_seed(entries: list[Entry]) -> list[Group]:
    """A run that repeats another, seed and all, says nothing of the spread, and starts a group of its own."""
    groups: dict[tuple[str, int], Group] = {}
    repeats: Counter[str] = Counter()
    for entry in entries:
        repeats[repr(entry.settings)] += 1
        key = repr(Group([entry]).settings), repeats[repr(entry.settings)]
        groups.setdefault(key, Group([])).entries.append(entry)
    return list(groups.values())


def _flat(node: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in node.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def differing_settings(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each config, cut down to the keys that tell the runs apart."""
    settings = [dict(_flat({k: v for k, v in config.items() if k not in _RECORDS})) for config in configs]

    def differs(key: str) -> bool:
        """A key that only one recipe has is no difference: the recipe's `name` says that already."""
        recipes = {each.get("name") for each in settings if key in each}
        return len({repr(each.get(key)) for each in settings if each.get("name") in recipes}) > 1

    keys = [key for key in dict.fromkeys(key for each in settings for key in each) if differs(key)]
    chosen = [{key: each.get(key) for key in keys} for each in settings]
    for stage in ("train", "val", "test"):  # a file that was edited between two runs
        digests = [config["data_digests"].get(stage) for config in configs]
        if f"data.{stage}" not in keys and len(set(digests) - {None}) > 1:
            for each, digest in zip(chosen, digests, strict=True):
                each[f"data.{stage}.digest"] = digest
    return chosen
