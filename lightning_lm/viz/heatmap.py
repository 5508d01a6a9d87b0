"""Pieces of text coloured by a signed value, as a self-contained HTML page or a PNG."""

import html
import logging
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.viz.figures import BLUE, ORANGE, is_page, literal, new_figure, save_figure, tint, write_page

log = logging.getLogger(__name__)
COLUMNS = 74
MAX_PNG_LINES = 200

_STYLE = """\
.text {{ font: 1.05rem/1.7 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere }}
.text span {{ padding: .2em 0 }}
.scale {{ display: flex; gap: .6rem; align-items: center; font-size: .9rem }}
.scale i {{ width: 12rem; height: .8rem; background: linear-gradient(to right, {low}, #fff, {high}) }}"""
_BODY = """<p>{caption}</p>
<p class="text" dir="auto">{spans}</p>
<p class="scale">{low_name} (-{limit:.2g}) <i></i> {high_name} (+{limit:.2g})</p>"""


def write_heatmap(
    output: storage.Location,
    pieces: Sequence[str],
    values: Sequence[float],
    *,
    title: str,
    ends: tuple[str, str],
    caption: str = "",
    limit: float | None = None,
) -> None:
    """Negative values are orange and positive ones blue, in full from `limit` on. `ends` names the two."""
    page = is_page(output)
    if not "".join(pieces):
        raise UserError("There is no text to explain.")
    limit = limit or max(1.0, float(np.percentile(np.abs(values), 90)))
    low, high = (f"class {name}" if name.lstrip("-").isdigit() else name for name in ends)
    ends = (low, high)
    if not page:
        save_figure(_figure(_clusters(pieces, values), limit, f"{title}\n{caption}".strip(), ends), output)
        return
    texts = {"caption": caption, "low_name": ends[0], "high_name": ends[1]}
    escaped = {name: html.escape(text) for name, text in texts.items()}
    body = _BODY.format(spans=coloured_spans(pieces, values, limit), limit=limit, **escaped)
    write_page(output, title, body, _STYLE.format(low=_colour(-1), high=_colour(1)))


def coloured_spans(pieces: Sequence[str], values: Sequence[float], limit: float) -> str:
    return "".join(
        f'<span style="background:{_colour(value / limit)}" title="{value:+.3f}">{html.escape(piece)}</span>'
        for piece, value in _clusters(pieces, values)
    )


def _colour(share: float) -> str:
    """White at 0. The blue stops short of full strength, so that black text stays legible on it."""
    return tint(BLUE, 0.7 * min(share, 1)) if share > 0 else tint(ORANGE, min(-share, 1))


def _joins(character: str, before: str) -> bool:
    """Whether a character is drawn as part of the one before: an accent, a joined emoji, a skin tone."""
    modifier = character == "\u200d" or "\U0001f3fb" <= character <= "\U0001f3ff"
    return modifier or unicodedata.category(character).startswith("M") or before.endswith("\u200d")


def _clusters(pieces: Sequence[str], values: Sequence[float]) -> list[tuple[str, float]]:
    clusters: list[tuple[str, float]] = []
    for piece, value in zip(pieces, values, strict=True):
        joined = clusters and len(piece) == 1 and _joins(piece, clusters[-1][0])
        clusters.append((clusters.pop()[0] + piece if joined else piece, value))
    return clusters


def _cells(clusters: list[tuple[str, float]]) -> list[tuple[int, int, int, str, float]]:
    """Line, column, width, character and value, with lines broken between words where possible."""
    characters = _clusters([c for piece, _ in clusters for c in piece], [v for p, v in clusters for _ in p])
    widths = [1 + (unicodedata.east_asian_width(text[0]) in "WF") for text, _ in characters]
    cells, line, column = [], 0, 0
    for number, (text, value) in enumerate(characters):
        needed = widths[number]
        if number and characters[number - 1][0] == " ":
            ahead = [other.isspace() for other, _ in characters[number : number + 24]] + [True]
            needed = max(needed, sum(widths[number : number + ahead.index(True)]))
        if column + needed > COLUMNS:
            line, column = line + 1, 0
        cells.append((line, column, widths[number], text, value))
        line, column = (line + 1, 0) if text == "\n" else (line, column + widths[number])
    return cells


def _fonts(text: str) -> list[str]:
    """The monospaced font, then any on this machine that have the characters it lacks."""
    from matplotlib import font_manager

    families, missing = [], {ord(c) for c in text if c.isprintable() and not _joins(c, "")}
    entries = sorted(font_manager.fontManager.ttflist, key=lambda entry: entry.name != "DejaVu Sans Mono")
    for entry in entries:
        if missing and entry.style == "normal" and entry.weight == 400 and "Last Resort" not in entry.name:
            covered = missing & font_manager.get_font(entry.fname).get_charmap().keys()
            families += [entry.name] * bool(covered)
            missing -= covered
    if missing:
        log.warning(
            "No font here has %s. The HTML page uses the browser's.", " ".join(map(chr, sorted(missing)[:10]))
        )
    return families or ["monospace"]


def _figure(clusters: list[tuple[str, float]], limit: float, title: str, ends: tuple[str, str]) -> Any:
    from matplotlib.cm import ScalarMappable
    from matplotlib.colors import LinearSegmentedColormap, Normalize

    cells = _cells(clusters)
    if any(unicodedata.bidirectional(cell[3][0]) in ("R", "AL") for cell in cells):
        raise UserError("A PNG would show right-to-left text backwards. Write an .html page.")
    lines = cells[-1][0] + 1
    if lines > MAX_PNG_LINES:
        raise UserError(
            f"The text fills {lines} lines, and a PNG holds {MAX_PNG_LINES}. Write an .html page."
        )
    colours = LinearSegmentedColormap.from_list("signed", [_colour(-1), _colour(0), _colour(1)], N=255)
    scale = ScalarMappable(Normalize(-limit, limit), colours)
    figure = new_figure(9, 1.4 + 0.27 * lines)
    axes, bar = figure.subplots(2, 1, height_ratios=[lines, 0.5])
    grid, fonts = np.zeros((lines, COLUMNS)), _fonts("".join(cell[3] for cell in cells))
    for line, column, width, text, value in cells:
        grid[line, column : column + width] = value
        if text[0].isprintable() and not text.isspace():
            place = {"ha": "center", "va": "baseline", "in_layout": False}
            axes.text(column + width / 2, line + 0.72, text, family=fonts, size=12, parse_math=False, **place)
    axes.pcolormesh(grid, cmap=colours, norm=scale.norm)
    axes.hlines(range(1, lines), 0, COLUMNS, color="white", linewidth=2)
    axes.set(xlim=(0, COLUMNS), ylim=(lines, 0))
    axes.set_title(literal(title), loc="left", size=11)
    axes.set_axis_off()
    bar.set_axis_off()
    legend = figure.colorbar(scale, cax=bar.inset_axes((0.3, 0, 0.4, 1)), orientation="horizontal")
    names = [literal(f"{ends[0]} (-{limit:.2g})"), "0", literal(f"{ends[1]} (+{limit:.2g})")]
    legend.set_ticks([-limit, 0, limit], labels=names)
    return figure
