"""Matplotlib figures, made without pyplot and its global state."""

import warnings
from typing import Any

from lightning_lm.files import storage

# Okabe and Ito's blue and orange stay apart under every common colour blindness.
BLUE, ORANGE = "#0072b2", "#e69f00"


def new_figure(width: float, height: float) -> Any:
    """Sizes are in inches."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def literal(text: str) -> str:
    """A user's text, with its dollar signs kept from starting mathematics."""
    return text.replace("$", r"\$")


def save_figure(figure: Any, location: storage.Location) -> None:
    with storage.atomic_file(location) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(file, format="png")
