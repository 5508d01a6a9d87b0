"""The end of `bench`, for one job or a whole sweep: one table, one output and the verdict."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from lightning_lm.cli.bench_baseline import Entry, write_results
from lightning_lm.cli.bench_sizes import Row
from lightning_lm.cli.standings import print_grid, shown
from lightning_lm.errors import UserError
from lightning_lm.viz.figures import BLUE, ORANGE, PALETTE, literal, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

log = logging.getLogger(__name__)
_TITLES = {
    "info_cold_start": "cold start",
    "info_latency_median": "latency, median",
    "info_latency_p95": "latency, 95th percentile",
}
_PHASES = ("data", "forward", "backward", "optimizer", "other")
_SHARE = "{:.1%}".format
#: A figure's key, with its heading and its format.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    **{key: (key, shown) for key in ("ours", "unit", "peer", "ratio")},
    "spread": ("spread", _SHARE),
    "run_memory_mb": ("run MB", "{:,.0f}".format),
    "peak_memory_mb": ("peak MB", "{:,.0f}".format),
    **{key: (key, _SHARE) for key in _PHASES},
    "mfu": ("MFU", _SHARE),
    "baseline": ("baseline", shown),
    "slowdown": ("slowdown", "{:+.1%}".format),
    "error": ("error", str),
}


class Slower(UserError):
    exit_status = 1


def conclude(entries: list[Entry], output: str | None, plot: str | None = None) -> None:
    """The plot goes to `output` if that is a .png, and else to `plot`."""
    if not entries:
        return
    ranked = sorted(entries, key=lambda entry: _place(entry[1]))
    _print_tables(ranked)
    measured = [entry for entry in ranked if "error" not in entry[1]]
    for settings, row in measured:
        if "machine" in row and (waited := 1 - row["machine"]["running"] - row["machine"]["idle"]) > 0.1:
            log.warning("%s waited for a core %.0f%% of the time.", _label(settings, row), 100 * waited)
    if output and output.lower().endswith(".png"):
        plot = output
    elif output and measured:
        write_results(entries, output)
        log.info("The results are in %s", output)
    if plot and any("batch_size" in row for _, row in measured):
        _plot(measured, plot)
        log.info("The plot is in %s", plot)
    if slower := [entry for entry in ranked if entry[1].get("slower")]:
        changes = (f"{_label(s, row)}: {row.get('error') or _SHARE(row['slowdown'])}" for s, row in slower)
        raise Slower(f"Slower than the baseline. {'; '.join(changes)}.")
    if not measured:
        raise UserError(
            "No batch size fits in memory. Lower batch_sizes, or raise max_memory_mb if it is set."
        )
    if any("baseline" in row for _, row in measured):
        if not any("slowdown" in row for _, row in measured):
            raise UserError(
                "The baseline has none of these cases. Give the batch sizes and the sweep that it had."
            )
        log.info("Nothing is slower than the baseline.")


def _place(row: Row) -> tuple[bool, float]:
    """The fastest batches first, and then the other cases in their order."""
    return "error" in row, -(row["ours"] or 0) if "batch_size" in row else 0


def _label(settings: dict[str, Any], row: Row) -> str:
    case = _TITLES.get(row["case"]) or row["case"]
    if "batch_size" in row:
        case = f"batch {row['batch_size']}" if row["batch_size"] else "its own batches"
    swept = (f"{key.removeprefix('hardware.')}={shown(value)}" for key, value in settings.items())
    return " ".join([*swept, case])


def _print_tables(entries: list[Entry]) -> None:
    for settings, row in entries:
        if "operators" in row:
            grid = [[each["name"], _SHARE(each["share"]), str(each["calls"])] for each in row["operators"]]
            print_grid([[f"operators of {_label(settings, row)}", "share", "calls"], *grid])
            log.info("The trace is in %s", row["trace"])
    rows = [row | row.get("phases", {}) for _, row in entries]
    keys = [key for key in _COLUMNS if any(row.get(key) is not None for row in rows)]
    grid = [
        [_label(settings, row), *("" if row.get(key) is None else _COLUMNS[key][1](row[key]) for key in keys)]
        for (settings, _), row in zip(entries, rows, strict=True)
    ]
    print_grid([["", *(_COLUMNS[key][0] for key in keys)], *grid])


def _plot(entries: list[Entry], output: str) -> None:
    rates = [entry for entry in entries if "batch_size" in entry[1]]
    rows, delays = [row for _, row in rates], [entry for entry in entries if "batch_size" not in entry[1]]
    speeds, unit = [row["ours"] for row in rows], " or ".join(sorted({row["unit"] for row in rows}))
    figure = new_figure(14, max(3.6, 1.5 + 0.3 * max(len(rates), len(delays))))
    figure.suptitle(literal(", ".join(sorted({row["subject"] for row in rows}))))
    ranking, parts, against = figure.subplots(1, 3)
    _bars(ranking, [f"{n}. {_label(*entry)}" for n, entry in enumerate(rates, 1)], speeds, BLUE, unit)
    if delays:
        _bars(parts, [_label(*entry) for entry in delays], [row["ours"] for _, row in delays], ORANGE, "ms")
    else:
        _phases(parts, rows)
    memory = [row["peak_memory_mb"] for row in rows]
    against.scatter(memory, speeds, color=BLUE)
    for number, point in enumerate(zip(memory, speeds, strict=True), 1):
        against.annotate(str(number), point, xytext=(5, 3), textcoords="offset points")
    against.set(xlabel="peak memory (MB)", ylabel=unit, ylim=(0, 1.12 * speeds[0]), xmargin=0.12)
    against.ticklabel_format(useOffset=False)
    save_figure(figure, output)


def _bars(axes: "Axes", labels: list[str], values: list[float], color: str, unit: str) -> None:
    bars = axes.barh(range(len(values)), values, color=color, tick_label=list(map(literal, labels)))
    axes.bar_label(bars, list(map(shown, values)), padding=3)
    axes.set(xlabel=unit, xlim=(0, 1.25 * max(values)))
    axes.invert_yaxis()


def _phases(axes: "Axes", rows: list[Row]) -> None:
    numbers, done = [str(number) for number in range(1, len(rows) + 1)], [0.0] * len(rows)
    for phase, color in zip(_PHASES, (*PALETTE[1:5], PALETTE[-1]), strict=True):
        shares = [100 * row.get("phases", {}).get(phase, 0) for row in rows]
        axes.barh(numbers, shares, left=done, color=color, label=phase)
        done = [before + share for before, share in zip(done, shares, strict=True)]
    axes.set(xlabel="share of a step (%)", xlim=(0, 100))
    axes.invert_yaxis()
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize="small")
