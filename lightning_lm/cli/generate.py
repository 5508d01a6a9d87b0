"""`generate`: a prompt and its continuation."""

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import load_predictor, options_for
from lightning_lm.core.prediction import Generates


def run(request: Request) -> None:
    config, predictor = request.config, load_predictor(request.config)
    if not isinstance(predictor, Generates):
        raise predictor.cannot("generate text")
    options = options_for(predictor.generate, config, "prompt", "batch_size")
    print(predictor.generate(config["prompt"], **options))
