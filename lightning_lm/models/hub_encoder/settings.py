"""The settings of a classifier on an encoder of the transformers library."""

import json
from typing import Annotated, Any, Self

from pydantic import model_validator

from lightning_lm.core.settings import ARCHITECTURE, TRAINING, Dropout, File
from lightning_lm.errors import UserError
from lightning_lm.tasks.classification.settings import TransformerSettings


class HubSettings(TransformerSettings):
    positional = ("config", "tokenizer")

    config: Annotated[bytes, ARCHITECTURE, File("encoder.json")] = b""
    """The content of the encoder's `config.json`."""
    tokenizer: Annotated[bytes, ARCHITECTURE, File("tokenizer.json")] = b""
    """The content of its `tokenizer.json`. With both in hand, a saved model needs no Hub."""
    lower_capitals: bool = False
    """Read a text that is mostly capitals in lower case. A cased vocabulary cuts capitals into fragments."""
    attention_dropout: Annotated[Dropout | None, TRAINING] = None
    """By default the encoder's own. torch's fused attention on a CPU has no dropout, so it runs only at 0."""

    @property
    def encoder_config(self) -> dict[str, Any]:
        return json.loads(self.config)

    @model_validator(mode="after")
    def _has_an_encoder(self) -> Self:
        if not (self.config and self.tokenizer):
            raise UserError(
                "TextClassifier starts from an encoder. Set init_from=hf:OWNER/NAME, or a folder."
            )
        return self
