"""`convert`: another program's checkpoint as a model folder."""

import logging
import shlex

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import require
from lightning_lm.store.folder import check_model_folder, write_folder
from lightning_lm.store.loader import open_model

log = logging.getLogger(__name__)


def run(request: Request) -> None:
    config = request.config
    require(config, "input", "output")
    check_model_folder(config["output"])
    options = {k: v for k, v in config.items() if k not in ("input", "output", "overwrite") and v is not None}
    model = open_model(config["input"], **options)
    model.card.command = model.card.command or shlex.join(["lightning-lm", "convert", *request.overrides])
    write_folder(config["output"], model)
    log.info("Wrote %s (%s)", config["output"], model.card.task or model.card.family)
