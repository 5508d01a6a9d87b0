"""The settings of the mLSTM's language model and classifier."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from lightning_lm.core.settings import ARCHITECTURE, TRAINING, Dropout, ModelSettings
from lightning_lm.errors import UserError


class MLSTMSettings(ModelSettings):
    positional = ("hidden_size", "embedding_size", "num_layers")

    hidden_size: Annotated[PositiveInt, ARCHITECTURE] = 256
    embedding_size: Annotated[PositiveInt, Field(le=65_536), ARCHITECTURE] = 64
    num_layers: Annotated[PositiveInt, Field(le=1000), ARCHITECTURE] = 1
    dropout: Dropout = 0.0
    weight_norm: Annotated[bool, ARCHITECTURE] = True
    vocab_size: Annotated[Literal[256, 257], ARCHITECTURE] = 256
    """257 for checkpoints that keep id 0 for padding."""
    cleaning: Annotated[Literal["none", "nvidia", "openai", "tweet"], ARCHITECTURE] = "none"
    """How a text becomes bytes."""
    unit: NonNegativeInt | None = None
    """The unit that `explain` draws and `generate` holds."""
    polarity: Literal[1, -1] = 1
    """-1 if a high value of that unit means negative."""
    freeze_backbone: Annotated[bool, TRAINING] = False
    """Train only the head or the decoder."""

    @model_validator(mode="after")
    def _unit_exists(self) -> Self:
        if self.unit is not None and self.unit >= self.hidden_size:
            raise UserError(f"model.unit must be from 0 to {self.hidden_size - 1}, not {self.unit}.")
        return self
