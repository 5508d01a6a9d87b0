"""The settings of the text detector."""

from typing import Annotated

from pydantic import Field

from lightning_lm.core.settings import ARCHITECTURE, File, ModelSettings
from lightning_lm.store.zoo import RECOGNIZER


class TextDetectorSettings(ModelSettings):
    positional = ("channels",)

    channels: Annotated[int, Field(ge=4), ARCHITECTURE] = 32
    """The width of the first stage. The others have 2, 3 and 4 times as many."""
    depth: Annotated[int, Field(ge=1), ARCHITECTURE] = 1
    """The residual blocks in each of those others."""
    onnx: Annotated[bytes | None, File("detector.onnx")] = None
    """The bytes of another program's DBNet, which runs in place of ours and cannot be trained."""
    recognizer: str | None = RECOGNIZER
    """The checkpoint that reads a test set's lines, for `word_f1`. None leaves that out."""
