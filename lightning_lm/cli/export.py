"""`export`: a model in another program's format."""

import logging

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import load_predictor, options_for, require

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    config = request.config
    require(config, "checkpoint", "format", "output")
    exporter = load_predictor(config).exporter(config["format"])
    exporter(config["output"], **options_for(exporter, config, "format", "output"))
    log.info("Wrote %s", config["output"])
