"""`bench checkpoint=C input=P`: how fast a trained model answers, and in how much memory.

Each measurement has a process of its own, so that it starts cold and holds nothing of this one's.
"""

import logging
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle, islice
from typing import Any, cast

import numpy as np

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import load_predictor, options_for
from lightning_lm.core.prediction import Predicts
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.run.memory import peak_memory_mb, reset_peak_memory
from lightning_lm.run.monitor import Monitor
from lightning_lm.signatures import keywords
from lightning_lm.viz.figures import BLUE, ORANGE, literal, new_figure, save_figure

log = logging.getLogger(__name__)
Row = dict[str, Any]
BATCH_SIZES = (1, 8, 32, 128)
#: Only so many rows are read, and each measurement goes round them for about so long.
MOST_ROWS, SECONDS = 512, 3.0
_TITLES = {
    "cold_start": "Cold start",
    "latency_median": "Latency, median",
    "latency_p95": "Latency, 95th percentile",
}


def run(request: Request) -> None:
    config = request.config
    if config["input"] in (None, "-"):
        raise UserError("Give input=, a file or folder with rows like those that the model will get.")
    sizes = config["batch_sizes"] or BATCH_SIZES
    sizes = sorted(set(sizes)) if isinstance(sizes, list | tuple) else [sizes]
    for size in sizes:
        check_at_least(1, batch_sizes=size)
    typed = {
        node: {key: value for key, value in config[node].items() if f"{node}.{key}" in request.typed}
        for node in ("model", "data")  # Their other keys are the default recipe's.
    }
    job = {key: config[key] for key in ("checkpoint", "model_class", "hardware", "input")} | typed
    job["options"] = {key: config[key] for key in ("int8", "detect", "detector") if config[key]}
    log.info("Timing %s on the first rows of %s", config["checkpoint"], config["input"])
    first, rows = _in_new_process(_measure, job, sizes, 0.0 if config["quick"] else SECONDS)
    starts = []
    for _ in range(1 if config["quick"] else 3):
        start = time.time()
        starts.append(_in_new_process(_first_answer, job, first) - start)
    rows.insert(0, _row("cold_start", 1e3 * statistics.median(starts), "ms"))
    request.monitor = Monitor("rows_per_second", "max")
    for row in rows:
        request.report(row)
    _print_table(rows)
    if output := request.config["output"]:
        _plot(rows, config["checkpoint"], output)


def _in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _row(case: str, value: float, unit: str, **notes: Any) -> Row:
    return {
        "case": f"info_{case}",
        "ours": round(value, 2),
        "peer": None,
        "unit": unit,
        "ratio": None,
        **notes,
    }


def _first_answer(job: dict[str, Any], value: Any) -> float:
    """The time of day at which it came."""
    logging.disable(logging.WARNING)
    cast(Predicts, load_predictor(job)).predict([value], **job["options"])
    return time.time()


def _measure(job: dict[str, Any], sizes: list[int], seconds: float) -> tuple[Any, list[Row]]:
    """The first input, and the results."""
    logging.disable(logging.WARNING)  # Each of the many calls would repeat them.
    predictor = load_predictor(job)
    if not isinstance(predictor, Predicts):
        raise predictor.cannot("predict")
    predict = partial(predictor.predict, **options_for(predictor.predict, job["options"]))
    inputs = predictor.read(job["input"], ReadOptions(**job["data"]))
    values = [value for _, value in islice(inputs.rows, MOST_ROWS)]
    answered = [value for value in values[:8] if not getattr(predict([value])[0], "error", None)]
    if not answered:
        raise UserError(
            f"The model gives no answer for the first rows of {job['input']}. Try it with predict."
        )
    times = _times(predict, values, 1, seconds)
    rows = [
        _row(name, 1e3 * float(np.percentile(times, share)), "ms", calls=len(times))
        for name, share in (("latency_median", 50), ("latency_p95", 95))
    ]
    gpu: Any = predictor.device if str(predictor.device).startswith("cuda") else None
    for size in sizes:
        batched = predict
        if "batch_size" in (keywords(predictor.predict) or ()):
            batched = partial(predict, batch_size=size)
        reset_peak_memory()
        _times(batched, values, size, 0.0)
        rate = size / statistics.mean(_times(batched, values, size, seconds))
        notes = {"batch_size": size, "rows_per_second": round(rate, 2)}
        notes["peak_memory_mb"] = round(peak_memory_mb(gpu))
        rows.append(_row(f"batch{size}", rate, "rows/s", **notes))
    return answered[0], rows


def _times(
    predict: Callable[[list[Any]], Any], values: Sequence[Any], size: int, seconds: float
) -> list[float]:
    """Of calls with `size` rows each, in the file's order: at least one, and then until the time is up."""
    pending, deadline = cycle(values), time.perf_counter() + seconds
    times: list[float] = []
    while not times or time.perf_counter() < deadline:
        batch, start = list(islice(pending, size)), time.perf_counter()
        predict(batch)
        times.append(time.perf_counter() - start)
    return times


def _print_table(rows: list[Row]) -> None:
    lines = [
        f"{title:<26}{row['ours']:>10,.1f} ms" for title, row in zip(_TITLES.values(), rows, strict=False)
    ]
    lines += ["", f"{'batch':>8}{'rows/s':>14}{'peak MB':>10}"]
    lines += [f"{row['batch_size']:>8}{row['ours']:>14,.1f}{row['peak_memory_mb']:>10,}" for row in rows[3:]]
    print("", *lines, sep="\n", file=sys.stderr)


def _plot(rows: list[Row], name: str, output: str) -> None:
    figure = new_figure(11, 3.2)
    figure.suptitle(
        f"{literal(name)}: the first answer takes {rows[0]['ours'] / 1e3:.2f} s from a cold start"
    )
    latency, *others = figure.subplots(1, 3)
    bars = latency.bar(["median", "95th percentile"], [row["ours"] for row in rows[1:3]], color=ORANGE)
    latency.bar_label(bars, fmt="%.3g")
    latency.set(title="latency of one row (ms)", ymargin=0.12)
    for axes, key, title in zip(
        others, ("ours", "peak_memory_mb"), ("rows/s", "peak memory (MB)"), strict=True
    ):
        bars = axes.bar(
            [str(row["batch_size"]) for row in rows[3:]], [row[key] for row in rows[3:]], color=BLUE
        )
        axes.bar_label(bars, fmt="%.4g")
        axes.set(title=title, xlabel="batch size", ymargin=0.12)
    save_figure(figure, output)
