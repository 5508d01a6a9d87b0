"""`explain`: a page or picture of what a model attends to."""

import logging

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import load_predictor, options_for, require
from lightning_lm.core.prediction import Explains

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    config = request.config
    require(config, "checkpoint", "output")
    predictor = load_predictor(config)
    if not isinstance(predictor, Explains):
        raise predictor.cannot("explain its results")
    predictor.explain(config["output"], **options_for(predictor.explain, config, "output"))
    log.info("Wrote %s", config["output"])
