"""`evaluate`: one JSON object of metrics."""

from typing import Any

from lightning_lm.cli.composition import Request
from lightning_lm.cli.trained_model import check_output, require
from lightning_lm.errors import UserError
from lightning_lm.io.sources import anchored
from lightning_lm.run.process import is_first_rank
from lightning_lm.viz.figures import save_figure


def run(request: Request) -> None:
    config = request.config
    require(config, "checkpoint")
    if config["data"]["test"] is None:
        raise UserError("data.test= is missing: name the data to score.")
    config["data"]["test"] = anchored(config["data"]["test"])
    if config["output"] is not None and not config["output"].lower().endswith(".png"):
        raise UserError(
            "output= is for the picture of the results, and must end in .png. Metrics go to stdout."
        )
    check_output(config, [])
    from lightning_lm.run.hardware import on_devices

    on_devices(config["hardware"], lambda: score(config))


def score(config: dict[str, Any]) -> None:
    from lightning_lm.store.loader import open_model

    model = open_model(config["checkpoint"])
    from lightning_lm.run import job  # Lightning takes seconds to import: quick checks come first
    from lightning_lm.run.run_writer import to_json

    module, scores = job.score(config, model)
    if not is_first_rank():
        return
    print(to_json(scores))
    if config["output"] is not None:
        if not (figures := module.pictures()):
            raise UserError(f"A model of the family {model.card.family} has no picture of its results.")
        save_figure(next(iter(figures.values())), config["output"])
