"""A run's curves: `curves.csv`, and `curves.png` drawn from it."""

import csv
import io
import logging
import math
import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_lm.io import storage
from lightning_lm.store.curves import read_curves
from lightning_lm.store.runs import Run
from lightning_lm.viz.figures import BLUE, ORANGE, literal, new_figure, save_figure, scale_curves

log = logging.getLogger(__name__)
_SYSTEM = ("lr", "peak_memory_mb", "loss_scale", "skipped_steps")


class CurveLogger(Logger):
    """One row a logged step. Unlike Lightning's CSV logger it resumes, and writes atomically."""

    name = ""  # or a ModelCheckpoint would make a folder of this name
    version = ""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run
        self.rows: dict[int, dict[str, float]] = {}
        self.active = False

    def start(self, step: int) -> None:
        """Keep the rows up to `step`: those after it are about to be logged again."""
        self.active = True
        if not step:
            return
        rows, whole = read_curves(self.run)
        self.rows = {at: row for at, row in rows.items() if at <= step}
        if not whole:
            copy = self.run.path(f"curves-edited-{time.strftime('%Y%m%d-%H%M%S')}.csv")
            storage.write_bytes(copy, storage.read_bytes(self.run.path("curves.csv")))
            log.warning("curves.csv holds more than numbers by step. The file as you left it is %s", copy)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.active:
            self.rows.setdefault((step or 0) + 1, {}).update(metrics)  # Lightning counts steps from 0

    @rank_zero_only
    def write(self) -> None:
        names = list(dict.fromkeys(name for row in self.rows.values() for name in row))
        text = io.StringIO()
        writer = csv.DictWriter(text, ["step", *names], lineterminator="\n")
        writer.writeheader()
        for step, row in sorted(self.rows.items()):
            writer.writerow({**{name: f"{value:.7g}" for name, value in row.items()}, "step": step})
        storage.write_bytes(self.run.path("curves.csv"), text.getvalue().encode())

    @rank_zero_only
    def draw(self) -> None:
        panels: dict[str, dict[str, list[tuple[int, float]]]] = {}
        for step, row in sorted(self.rows.items()):
            for name, value in row.items():
                title = name.removeprefix("train_").removeprefix("val_")
                if name not in ("epoch", "data_wait_share"):
                    panels.setdefault(title, {}).setdefault(name, []).append((step, value))
        once = []  # a single value makes no curve, and is printed
        for title, curves in list(panels.items()):
            if max(map(len, curves.values())) == 1:
                once += [f"{name}: {_rounded(points[0][1])}" for name, points in panels.pop(title).items()]
        count = max(1, len(panels) + bool(once))
        rows, columns = math.ceil(count / 3), min(3, count)
        figure = new_figure(4 * columns, max(2.8 * bool(panels), 0.7 + 0.22 * len(once)) * rows)
        for number, title in enumerate(sorted(panels, key=_is_system), 1):
            axes = figure.add_subplot(rows, columns, number, title=literal(title), xlabel="step")
            for name, points in panels[title].items():
                stage = "validation" if name.startswith("val_") else "training"
                style: dict[str, Any] = {"color": ORANGE if stage == "validation" else BLUE, "label": stage}
                axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 20 else "", **style)
            scale_curves(axes, from_zero=_is_system(title))
            if not _is_system(title):
                axes.legend(frameon=False)
        if once:
            axes = figure.add_subplot(rows, columns, count, title="Measured only once")
            axes.text(0.1, 0.95, literal("\n".join(once)), va="top", linespacing=1.5)
            axes.set_axis_off()
        save_figure(figure, self.run.path("curves.png"))


def _is_system(name: str) -> bool:
    return name in _SYSTEM or name.endswith("_per_second")


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
