"""`bench`: a suite's ratios against its peers, or a recipe's throughput."""

import copy
import importlib
import logging
import sys
import tempfile
from typing import Any

from lightning_lm.cli.request import Request
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.bundled import bundled
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.process import is_first_rank
from lightning_lm.viz.figures import BLUE, new_figure, save_figure

log = logging.getLogger(__name__)


def suites() -> list[str]:
    return sorted(
        path.stem for path in bundled("benchmarks").glob("*.py") if "\ndef run(" in path.read_text("utf-8")
    )


def run(request: Request) -> None:
    config = request.config
    if config["suite"] is None and not request.typed & {"recipe", "hardware", "batch_sizes"}:
        raise UserError(f"Give suite= ({', '.join(suites())}), or recipe= and hardware=.")
    if config["suite"] is None:
        _bench_recipe(request)
        return
    check_choice("suite", config["suite"], suites())
    harness = importlib.import_module("lightning_lm.benchmarks.harness")
    from lightning_lm.run.hardware import inference_device

    device, _ = inference_device(config["hardware"])
    log.info("%s", harness.machine(device))
    settings = harness.Settings(config["data"].get("train"), config["quick"], config["cases"], device)
    for result in importlib.import_module(f"lightning_lm.benchmarks.{config['suite']}").run(settings):
        request.report(result)


def _bench_recipe(request: Request) -> None:
    from lightning_lm.cli.train import execute
    from lightning_lm.run.monitoring import WARM_UP_BATCHES, reset_peak_memory

    config = request.config
    check_at_least(1, steps=config["steps"])
    if config["output"] is not None and not config["output"].lower().endswith(".png"):
        raise UserError("output= is for the plot, and must end in .png. The figures go to stdout.")
    sizes = config["batch_sizes"] or config["data"].get("batch_size")
    rows = []
    if request.sweep is not None:
        reset_peak_memory()
    # Smallest first, since a process's peak memory never falls.
    for size in sorted(sizes) if isinstance(sizes, list) else [sizes]:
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
        request.report(rows[-1])
    if rows:
        _report(rows, config["name"], request.picture_path())


def _report(rows: list[dict[str, Any]], name: str, output: str | None) -> None:
    unit = rows[0]["unit"]
    print(f"\n{'batch':>8}{unit:>14}{'peak MB':>10}{'waiting':>10}", file=sys.stderr)
    for row in rows:
        line = f"{row['batch_size'] or '':>8}{row['ours']:>14,.0f}{row['peak_memory_mb']:>10,.0f}"
        print(f"{line}{row['data_wait_share']:>10.1%}", file=sys.stderr)
    if output is None:
        return
    figure = new_figure(11, 3.2)
    figure.suptitle(name)
    panels = {
        "ours": unit,
        "peak_memory_mb": "peak memory (MB)",
        "data_wait_share": "share of time waiting for data",
    }
    for axes, (key, title) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.bar([str(row["batch_size"]) for row in rows], [row[key] for row in rows], color=BLUE)
        axes.set(title=title, xlabel="batch size per device")
    save_figure(figure, output)
