"""A comparison as tables: for the terminal, for a page, and as a file."""

import logging
import os
import shutil
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lightning_lm.cli.comparison import SEEDS, Comparison, Group

log = logging.getLogger(__name__)
#: A header, and then a row of cells for each run or group.
Grid = list[list[str]]


def shown(value: Any) -> str:
    """A value for people to read. Paths are given from the working folder."""
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    if isinstance(value, list):
        return "[" + ",".join(map(shown, value)) + "]"
    return str(value).removeprefix(os.path.join(os.getcwd(), ""))


def _score(value: float | None) -> str:
    return f"{value:.4f}" if isinstance(value, float) and 0.001 <= abs(value) < 100 else shown(value)


def _cost(value: float | None) -> str:
    return "" if value is None else f"{value:,.{int(value < 100)}f}"


def run_grid(comparison: Comparison) -> Grid:
    grid = [["run", *comparison.setting_keys, *comparison.score_keys, *comparison.cost_keys]]
    for entry in comparison.entries:
        name = shown(entry.name)
        if "error" in entry.results:
            name += " (failed)"
        elif entry.results.get("finished") is False:
            name += " (unfinished)"
        settings = [shown(entry.settings.get(key)) for key in comparison.setting_keys]
        scores = [_score(entry.number(key)) for key in comparison.score_keys]
        grid.append([name, *settings, *scores, *(_cost(entry.number(key)) for key in comparison.cost_keys)])
    return grid


def _mean_and_spread(group: Group, key: str) -> str:
    if group.spread(key) is None:
        return _score(group.mean(key))
    return f"{_score(group.mean(key))} ± {_score(group.spread(key))}"


def seed_grid(comparison: Comparison) -> Grid:
    keys = [key for key in comparison.setting_keys if key not in SEEDS]
    grid = [[*keys, "seeds", *comparison.score_keys, *comparison.cost_keys]]
    for group in comparison.groups:
        settings = [shown(group.settings.get(key)) for key in keys]
        scores = [_mean_and_spread(group, key) for key in comparison.score_keys]
        costs = [_cost(group.mean(key)) for key in comparison.cost_keys]
        grid.append([*settings, str(group.seeds(comparison.score_keys)), *scores, *costs])
    return grid


def _settings(settings: dict[str, Any]) -> str:
    return " ".join(f"{key}={shown(value)}" for key, value in settings.items() if value is not None)


def verdicts(comparison: Comparison) -> list[str]:
    best, monitor = comparison.best, comparison.monitor
    if best is None or monitor is None:
        return []
    score = f"{monitor.name} {_score(best.number(monitor.name))}"
    lines = [f"Best run: {shown(best.name)}, with {score}. {_settings(best.settings)}".strip()]
    if comparison.has_seeds:
        group = comparison.groups[0]
        score = f"{monitor.name} {_mean_and_spread(group, monitor.name)}"
        lines.append(f"Best over seeds: {score}. {_settings(group.settings)}".strip())
    return lines


def print_grid(grid: Grid) -> None:
    columns = (Column(Text(name), overflow="fold") for name in grid[0])
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in grid[1:]:
        table.add_row(*map(Text, row))
    width = shutil.get_terminal_size().columns if sys.stderr.isatty() else 1000
    Console(stderr=True, width=width).print(table)


def show_standings(comparison: Comparison) -> None:
    print_grid(run_grid(comparison))
    if comparison.has_seeds:
        log.info("Mean and standard deviation over seeds:")
        print_grid(seed_grid(comparison))
    for line in verdicts(comparison):
        log.info("%s", line)


def write_table(comparison: Comparison, location: str) -> None:
    from lightning_lm.io.tables.writer import open_writer

    rows = list(comparison.rows())
    with open_writer(location, list(dict.fromkeys(key for row in rows for key in row))) as writer:
        writer.write(rows)
