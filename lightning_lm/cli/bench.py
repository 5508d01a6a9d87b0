"""`bench`: a suite's ratios against its peers, a recipe's throughput, or a trained model's."""

import copy
import importlib
import logging
import sys
import tempfile
from typing import Any

from lightning_lm.cli import bench_model
from lightning_lm.cli.request import Request
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.bundled import bundled
from lightning_lm.run.memory import peak_memory_mb, reset_peak_memory
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.process import is_first_rank
from lightning_lm.run.settings import Hardware
from lightning_lm.viz.figures import BLUE, new_figure, save_figure

log = logging.getLogger(__name__)


def suites() -> list[str]:
    return sorted(
        path.stem for path in bundled("benchmarks").glob("*.py") if "\ndef run(" in path.read_text("utf-8")
    )


def run(request: Request) -> None:
    config = request.config
    if config["suite"] is None and config["output"] and not config["output"].lower().endswith(".png"):
        raise UserError("output= is for the plot, and must end in .png. The figures go to stdout.")
    if config["checkpoint"] is not None:
        if config["suite"] is not None or "recipe" in request.typed:
            raise UserError("Give only one of checkpoint=, suite= and recipe=.")
        bench_model.run(request)
    elif stray := sorted(request.typed & {"input", "model_class", "int8", "detect", "detector"}):
        raise UserError(f"{stray[0]}= goes with checkpoint=, which is missing.")
    elif config["suite"] is not None:
        _bench_suite(request)
    elif request.typed & {"recipe", "hardware", "batch_sizes"}:
        _bench_recipe(request)
    else:
        raise UserError(
            f"Give suite= ({', '.join(suites())}), recipe= and hardware=, or checkpoint= and input=."
        )


def _bench_suite(request: Request) -> None:
    config = request.config
    check_choice("suite", config["suite"], suites())
    harness = importlib.import_module("lightning_lm.benchmarks.harness")
    from lightning_lm.run.hardware import inference_device

    device, _ = inference_device(Hardware(**config["hardware"]))
    log.info("%s", harness.machine(device))
    settings = harness.Settings(config["data"].get("train"), config["quick"], config["cases"], device)
    result = None
    for result in importlib.import_module(f"lightning_lm.benchmarks.{config['suite']}").run(settings):
        request.report(result)
    if result is None and config["cases"]:
        raise UserError(f"No case of {config['suite']} that runs here starts with cases={config['cases']}.")


def _bench_recipe(request: Request) -> None:
    import torch

    from lightning_lm.cli.train import execute
    from lightning_lm.run.monitoring import WARM_UP_BATCHES

    config = request.config
    check_at_least(1, steps=config["steps"])
    sizes = config["batch_sizes"] or config["data"].get("batch_size")
    rows = []
    reset_peak_memory()
    before = peak_memory_mb()  # Python, the libraries, and whatever else this process holds
    # Smallest first, since the allocator keeps some of what a run has freed.
    for size in sorted(sizes) if isinstance(sizes, list) else [sizes]:
        reset_peak_memory()
        job = copy.deepcopy(config)
        if size is not None:
            job["data"]["batch_size"] = size
        steps = (
            job["trainer"]["max_steps"]
            if "trainer.max_steps" in request.typed
            else config["steps"] + WARM_UP_BATCHES
        )
        job["trainer"] |= {"max_steps": steps, "limit_val_batches": 0, "limit_test_batches": 0}
        job["checkpointing"] |= {"every_steps": None, "every_minutes": None}
        job["early_stopping"]["patience"] = None
        job["global_batch_size"] = job["global_batch_size"] if "global_batch_size" in request.typed else None
        with tempfile.TemporaryDirectory() as folder:
            job |= {"output_dir": folder, "check_data": False, "monitor": None}
            finished = execute(Request(job, [*request.overrides, f"trainer.max_steps={steps}"]))
            if not is_first_rank():
                continue
            metrics, size = finished.metrics, finished.config["data"].get("batch_size")
        unit = next(name for name in metrics if name.endswith("_per_second"))
        request.monitor = Monitor(unit, "max")
        rows.append({"case": f"info_{config['name']}_batch{size or ''}", "ours": round(metrics[unit], 1)})
        rows[-1] |= {
            "peer": None,
            "unit": unit.replace("_per_second", "/s"),
            "ratio": None,
            "batch_size": size,
        }
        rows[-1] |= {
            name: round(metrics[name], 4) for name in (unit, "peak_memory_mb", "data_wait_share", "processes")
        }
        on_gpu = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated()
        rows[-1]["run_memory_mb"] = round(max(0, metrics["peak_memory_mb"] - (0 if on_gpu else before)), 1)
        request.report(rows[-1])
    if rows:
        _report(rows, config["name"], request.config["output"])


def _report(rows: list[dict[str, Any]], name: str, output: str | None) -> None:
    unit = rows[0]["unit"]
    print(f"\n{'batch':>8}{unit:>14}{'run MB':>10}{'waiting':>10}", file=sys.stderr)
    for row in rows:
        line = f"{row['batch_size'] or '':>8}{row['ours']:>14,.0f}{row['run_memory_mb']:>10,.0f}"
        print(f"{line}{row['data_wait_share']:>10.1%}", file=sys.stderr)
    if output is None:
        return
    figure = new_figure(11, 3.2)
    figure.suptitle(name)
    panels = {
        "ours": unit,
        "run_memory_mb": "the run's peak memory (MB)",
        "data_wait_share": "share of time waiting for data",
    }
    for axes, (key, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.bar([str(row["batch_size"]) for row in rows], [row[key] for row in rows], color=BLUE)
        axes.set(title=title, xlabel="batch size per device")
    save_figure(figure, output)
