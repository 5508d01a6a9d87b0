"""Words and their neighbours on a plane."""

import html
from typing import Any

import numpy as np

from lightning_lm.io import storage
from lightning_lm.viz.figures import PALETTE, as_png, image_tag, is_page, new_figure, save_figure, write_page

#: A label, its direction, and the directions of its neighbours.
Group = tuple[str, np.ndarray, dict[str, np.ndarray]]
_WIDTH, _HEIGHT = 10.0, 7.0  # inches, which are also the units of the axes
_LETTER, _LINE = 0.088, 0.21


def write_map(output: storage.Location, groups: list[Group]) -> None:
    if not is_page(output):
        save_figure(_figure(groups), output)
        return
    rows = []
    for label, direction, near in groups:
        cosines = [f"{html.escape(word)} <small>{direction @ own:.2f}</small>" for word, own in near.items()]
        rows.append(
            f'<tr><th dir="auto">{html.escape(label)}</th><td dir="auto">{", ".join(cosines)}</td></tr>'
        )
    image = image_tag(as_png(_figure(groups)), "A map of the words below")
    write_page(output, "Neighbours by cosine", f"{image}<table>{''.join(rows)}</table>")


def _places(directions: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Metric scaling of the distances, from their principal axes; then labels that overlap move apart."""
    centred = directions - directions.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:2]
    places = np.pad(centred @ axes.T, ((0, 0), (0, 2 - len(axes))))
    places += np.random.default_rng(0).normal(0, 1e-3, places.shape)
    wanted = 1 - directions @ directions.T
    for _ in range(200):  # SMACOF
        gaps = places[:, None] - places
        places = (gaps * (wanted / (np.linalg.norm(gaps, axis=2) + 1e-9))[..., None]).mean(1)
    room = np.array([_WIDTH - 1.6, _HEIGHT - 0.8])
    places = (places - places.min(0)) / np.maximum(np.ptp(places, axis=0), 1e-9) * room + [0.8, 0.4]
    for _ in range(200):
        gaps = places[:, None] - places
        clash = (abs(gaps[..., 0]) < (widths[:, None] + widths) / 2) & (abs(gaps[..., 1]) < _LINE)
        above = np.sign(gaps[..., 1] + 1e-9 * np.subtract.outer(*[np.arange(len(places))] * 2))
        places[:, 1] = np.clip(places[:, 1] + 0.02 * (clash * above).sum(1), 0.1, _HEIGHT - 0.1)
    return places


def _figure(groups: list[Group]) -> Any:
    points = [
        (text, direction, number, place == 0)
        for number, (label, own, near) in enumerate(groups)
        for place, (text, direction) in enumerate([(label, own), *near.items()])
    ]
    widths = np.array([(len(text) + 2) * _LETTER * (1.3 if main else 1) for text, _, _, main in points])
    places = _places(np.stack([point[1] for point in points]).astype(np.float64), widths)
    figure = new_figure(_WIDTH, _HEIGHT + 0.3)
    axes, centre = figure.subplots(), places[0]
    for (text, _, number, main), place in zip(points, places, strict=True):
        colour = PALETTE[number % len(PALETTE)]
        style: dict[str, Any] = {"size": 10}
        if main:
            centre, style = place, {"size": 12, "weight": "bold", "zorder": 4}
        axes.plot(*zip(centre, place, strict=True), color=colour, alpha=0.3, linewidth=0.8)
        box = {
            "boxstyle": "round,pad=0.15",
            "facecolor": "white",
            "edgecolor": colour,
            "linewidth": 0.8 + main,
        }
        axes.text(
            place[0],
            place[1],
            text,
            ha="center",
            va="center",
            bbox=box,
            parse_math=False,
            in_layout=False,
            **style,
        )
    axes.set(xlim=(0, _WIDTH), ylim=(0, _HEIGHT))
    axes.set_title("Nearest words by cosine. Distances on the page are approximate.", loc="left", size=11)
    axes.set_axis_off()
    return figure
