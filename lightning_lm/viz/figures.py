"""Matplotlib figures, made without pyplot and its global state."""

import base64
import html
import io
import os
import warnings
from typing import TYPE_CHECKING

from lightning_lm.errors import UserError
from lightning_lm.io import storage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's blue and orange stay apart under every common colour blindness.
BLUE, ORANGE = "#0072b2", "#e69f00"
PALETTE = (BLUE, ORANGE, "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#666666")

_PAGE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>
<style>
body {{ font-family: system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem;
       color: #000; background: #fff }}
h1 {{ font-size: 1.2rem }}
img {{ max-width: 100% }}
table {{ border-collapse: collapse; width: 100% }}
th, td {{ text-align: start; vertical-align: top; padding: .4rem .6rem; border-top: 1px solid #ddd }}
small {{ color: #666 }}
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


def write_page(output: storage.Location, title: str, body: str, style: str = "") -> None:
    """A self-contained page. `body` is HTML, in which users' text must already be escaped."""
    page = _PAGE.format(title=html.escape(title), body=body, style=style)
    storage.write_bytes(output, page.encode(errors="replace"))


def image_tag(png: bytes, description: str = "") -> str:
    """An `img` element that holds its picture."""
    data = base64.b64encode(png).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{data}">'


def new_figure(width: float, height: float) -> "Figure":
    """Sizes are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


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
