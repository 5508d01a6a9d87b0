"""`bench checkpoint=C`: how fast a trained model answers, and in how much memory."""

import logging
import time
from collections.abc import Iterator
from typing import Any

from lightning_lm.cli import bench_predictor, bench_sizes
from lightning_lm.cli.bench_baseline import Baseline
from lightning_lm.cli.bench_recipe import report, timed, trace_folder
from lightning_lm.cli.bench_sizes import Row, measure_sizes, row
from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import open_checkpoint, runs_own_steps
from lightning_lm.errors import UserError
from lightning_lm.run.timing.stopwatch import median_and_spread, significant

log = logging.getLogger(__name__)
BATCH_SIZES = [1, 8, 32, 128]
#: Each measurement of a predictor takes about so long.
SECONDS = 3.0


def run(request: Request, baseline: Baseline) -> None:
    config = request.config
    job = {key: config[key] for key in ("checkpoint", "model_class", "trust_code", "hardware", "input")}
    for node in ("model", "data"):  # Their other keys are the default recipe's.
        typed = {key.split(".")[1] for key in request.typed if key.startswith(f"{node}.")}
        job[node] = {key: value for key, value in config[node].items() if key in typed}
    model = open_checkpoint(job)
    subject = f"checkpoint of {model.card.model_class or model.card.family}"
    baseline.check(subject)
    rows = _time_steps(request, baseline, job) if runs_own_steps(job, model) else _time_predictor(config, job)
    del model  # the measuring processes read their own
    for each in rows:
        report(request, baseline.compared(each | {"subject": subject}))


def _time_steps(request: Request, baseline: Baseline, job: dict[str, Any]) -> Iterator[Row]:
    for key in sorted(request.typed & {"input", "int8", "detect", "detector"}):
        raise UserError(f"This module runs on its own loaders, so {key}= does not apply. Set data.NAME.")
    job |= {"trainer": {"enable_progress_bar": False}, "monitor": None, "monitor_mode": None}
    sizes, traces = [job["data"].pop("batch_size", None)], trace_folder(request)

    def measure(size: int | None) -> Row:
        return timed(request, baseline, size, traces, _run_steps, job | {"batch_size": size})

    return measure_sizes(request.config, sizes, measure)


def _run_steps(job: dict[str, Any], timer: dict[str, Any]) -> Row:
    from lightning_lm.run.timing.inference import time_steps

    return time_steps(job, timer)


def _time_predictor(config: dict[str, Any], job: dict[str, Any]) -> Iterator[Row]:
    if config["input"] in (None, "-"):
        raise UserError("Give input=, a file or folder with rows like those that the model will get.")
    if config["profile"]:
        raise UserError("profile=true is for a recipe, or for a module that runs its own steps.")
    job["options"] = {key: config[key] for key in ("int8", "detect", "detector") if config[key]}
    seconds, repeats, starts = (0.0, 1, 1) if config["quick"] else (SECONDS, config["repeats"], 3)
    log.info("Timing %s on the first rows of %s", config["checkpoint"], config["input"])
    fresh = bench_sizes.in_fresh_process
    first, latencies, notes = fresh(bench_predictor.latencies, job, seconds)
    shared = {"environment": notes["environment"]}

    def cold_start() -> float:
        start = time.time()
        return 1e3 * (fresh(bench_predictor.first_answer, job, first) - start)

    def measure(size: int) -> Row:
        return fresh(bench_predictor.throughput, job, size, repeats, seconds) | shared

    yield row("cold_start", unit="ms", **median_and_spread([cold_start() for _ in range(starts)]), **shared)
    for name, value in latencies.items():
        yield row(f"latency_{name}", ours=significant(value), unit="ms", **notes)
    yield from measure_sizes(config, BATCH_SIZES, measure)
