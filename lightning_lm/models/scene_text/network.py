"""The four-stage word recognizer of Baek et al. (2019): rectifier, extractor, sequence stage and head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError, check_at_least, check_choice
from lightning_lm.models.scene_text.extractors import RCNN, VGG, Compact, DeepCompact, ResNet
from lightning_lm.models.scene_text.heads import AttentionHead, CTCHead, SceneTextHead
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.models.scene_text.rectifier import ThinPlateSpline
from lightning_lm.models.scene_text.search import Search
from lightning_lm.models.scene_text.sequences import BiLSTM, MixerLSTM, ResidualLSTM
from lightning_lm.tasks.pictures.charset import PRINTABLE, Charset
from lightning_lm.tasks.pictures.layers import ConvUnit
from lightning_lm.tasks.pictures.pixels import scaled_batch

Stage = str | nn.Module | None
MAX_LENGTH = 2000  # characters; the attention head takes a step for each


@dataclass(frozen=True)
class SceneTextConfig:
    """`SceneTextRecognizer` describes the fields."""

    charset: str = PRINTABLE
    rectifier: Stage = "none"
    extractor: Stage = "compact"
    sequence: Stage = "residual_lstm"
    head: Stage = "ctc"
    channels: int = 192
    hidden_size: int = 128
    control_points: int = 20
    max_length: int = 25
    height: int = 32
    width: int = 128
    in_channels: int = 1
    resize: str = "stretch"
    widen: float = 0.0
    charset_repeats: bool = False
    decoding: str = "greedy"
    lexicon: bytes | None = None

    def __post_init__(self) -> None:
        check_at_least(16, **{"model.channels": self.channels})
        check_at_least(4, **{"model.control_points": self.control_points})
        check_at_least(1, **{"model.hidden_size": self.hidden_size, "model.max_length": self.max_length})
        check_choice("model.decoding", self.decoding, ("greedy", "search"))
        if self.lexicon and self.decoding != "search":
            raise UserError("A lexicon needs model.decoding=search.")
        if self.control_points % 2:
            raise UserError(
                f"model.control_points must be even, for two rows of points, not {self.control_points}."
            )
        if self.max_length > MAX_LENGTH:
            raise UserError(f"model.max_length may be at most {MAX_LENGTH:,}, not {self.max_length:,}.")


def to_batch(images: Sequence[np.ndarray]) -> Tensor:
    """Preprocessed images as the network's input."""
    return torch.from_numpy(scaled_batch(images))


class SceneTextNetwork(nn.Module):
    """Images [batch, in_channels, height, width] from -1 to 1, to logits [batch, steps, classes]."""

    def __init__(self, config: SceneTextConfig) -> None:
        super().__init__()
        height, width, in_channels = config.height, config.width, config.in_channels
        channels, hidden_size = config.channels, config.hidden_size
        self.charset = Charset(config.charset, config.charset_repeats)
        self.preprocess = Preprocess(height, width, in_channels, config.resize, config.widen)

        self.rectifier = _build(
            "rectifier",
            config.rectifier,
            none=nn.Identity,
            tps=lambda: ThinPlateSpline(in_channels, height, width, config.control_points),
        )
        if config.widen and isinstance(self.rectifier, ThinPlateSpline):
            raise UserError("The TPS rectifier needs images of one width. Set model.widen=0.")
        if self.preprocess.any_width and isinstance(self.rectifier, ThinPlateSpline):
            raise UserError("The TPS rectifier needs images of one width. Set model.resize=pad.")
        self.extractor = _build(
            "extractor",
            config.extractor,
            compact=lambda: Compact(in_channels, channels),
            deep_compact=lambda: DeepCompact(in_channels, channels),
            vgg=lambda: VGG(in_channels, channels),
            rcnn=lambda: RCNN(in_channels, channels),
            resnet=lambda: ResNet(in_channels, channels),
        )
        # Sizes are found by running each stage, so a user's own needs to declare nothing.
        images = _probe("rectifier", self.rectifier, torch.zeros(1, in_channels, height, width), 4)
        frames = _as_frames(_probe("extractor", self.extractor, images, 4))
        self.sequence = _build(
            "sequence",
            config.sequence,
            none=nn.Identity,
            bilstm=lambda: BiLSTM(frames.shape[2], hidden_size),
            residual_lstm=lambda: ResidualLSTM(frames.shape[2], hidden_size),
            mixer_lstm=lambda: MixerLSTM(frames.shape[2], hidden_size),
        )
        _, self.frames, features = _probe("sequence", self.sequence, frames, 3).shape
        self.head: SceneTextHead = _build(
            "head",
            config.head,
            ctc=lambda: CTCHead(features, len(self.charset)),
            attention=lambda: AttentionHead(features, len(self.charset), hidden_size, config.max_length),
        )
        if isinstance(config.head, nn.Module):
            self._check_head(torch.zeros(1, self.frames, features))
        self.search = Search(config.charset, config.lexicon) if config.decoding == "search" else None
        if self.search and not isinstance(self.head, CTCHead):
            raise UserError("model.decoding=search needs the CTC head. Set model.decoding=greedy.")
        for unit in self.modules():
            if isinstance(unit, ConvUnit):
                unit.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def _check_head(self, frames: Tensor) -> None:
        if not isinstance(self.head, SceneTextHead):
            raise UserError("A head of your own must subclass lightning_lm.SceneTextHead.")
        classes = self.head.reserved + len(self.charset)
        if (found := _probe("head", self.head, frames, 3).shape[2]) != classes:
            raise UserError(f"The head has {found} classes. With this charset it needs {classes}.")

    def encode(self, images: Tensor) -> Tensor:
        """The first three stages: [batch, frames, features]."""
        return self.sequence(_as_frames(self.extractor(self.rectifier(images))))

    def forward(self, images: Tensor, labels: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        return self.head(self.encode(images), labels, bias)

    def decode(self, logits: Tensor) -> tuple[list[str], list[float]]:
        """Texts and confidences."""
        readings = self.read(logits)
        return [each.prediction for each in readings], [each.confidence or 0.0 for each in readings]

    def read(self, logits: Tensor) -> list[Prediction]:
        if self.search:
            return list(map(self.search, logits.detach().float().softmax(2).nan_to_num().cpu().numpy()))
        rows, confidences = self.head.decode(logits)
        return list(map(Prediction, map(self.charset.decode, rows), confidences))

    def fits(self, text: str, width: int = 0) -> bool:
        """Whether a text within the charset is short enough to be read, from a crop widened to `width`."""
        frames = max(self.frames, (self.frames - 1) * width // self.preprocess.width)
        return self.head.fits(self.charset.encode(text), frames)

    def fix_statistics(self) -> None:
        """Let batch norms use their running statistics in training too, whatever a batch holds."""
        for unit in self.modules():
            if isinstance(unit, ConvUnit):
                unit.fixed_statistics = True

    def fold_norms(self) -> Self:
        """Merge batch norms into their convolutions. The network can then no longer be trained or saved."""
        for unit in list(self.eval().modules()):
            if isinstance(unit, ConvUnit):
                unit.fold()
        return self


def _as_frames(maps: Tensor) -> Tensor:
    return maps.mean(2).transpose(1, 2)


def _build(stage: str, choice: Stage, **builders: Callable[[], nn.Module]) -> Any:
    if isinstance(choice, nn.Module):
        return choice
    name = str(choice).lower().replace("attn", "attention")  # The paper's names work too.
    check_choice(f"model.{stage}", name, builders)
    return builders[name]()


@torch.no_grad()
def _probe(name: str, stage: nn.Module, inputs: Tensor, dimensions: int) -> Tensor:
    modes = [(module, module.training) for module in stage.modules()]
    try:
        outputs = stage.eval()(inputs)
    except RuntimeError as error:
        raise UserError(
            f"The {name} cannot take an input of shape {list(inputs.shape)}: {str(error).rstrip('.')}. "
            "Check model.height (at least 32) and model.width."
        ) from error
    for module, training in modes:
        module.training = training
    if not isinstance(outputs, Tensor) or outputs.dim() != dimensions:
        raise UserError(f"The {name} must return one tensor of {dimensions} dimensions.")
    return outputs
