"""`generate`: a prompt and its continuation."""

from lightning_lm.cli.request import Request
from lightning_lm.cli.trained_model import load_predictor, options_for


def run(request: Request) -> None:
    config, predictor = request.config, load_predictor(request.config)
    print(
        predictor.generate(
            config["prompt"], **options_for(predictor.generate, config, "prompt", "batch_size")
        )
    )
