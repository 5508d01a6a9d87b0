"""The settings of the word recognizer."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from lightning_lm.core.settings import ARCHITECTURE, TRAINING, File, ModelSettings
from lightning_lm.errors import UserError
from lightning_lm.tasks.pictures.charset import PRINTABLE

#: A stage of the user's own, an `nn.Module`.
Own = Callable[..., Any]


class SceneTextSettings(ModelSettings):
    positional = ("charset",)

    charset: Annotated[str, Field(min_length=1), ARCHITECTURE] = PRINTABLE
    """The characters to read, in class order. `for_data` also takes a file of them, "auto" for those of the
    labels, and "extend" for the checkpoint's and then the labels' others."""
    rectifier: Annotated[Literal["none", "tps"] | Own, ARCHITECTURE] = "none"
    """Images to images."""
    extractor: Annotated[
        Literal["compact", "deep_compact", "wide_compact", "vgg", "rcnn", "resnet"] | Own, ARCHITECTURE
    ] = "compact"
    """Images to maps [batch, channels, rows, frames]."""
    sequence: Annotated[Literal["none", "bilstm", "residual_lstm", "mixer_lstm"] | Own, ARCHITECTURE] = (
        "residual_lstm"
    )
    """Frames [batch, frames, features] to frames."""
    head: Annotated[Literal["ctc", "attention"] | Own, ARCHITECTURE] = "ctc"
    """Frames to logits. Your own subclasses `SceneTextHead`."""
    channels: Annotated[int, Field(ge=16), ARCHITECTURE] = 192
    """The width of the extractor's output."""
    hidden_size: Annotated[PositiveInt, ARCHITECTURE] = 128
    """That of the sequence stage and of the attention head."""
    control_points: Annotated[int, Field(ge=4, le=1000, multiple_of=2), ARCHITECTURE] = 20
    """How many points the TPS rectifier places, in two rows."""
    max_length: Annotated[PositiveInt, Field(le=2000), ARCHITECTURE] = 25
    """The longest text of the attention head. With CTC, `width` sets the limit."""
    height: Annotated[PositiveInt, Field(le=1024), ARCHITECTURE] = 32
    width: Annotated[PositiveInt, Field(le=8192), ARCHITECTURE] = 128
    in_channels: Annotated[Literal[1, 3], ARCHITECTURE] = 1
    """1 for grey, 3 for colour."""
    resize: Annotated[Literal["stretch", "pad", "easyocr"], ARCHITECTURE] = "stretch"
    """How an image is brought to `height` and `width`."""
    widen: Annotated[NonNegativeFloat, ARCHITECTURE] = 0.0
    """The share of its aspect ratio that a long crop keeps. With 0 it is squeezed into `width`. "auto" is
    0.75 where the stages allow it."""
    charset_repeats: Annotated[bool, ARCHITECTURE] = False
    """Whether `charset` may hold a character twice, as some converted models' do."""
    decoding: Annotated[Literal["greedy", "search"], ARCHITECTURE] = "greedy"
    """With CTC, "search" also gives each character's confidence."""
    lexicon: Annotated[Any, File("lexicon.tsv"), ARCHITECTURE] = None
    """Files of texts or word lists, which the module turns into the bytes of their word counts. The search
    prefers their words where the network is unsure."""
    freeze_backbone: Annotated[bool, TRAINING] = False
    """Keep the rectifier and the extractor as they are, with their batch statistics."""
    freeze_norms: Annotated[bool, TRAINING] = False
    """Keep the batch statistics of `init_from`. It is faster, and suits batches that differ."""

    @field_validator("rectifier", "extractor", "sequence", "head", mode="before")
    @classmethod
    def _papers_names(cls, stage: object) -> object:
        """The paper writes None, TPS, ResNet, BiLSTM and Attn."""
        return stage if callable(stage) else str(stage).lower().replace("attn", "attention")

    @model_validator(mode="before")
    @classmethod
    def _widen_auto(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("widen") != "auto":
            return values
        return values | {"widen": cls.of(values | {"widen": 0.0}).usual_widening()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.charset in ("auto", "extend"):
            raise UserError(
                f"charset={self.charset} needs labels: give data.train, or in Python pass data.charset()."
            )
        if isinstance(self.lexicon, bytes) and self.lexicon and self.decoding != "search":
            raise UserError("A lexicon needs model.decoding=search.")
        if self.rectifier == "tps" and (self.widen or self.resize == "easyocr"):
            way_out = "widen=0" if self.widen else "resize=pad"
            raise UserError(f"The TPS rectifier needs images of one width. Set model.{way_out}.")
        return self

    def usual_widening(self) -> float:
        """CTC reads a line at 3/4 of its aspect ratio, even if it was trained on words."""
        return 0.75 if (self.head, self.rectifier) == ("ctc", "none") and self.resize != "easyocr" else 0.0
