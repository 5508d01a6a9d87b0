"""The settings of the mLSTM's language model and classifier."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from lightning_lm.core.settings import ARCHITECTURE, FITTED, TRAINING, Dropout, ModelSettings
from lightning_lm.errors import UserError
from lightning_lm.tasks.classification.settings import ClassifierSettings, CValues, listed

Pooling = Literal["last", "max", "min", "mean"]
Poolings = Pooling | Annotated[list[Pooling], Field(min_length=1)]


class MLSTMSettings(ModelSettings):
    positional: ClassVar[tuple[str, ...]] = ("hidden_size", "embedding_size", "num_layers")

    hidden_size: Annotated[PositiveInt, ARCHITECTURE] = 256
    embedding_size: Annotated[PositiveInt, Field(le=65_536), ARCHITECTURE] = 64
    num_layers: Annotated[PositiveInt, Field(le=1000), ARCHITECTURE] = 1
    dropout: Dropout = 0.0
    weight_norm: Annotated[bool, ARCHITECTURE] = True
    vocab_size: Annotated[Literal[256, 257], ARCHITECTURE] = 256
    """257 for checkpoints that keep id 0 for padding."""
    cleaning: Annotated[Literal["none", "nvidia", "openai", "tweet"], ARCHITECTURE] = "none"
    """How a text becomes bytes."""
    unit: Annotated[NonNegativeInt | None, FITTED] = None
    """The unit that `explain` draws and `generate` holds."""
    polarity: Annotated[Literal[1, -1], FITTED] = 1
    """-1 if a high value of that unit means negative."""
    freeze_backbone: Annotated[bool, TRAINING] = False
    """Train only the head or the decoder."""

    @model_validator(mode="after")
    def _unit_exists(self) -> Self:
        if self.unit is not None and self.unit >= self.hidden_size:
            raise UserError(f"model.unit must be from 0 to {self.hidden_size - 1}, not {self.unit}.")
        return self


class MLSTMClassifierSettings(MLSTMSettings, ClassifierSettings):
    state: Annotated[Literal["h", "c"], ARCHITECTURE] = "h"
    """Whether the features are the output "h" or the cell state "c"."""
    pooling: Annotated[Poolings, ARCHITECTURE] = "last"
    """Any of "last", "mean", "max" and "min" over the bytes, joined in that list's order."""
    all_layers: Annotated[bool, ARCHITECTURE] = False
    """Join the features of every layer, not only the top one's."""
    head_sizes: Annotated[list[PositiveInt], ARCHITECTURE] = Field(default=[])
    """The widths of the head's hidden layers."""
    head_dropout: Dropout = 0.0
    heads: Annotated[PositiveInt, ARCHITECTURE] = 1
    """Outputs for each class, whose probabilities are averaged."""
    word_rows: Annotated[NonNegativeInt, ARCHITECTURE] = 0
    """The size of a hashed table of words and word pairs that adds to the logits. 0 is none."""
    word_vectors: Annotated[NonNegativeInt, ARCHITECTURE] = 0
    """How many words have a vector in a convolutional network that adds to the logits. 0 is no network."""
    long_bytes: PositiveInt | None = None
    """If set, the table of `word_rows` reads only texts of more bytes, and there takes the mLSTM's place."""
    lm_loss_weight: NonNegativeFloat = 0.0
    """The weight of the next-byte loss, added to the task's."""
    decoder: Annotated[bool | None, ARCHITECTURE] = None
    """Whether the model keeps a next-byte decoder, and so can generate. By default only with that loss,
    since without it the decoder no longer fits the trained state."""
    skip_last_byte: Annotated[bool, ARCHITECTURE] = False
    """Take the features one byte early, as NVIDIA's later classifiers do."""
    neutral: bool = False
    """Answer "neutral" between two `thresholds`, or where the first two labels agree."""

    @property
    def poolings(self) -> list[str]:
        return listed(self.pooling)

    @property
    def has_decoder(self) -> bool:
        return self.lm_loss_weight > 0 if self.decoder is None else self.decoder

    @property
    def answers_neutral(self) -> bool:
        return self.neutral

    @model_validator(mode="after")
    def _loss_has_a_decoder(self) -> Self:
        if self.lm_loss_weight and not self.has_decoder:
            raise UserError(
                "A next-byte loss needs a decoder. Set model.lm_loss_weight=0 or model.decoder=true."
            )
        return self

    @model_validator(mode="after")
    def _long_texts_are_read(self) -> Self:
        if self.long_bytes and not self.word_rows:
            raise UserError("model.long_bytes needs model.word_rows, to read the long texts with.")
        return self


class MLSTMTransferSettings(MLSTMClassifierSettings):
    """The head is fitted afresh, so its features do not belong to the starting model's weights."""

    positional: ClassVar[tuple[str, ...]] = ()

    state: Literal["h", "c"] = "c"
    """Whether the features are the cell state "c" or the output "h"."""
    pooling: Poolings = "last"
    """Any of "last", "mean", "max" and "min" over the bytes."""
    all_layers: bool = False
    """Join the features of every layer."""
    c_values: Annotated[CValues, TRAINING] = Field(default=[2.0**n for n in range(-8, 1)])
    """Inverse strengths of the L1 penalty. The first with the best validation score is kept."""
    top_units: Annotated[PositiveInt, TRAINING] = 1
    """How many of the strongest units the second fit may use."""
