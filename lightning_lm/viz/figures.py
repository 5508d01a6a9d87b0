"""What all pages and figures share. Figures are made without pyplot and its global state."""

import base64
import html
import io
import os
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lightning_lm.errors import UserError
from lightning_lm.io import storage

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's blue and orange stay apart under every common colour blindness.
BLUE, ORANGE = "#0072b2", "#e69f00"
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#666666")

_PAGE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
body {{ font-family: system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem;
       color: #000; background: #fff; font-variant-numeric: tabular-nums; print-color-adjust: exact }}
h1 {{ font-size: 1.2rem; overflow-wrap: anywhere }}
h2 {{ font-size: 1rem; margin: 1.6rem 0 .5rem }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; width: 100% }}
th, td {{ text-align: start; vertical-align: top; padding: .4rem .6rem; border-top: 1px solid #ddd }}
small {{ color: #666 }}
.bar {{ height: .4rem; background: #0072b2 }}
.table {{ overflow: auto }}
.table th, .table td {{ white-space: nowrap; padding: .25rem .6rem; font-size: .9rem }}
.table thead th {{ position: sticky; top: 0; background: #fff }}
.table tbody tr:hover {{ background: #f0f0f0 }}
{style}
</style></head><body>
<h1>{title}</h1>
{body}
</body></html>
"""


def is_page(output: storage.Location) -> bool:
    """Whether an HTML page is wanted, and not a PNG."""
    suffix = os.path.splitext(output)[1].lower()
    if suffix not in (".html", ".htm", ".png"):
        raise UserError(f"output must end in .html or .png, and is {output}.")
    return suffix != ".png"


def as_page(title: str, body: str, style: str = "") -> bytes:
    """A self-contained page. `body` is HTML, in which users' text must already be escaped."""
    return _PAGE.format(title=html.escape(title), body=body, style=style).encode(errors="replace")


def write_page(output: storage.Location, title: str, body: str, style: str = "") -> None:
    storage.write_bytes(output, as_page(title, body, style))


def table_tag(name: str, header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """A table of cells of HTML, which scrolls where it lacks room. Its id is NAME, and row N's is NAMEN."""
    head = "".join(f"<th>{cell}</th>" for cell in header)
    cells = ("".join(f"<td>{cell}</td>" for cell in row) for row in rows)
    body = "".join(f'<tr id="{name}{number}">{row}</tr>\n' for number, row in enumerate(cells))
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="table" id="{name}">{table}</div>'


def tint(colour: str, strength: float) -> str:
    """From white at 0 to `colour` at 1."""
    return "#" + "".join(f"{round(255 + (part - 255) * strength):02x}" for part in bytes.fromhex(colour[1:]))


def image_tag(png: bytes, description: str = "") -> str:
    """An `img` element that holds its picture."""
    data = base64.b64encode(png).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{data}">'


def new_figure(width: float, height: float) -> "Figure":
    """Sizes are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def scale_curves(axes: "Axes", from_zero: bool) -> None:
    """Fit the axes to the curves drawn on them, but never so closely that rounding errors make a slope."""
    from matplotlib.ticker import MaxNLocator

    low, high = axes.get_ylim()
    middle, least = (low + high) / 2, max(1e-3 * abs(high), 1e-5)
    if from_zero:
        axes.set_ylim(0, 1.05 * high)
    elif high - low < least:
        axes.set_ylim(middle - 10 * least, middle + 10 * least)
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def literal(text: str) -> str:
    """A user's text, with its dollar signs kept from starting mathematics."""
    return text.replace("$", r"\$")


def as_png(figure: "Figure") -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        picture = io.BytesIO()
        figure.savefig(picture, format="png")
    return picture.getvalue()


def save_figure(figure: "Figure", location: storage.Location) -> None:
    storage.write_bytes(location, as_png(figure))
