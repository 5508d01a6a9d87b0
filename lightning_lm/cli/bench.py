"""`bench`: a suite's ratios against its peers, a recipe's throughput, or a trained model's."""

import importlib

from lightning_lm.cli import bench_model, bench_recipe
from lightning_lm.cli.bench_baseline import Baseline
from lightning_lm.cli.bench_report import conclude
from lightning_lm.cli.request import Request
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.io.bundled import bundled
from lightning_lm.run.process import is_first_rank
from lightning_lm.run.settings import Hardware
from lightning_lm.run.timing.environment import environment

#: The keys that only some kinds of benchmark take.
_GOES_WITH = {
    **dict.fromkeys(("input", "model_class", "int8", "detect", "detector"), ("checkpoint",)),
    **dict.fromkeys(("batch_sizes", "max_memory_mb", "repeats", "profile"), ("recipe", "checkpoint")),
    "cases": ("suite",),
}


def suites() -> list[str]:
    return sorted(
        path.stem for path in bundled("benchmarks").glob("*.py") if "\ndef run(" in path.read_text("utf-8")
    )


def run(request: Request) -> None:
    config, kind = request.config, _kind(request)
    check_at_least(1, repeats=config["repeats"], steps=1 if config["steps"] is None else config["steps"])
    check_at_least(0.0, tolerance=config["tolerance"], max_memory_mb=config["max_memory_mb"] or 0)
    endings = (".json",) if kind == "suite" else (".json", ".png")
    if config["output"] and not config["output"].lower().endswith(endings):
        raise UserError(f"output= must end in {' or '.join(endings)}, and is {config['output']}.")
    if request.sweep is not None and "output" in request.sweep.values:
        raise UserError("A sweep of bench has one output. Give one name.")
    baseline = Baseline(request, kind)
    {"suite": _run_suite, "recipe": bench_recipe.run, "checkpoint": bench_model.run}[kind](request, baseline)
    if request.sweep is None and is_first_rank():
        conclude([({}, row) for row in request.results], config["output"])


def _kind(request: Request) -> str:
    named = [key for key in ("checkpoint", "suite") if request.config[key] is not None]
    if "checkpoint" in named and ("suite" in named or "recipe" in request.typed):
        raise UserError("Give only one of checkpoint=, suite= and recipe=.")
    kind = named[0] if named else "recipe"
    for key in sorted(request.typed & _GOES_WITH.keys()):
        if kind not in _GOES_WITH[key]:
            raise UserError(f"{key}= goes with {'= or '.join(_GOES_WITH[key])}=, which is missing.")
    if not (named or request.typed & {"recipe", "hardware", "batch_sizes", "experiment", "model"}):
        raise UserError(
            f"Give suite= ({', '.join(suites())}), recipe= and hardware=, or checkpoint= and input=."
        )
    return kind


def _run_suite(request: Request, baseline: Baseline) -> None:
    config = request.config
    check_choice("suite", config["suite"], suites())
    harness = importlib.import_module("lightning_lm.benchmarks.harness")
    from lightning_lm.run.hardware import inference_device

    device, _ = inference_device(Hardware(**config["hardware"]))
    subject = f"suite={config['suite']}{' quick=true' * config['quick']}"
    baseline.check(subject, conditions := environment(device, None))
    settings = harness.Settings(config["data"].get("train"), config["quick"], config["cases"], device)
    for result in importlib.import_module(f"lightning_lm.benchmarks.{config['suite']}").run(settings):
        request.report(baseline.compared(result | {"subject": subject, "environment": conditions}))
    if not request.results and config["cases"]:
        raise UserError(f"No case of {config['suite']} that runs here starts with cases={config['cases']}.")
