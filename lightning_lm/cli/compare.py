"""`compare`: any runs, by the settings in which they differ, the best first."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from lightning_lm.cli.comparison import Comparison, Entry, differing_settings
from lightning_lm.cli.request import Request
from lightning_lm.cli.standings import run_grid, seed_grid, show_standings, shown, verdicts, write_table
from lightning_lm.cli.trained_model import require
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.io.outputs import check_output
from lightning_lm.io.sources import expand_paths, listing
from lightning_lm.run.monitor import Monitor, score_name
from lightning_lm.store.curves import read_curves
from lightning_lm.store.runs import Run
from lightning_lm.viz.comparison_page import RunCurves, write_comparison_page

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    config = request.config
    require(config, "input")
    configs = dict(_find_runs(expand_paths(config["input"]), set()))
    if not configs:
        raise UserError(f"{config['input']} holds no run. A run is a folder that `train` wrote.")
    if config["output"] is not None:
        check_output(
            config["output"], config["overwrite"], (p for each in configs for p in Run(each).paths())
        )
    entries = [
        Entry(folder, settings, _results(Run(folder)))
        for folder, settings in zip(configs, differing_settings(list(configs.values())), strict=True)
    ]
    comparison = Comparison(entries, _monitor(entries, config))
    show_standings(comparison)
    if config["output"] is None:
        for row in comparison.rows():
            request.report(row)
        return
    if config["output"].lower().endswith((".html", ".htm")):
        _write_page(comparison, config["output"])
    else:
        write_table(comparison, config["output"])
    log.info("Wrote %s", config["output"])


def _find_runs(paths: list[str], seen: set[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each run at or below these paths, with its config."""
    for path in filter(storage.is_folder, paths):
        real = path if storage.is_url(path) else os.path.realpath(path)
        if real in seen:
            continue
        seen.add(real)
        found = Run(path)
        if storage.exists(found.path("config.yaml")):
            try:
                yield found.folder, found.config
                continue
            except UserError as error:
                log.warning("Passing over a folder. %s", error)
        yield from _find_runs(listing(path)[1], seen)


def _results(found: Run) -> dict[str, Any]:
    if found.is_finished():
        return {**found.metrics, "finished": True}
    return {"finished": False}


def _monitor(entries: list[Entry], config: dict[str, Any]) -> Monitor | None:
    usual = Counter(filter(None, (Monitor.of_metrics(entry.results) for entry in entries)))
    name = config["monitor"]
    if name is None and not usual:
        log.warning("No run has a validation score. To rank them by another result, set monitor=.")
        return None
    if name is None:
        name = usual.most_common(1)[0][0].name
        if len(usual) > 1:
            log.warning("The runs were judged by different scores. These are ranked by monitor=%s.", name)
    numbers = {key for entry in entries for key in entry.results if entry.number(key) is not None}
    if f"val_{name}" in numbers:
        name = f"val_{name}"
    check_choice("score for monitor", name, numbers)
    recorded = {score_name(monitor.name): monitor.mode for monitor in usual}
    mode = config["monitor_mode"] or recorded.get(score_name(name))
    return Monitor(name, Monitor.of(name, mode, ("", "")).mode)


def _write_page(comparison: Comparison, output: str) -> None:
    places = {id(group): place for place, group in enumerate(comparison.groups)}
    runs = [
        RunCurves(shown(entry.name), places[id(comparison.group_of(entry))], read_curves(Run(entry.name))[0])
        for entry in comparison.entries
    ]
    seeds = seed_grid(comparison) if comparison.has_seeds else None
    write_comparison_page(
        output, verdicts(comparison), run_grid(comparison), seeds, runs, comparison.score_keys
    )
