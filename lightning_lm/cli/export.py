"""`export`: a model in another program's format."""

import logging
from functools import partial

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import (
    load_predictor,
    open_checkpoint,
    options_for,
    require,
    runs_own_steps,
)
from lightning_lm.core.loading import trained_module
from lightning_lm.errors import check_choice
from lightning_lm.store.graphs import Graph

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    config = request.config
    require(config, "checkpoint", "format", "output")
    model = open_checkpoint(config)
    if isinstance(model, Graph) or not runs_own_steps(config, model):
        exporter = load_predictor(config, model).exporter(config["format"])
    else:
        from lightning_lm.core.export.plain import write_module_onnx

        check_choice("export format", config["format"], ["onnx"])
        keys = (config[key] for key in ("checkpoint", "model_class", "model", "trust_code"))
        exporter = partial(write_module_onnx, trained_module(model, *keys), model.card)
    exporter(config["output"], **options_for(exporter, config, "format", "output"))
    log.info("Wrote %s", config["output"])
