"""`evaluate`: one JSON object of metrics."""

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import open_checkpoint, require, runs_own_steps
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.io.sources import anchored
from lightning_lm.run.monitor import Monitor
from lightning_lm.run.process import is_first_rank
from lightning_lm.run.settings import EvaluationSettings
from lightning_lm.store.zoo import DETECTOR
from lightning_lm.viz.figures import is_page, save_figure


def run(request: Request) -> None:
    config = request.config
    require(config, "checkpoint")
    if config["detect"] or config["detector"]:  # The detector's module scores the two together.
        config["model"] = {"recognizer": config["checkpoint"], **config["model"]}
        config["checkpoint"] = config["detector"] or DETECTOR
    if isinstance(config["data"]["test"], str | list):
        config["data"]["test"] = anchored(config["data"]["test"])
    if config["output"] is not None:
        is_page(config["output"])  # refuses other endings before the work
    EvaluationSettings.check(config)
    settings = EvaluationSettings.unchecked(config)
    from lightning_lm.run.hardware import on_devices

    on_devices(settings.hardware, lambda: _score(settings, request))


def _score(settings: EvaluationSettings, request: Request) -> None:
    model = open_checkpoint(request.config)
    if settings.data["test"] is None and not (settings.trust_code or runs_own_steps(request.config, model)):
        raise UserError("data.test= is missing: name the data to score.")
    from lightning_lm.run import job  # Lightning takes seconds to import: quick checks come first
    from lightning_lm.run.trainable import Trainable

    module, scores = job.score(settings, model)
    if not is_first_rank():
        return
    request.monitor = Monitor.of(settings.monitor, settings.monitor_mode, Trainable(module).monitor)
    if request.monitor.chosen:
        check_choice("score for monitor", request.monitor.name, scores)
    request.report(scores)
    if (output := request.config["output"]) is not None and is_page(output):
        if (page := Trainable(module).report_page(str(settings.checkpoint))) is None:
            raise UserError(f"Only a text classifier has an HTML report. The family is {model.card.family}.")
        storage.write_bytes(output, page)
    elif output is not None:
        if not (figures := Trainable(module).figures()):
            raise UserError(f"A model of the family {model.card.family} has no picture of its results.")
        save_figure(next(iter(figures.values())), output)
