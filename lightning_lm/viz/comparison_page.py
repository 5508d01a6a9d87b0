"""A self-contained page that lays the curves of several runs over each other. It has no script."""

import html
import io
import warnings
from dataclasses import dataclass

from lightning_lm.viz.figures import PALETTE, literal, new_figure, scale_curves, table_tag, write_page

_COLOURS, _GREY = PALETTE[:-1], "#b0b0b0"
_MOST_POINTS = 300
_STYLE = """
body { max-width: 84rem }
p { margin: .3rem 0; overflow-wrap: anywhere }
.table { max-height: 21rem }
.key { display: inline-block; width: 1.2rem; height: .3rem; vertical-align: middle }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(20rem, 1fr)); gap: .8rem }
svg { width: 100%; height: auto }
body:has(tbody tr:hover) g[id^="line-"] { opacity: .1 }
"""


@dataclass
class RunCurves:
    """`group` numbers the settings from the best. Runs that differ only in their seed share it."""

    name: str
    group: int
    rows: dict[int, dict[str, float]]


def _colour(group: int) -> str:
    return _COLOURS[group] if group < len(_COLOURS) else _GREY


def _table(grid: list[list[str]], groups: list[int], kind: str) -> str:
    keys = (f'<span class="key" style="background: {_colour(group)}"></span>' for group in groups)
    rows = ([key, *map(html.escape, row)] for key, row in zip(keys, grid[1:], strict=True))
    return table_tag(kind, ["", *map(html.escape, grid[0])], rows)


def _thinned(points: list[tuple[int, float]]) -> list[tuple[float, float]]:
    """A long curve as the means of stretches of it, which keeps the page small and the lines apart."""
    size = -(-len(points) // _MOST_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    return [(sum(x for x, _ in part) / len(part), sum(y for _, y in part) / len(part)) for part in stretches]


def _panel(name: str, panel: int, runs: list[RunCurves]) -> str:
    import matplotlib

    figure = new_figure(4.4, 3)
    axes = figure.add_subplot(title=literal(name), xlabel="step")
    for number, run in reversed(list(enumerate(runs))):  # the best is drawn last, on top
        points = [(step, row[name]) for step, row in sorted(run.rows.items()) if name in row]
        if points:
            marker, mark = "o" if len(points) < 20 else "", f"line-{panel}-run{number}-group{run.group}-"
            xs, ys = zip(*_thinned(points), strict=True)
            axes.plot(xs, ys, color=_colour(run.group), linewidth=1.3, marker=marker, markersize=3, gid=mark)
    low, high = axes.dataLim.intervaly
    from_zero = name == "peak_memory_mb" or name.endswith("_per_second")
    scale_curves(axes, from_zero)
    if not from_zero and low > 0 and high > 30 * low:  # or one run that went astray would flatten the others
        axes.set_yscale("log")
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        without_links = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text := io.StringIO(), format="svg", metadata=without_links)
    return text.getvalue()[text.getvalue().index("<svg") :]


def _curve_names(runs: list[RunCurves], scores: list[str]) -> list[str]:
    """The main scores first, then the training curves, the other scores and the machine's."""
    names = dict.fromkeys(name for run in runs for row in run.rows.values() for name in row)
    ordered = [name for name in scores if name in names]
    for prefix in ("train", "val", ""):
        ordered += [name for name in names if name.startswith(prefix)]
    return [name for name in dict.fromkeys(ordered) if name not in ("epoch", "data_wait_share")]


def write_comparison_page(
    output: str,
    verdicts: list[str],
    run_grid: list[list[str]],
    seed_grid: list[list[str]] | None,
    runs: list[RunCurves],
    scores: list[str],
) -> None:
    """Each grid is a header and rows of text. `runs` are in the order of `run_grid`."""
    body = [f"<p>{html.escape(line)}</p>" for line in verdicts]
    rows = {f"run{number}" for number in range(len(runs))}
    if seed_grid is not None:
        groups = list(range(len(seed_grid) - 1))
        body += ["<h2>Mean and standard deviation over seeds</h2>", _table(seed_grid, groups, "group")]
        rows |= {f"group{number}" for number in groups}
    body += ["<h2>Runs</h2>", _table(run_grid, [run.group for run in runs], "run"), "<h2>Curves</h2>"]
    body.append("<p><small>Point at a row of a table to pick out its curves.</small></p>")
    panels = [_panel(name, number, runs) for number, name in enumerate(_curve_names(runs, scores))]
    body.append(f'<div class="panels">{"".join(panels)}</div>')
    picked = ", ".join(f'body:has(#{row}:hover) g[id*="-{row}-"]' for row in sorted(rows))
    title = "1 run" if len(runs) == 1 else f"{len(runs)} runs compared"
    write_page(output, title, "\n".join(body), f"{_STYLE}{picked} {{ opacity: 1 }}")
