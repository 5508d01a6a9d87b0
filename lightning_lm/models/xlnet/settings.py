"""XLNet's settings. The defaults are XLNet-Base."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from lightning_lm.core.settings import ARCHITECTURE, Dropout, File
from lightning_lm.errors import UserError
from lightning_lm.tasks.classification.settings import TransformerSettings

VOCABULARY = "spiece.model"


class XLNetSettings(TransformerSettings):
    positional = ("tokenizer",)

    tokenizer: Annotated[str | bytes | Path | None, ARCHITECTURE, File(VOCABULARY)] = None
    """A SentencePiece model: its path, or its content. Where there is none and no checkpoint, `for_data`
    trains one of up to `vocab_size` pieces."""
    lowercase: Annotated[bool, ARCHITECTURE] = False
    vocab_size: Annotated[PositiveInt, ARCHITECTURE] = 32000
    hidden_size: Annotated[PositiveInt, ARCHITECTURE] = 768
    num_layers: Annotated[PositiveInt, Field(le=1000), ARCHITECTURE] = 12
    num_heads: Annotated[PositiveInt, ARCHITECTURE] = 12
    inner_size: Annotated[PositiveInt | None, ARCHITECTURE] = None
    """The width of the feed-forward layers; by default four times `hidden_size`."""
    activation: Annotated[Literal["gelu", "gelu_tanh", "relu", "silu"], ARCHITECTURE] = "gelu"
    norm_eps: Annotated[NonNegativeFloat, ARCHITECTURE] = 1e-12
    max_distance: Annotated[PositiveInt | None, ARCHITECTURE] = None
    """Tokens further apart than this count as this far apart."""
    dropout: Dropout = 0.1
    attention_dropout: Dropout = 0.1
    token_dropout: Dropout = 0.0
    """The share of a training row's tokens that attention may not see."""

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.hidden_size % self.num_heads or self.hidden_size % 2:
            raise UserError(
                f"hidden_size={self.hidden_size} must be even and a multiple of num_heads={self.num_heads}."
            )
        return self
