"""What `bench checkpoint=` measures of a predictor, each in a fresh process. A cold start imports this."""

import logging
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any, cast

import numpy as np

from lightning_lm.cli.trained_model import load_predictor, options_for
from lightning_lm.core.prediction import Predicts
from lightning_lm.errors import UserError
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.run.memory import free_memory_mb, peak_memory_mb, reset_peak_memory
from lightning_lm.run.timing.environment import environment
from lightning_lm.run.timing.stopwatch import Stopwatch
from lightning_lm.signatures import keywords

#: Only so many rows are read, and each measurement goes round them.
MOST_ROWS = 512
Job = dict[str, Any]


def first_answer(job: Job, value: Any) -> float:
    """The time of day at which it came."""
    logging.disable(logging.WARNING)
    cast(Predicts, load_predictor(job)).predict([value], **job["options"])
    return time.time()


def _prepare(job: Job) -> tuple[Any, Callable[..., Any], list[Any]]:
    logging.disable(logging.WARNING)  # Each of the many calls would repeat them.
    predictor = load_predictor(job)
    if not isinstance(predictor, Predicts):
        raise predictor.cannot("predict")
    inputs = predictor.read(job["input"], ReadOptions(**job["data"]))
    predict = partial(predictor.predict, **options_for(predictor.predict, job["options"]))
    return predictor, predict, [value for _, value in islice(inputs.rows, MOST_ROWS)]


def latencies(job: Job, seconds: float) -> tuple[Any, dict[str, float], dict[str, Any]]:
    """A row that the model answers, the milliseconds of one row, and the conditions."""
    predictor, predict, values = _prepare(job)
    answered = [value for value in values[:8] if not getattr(predict([value])[0], "error", None)]
    if not answered:
        raise UserError(
            f"The model gives no answer for the first rows of {job['input']}. Try it with predict."
        )
    times = list(_calls(predict, cycle(values), 1, seconds))
    figures = dict(zip(("median", "p95"), 1e3 * np.percentile(times, [50, 95]), strict=True))
    hardware = job["hardware"]
    conditions = environment(
        predictor.device, hardware["precision"].replace("auto", "fp32"), hardware["threads"]
    )
    return answered[0], figures, {"calls": len(times), "environment": conditions}


def throughput(job: Job, size: int, repeats: int, seconds: float) -> dict[str, Any]:
    predictor, predict, values = _prepare(job)
    if "batch_size" in (keywords(predictor.predict) or ()):
        predict = partial(predict, batch_size=size)
    gpu = predictor.device if str(predictor.device).startswith("cuda") else None
    watch, pending = Stopwatch(in_turn=True), cycle(values)  # a call ends with its results on the host
    reset_peak_memory()
    predict(list(islice(pending, size)))
    for _ in range(repeats):
        watch.start()
        for _ in _calls(predict, pending, size, seconds / repeats):
            watch.count(size)
        watch.stop()
    figures = watch.summary()
    figures |= {"unit": "rows/s", "rows_per_second": figures["ours"], "units_per_step": size}
    return figures | {"peak_memory_mb": round(peak_memory_mb(gpu)), "free_memory_mb": free_memory_mb(gpu)}


def _calls(predict: Callable[..., Any], pending: Iterator[Any], size: int, seconds: float) -> Iterator[float]:
    """The time of each call with `size` rows: at least one, and then until the time is up."""
    deadline = time.perf_counter() + seconds
    while True:
        batch, start = list(islice(pending, size)), time.perf_counter()
        predict(batch)
        yield time.perf_counter() - start
        if time.perf_counter() >= deadline:
            return
