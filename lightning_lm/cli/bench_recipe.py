"""`bench recipe=R`: how fast it trains, where the time goes, and in how much memory."""

import copy
import importlib
import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_lm.cli import bench_sizes
from lightning_lm.cli.bench_baseline import Baseline
from lightning_lm.cli.bench_sizes import Row
from lightning_lm.cli.request import Request
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.io.outputs import check_output
from lightning_lm.run import slurm
from lightning_lm.run.memory import peak_memory_mb, reset_peak_memory
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.process import is_first_rank, launcher

#: The timer ends the run. Schedules need a number all the same.
_ENDLESS = 1_000_000


def run(request: Request, baseline: Baseline) -> None:
    config = request.config
    if config["resume"] or config["trainer"].get("profiler"):
        raise UserError("bench takes neither resume= nor trainer.profiler=. Use init_from= or profile=true.")
    launched = launcher() is not None or "NODE_RANK" in os.environ
    if launched and (config["batch_sizes"] == "auto" or config["max_memory_mb"]):
        raise UserError("Ranks that a launcher started cannot search together. List the batch_sizes.")
    if config["batch_sizes"] == "auto" and "global_batch_size" in request.typed:
        raise UserError("batch_sizes=auto tries sizes that do not divide global_batch_size. Leave one out.")
    module = str(config["model"].get("_target_"))
    is_ours = module.startswith("lightning_lm.") and config["name"] != "custom"
    subject = f"recipe={config['name']}" + ("" if is_ours else f" of {module}")
    baseline.check(subject)
    node = "data" if config["data"].get("_target_") else "model"  # a module may have loaders of its own
    traces = trace_folder(request)

    def measure(size: int | None) -> Row:
        job = Request(copy.deepcopy(config), list(request.overrides))
        if config["batch_sizes"] is not None:
            job.config[node]["batch_size"] = size
            job.overrides.append(f"{node}.batch_size={size}")
        # Launched ranks keep their process, as a second group of processes would find stale addresses.
        return timed(request, baseline, size, traces, _train, job, fresh=not launched)

    usual = [config[node].get("batch_size")]
    for row in bench_sizes.measure_sizes(config, usual, measure, f"{config['name']}_"):
        if is_first_rank():
            report(request, baseline.compared(row | {"subject": subject}))


def report(request: Request, row: Row) -> None:
    request.report(row)
    if (row["unit"] or "").endswith("/s"):
        request.monitor = Monitor(row["unit"].replace("/s", "_per_second"), "max")


def trace_folder(request: Request) -> str:
    if request.sweep is not None:
        return storage.join(request.sweep.folder, str(request.sweep.number))
    return request.config["output_dir"] or slurm.default_folder("bench", None)


def timed(
    request: Request,
    baseline: Baseline,
    size: int | None,
    traces: str,
    work: Callable[[Any, dict[str, Any]], Row],
    job: Any,
    fresh: bool = True,
) -> Row:
    """The figures of a `StepTimer`, with whose arguments `work(job, ...)` runs a Trainer."""
    config, trace = request.config, storage.join(traces, f"trace-{size}.json" if size else "trace.json")
    if config["profile"]:
        check_output(trace, config["overwrite"])
    steps = config["trainer"].get("max_steps") if "trainer.max_steps" in request.typed else config["steps"]
    timer = {"repeats": config["repeats"], "profile": config["profile"], **baseline.plan(size, steps)}
    if config["quick"]:
        timer |= {"repeats": 1, "steps": 1, "warm_up": 0}
    with tempfile.TemporaryDirectory() as folder:  # it outlasts a process that is killed
        arguments = work, job, {**timer, "folder": folder}
        figures = bench_sizes.in_fresh_process(_measure, *arguments) if fresh else _measure(*arguments)
        if "operators" in figures:
            storage.write_bytes(trace, Path(folder, "trace.json").read_bytes())
            figures["trace"] = trace
    return figures


def _measure(work: Callable[[Any, dict[str, Any]], Row], job: Any, timer: dict[str, Any]) -> Row:
    for library in ("lightning_lm.run.job", "torch._dynamo"):  # an optimizer would import the second
        importlib.import_module(library)
    reset_peak_memory()
    before = peak_memory_mb()
    notes = work(job, timer)
    if not is_first_rank():
        return {}
    figures = json.loads(Path(timer["folder"], "figures.json").read_bytes())
    added = figures["peak_memory_mb"] - (0 if figures["environment"]["device"] == "cuda" else before)
    figures |= {"run_memory_mb": round(max(0, added), 1), "data_wait_share": figures["phases"]["data"]}
    return figures | notes


def _train(job: Request, timer: dict[str, Any]) -> Row:
    from lightning_lm.cli.train import execute

    config = job.config
    config["trainer"] |= {"max_steps": _ENDLESS, "max_epochs": None, "enable_progress_bar": False}
    config["trainer"] |= {"limit_val_batches": 0, "limit_test_batches": 0}
    config["checkpointing"] |= {"every_steps": None, "every_minutes": None}
    config["early_stopping"]["patience"] = None
    config["callbacks"]["bench"] = {"_target_": "lightning_lm.run.timing.step_timer.StepTimer", **timer}
    config |= {"output_dir": os.path.join(timer["folder"], "run"), "check_data": False, "monitor": None}
    config |= {"min_steps": None} | ({} if "global_batch_size" in job.typed else {"global_batch_size": None})
    finished = execute(job)
    size = finished.config["data"].get("batch_size") if is_first_rank() else None
    return {"batch_size": size} if size else {}
