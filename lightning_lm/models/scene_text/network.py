"""The four-stage word recognizer of Baek et al. (2019): rectifier, extractor, sequence stage and head."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lightning_lm.core.prediction import Prediction
from lightning_lm.errors import UserError
from lightning_lm.models.scene_text.extractors import RCNN, VGG, Compact, DeepCompact, ResNet, WideCompact
from lightning_lm.models.scene_text.heads import AttentionHead, CTCHead, SceneTextHead
from lightning_lm.models.scene_text.preprocess import Preprocess
from lightning_lm.models.scene_text.rectifier import ThinPlateSpline
from lightning_lm.models.scene_text.search import Search
from lightning_lm.models.scene_text.sequences import BiLSTM, MixerLSTM, ResidualLSTM
from lightning_lm.models.scene_text.settings import Own, SceneTextSettings
from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.layers import ConvUnit
from lightning_lm.tasks.pictures.pixels import scaled_batch


def to_batch(images: Sequence[np.ndarray]) -> Tensor:
    """Preprocessed images as the network's input."""
    return torch.from_numpy(scaled_batch(images))


class SceneTextNetwork(nn.Module):
    """Images [batch, in_channels, height, width] from -1 to 1, to logits [batch, steps, classes]."""

    def __init__(self, settings: SceneTextSettings) -> None:
        super().__init__()
        height, width, in_channels = settings.height, settings.width, settings.in_channels
        channels, hidden_size = settings.channels, settings.hidden_size
        self.charset = Charset(settings.charset, settings.charset_repeats)
        self.preprocess = Preprocess(height, width, in_channels, settings.resize, settings.widen)

        self.rectifier = _build(
            settings.rectifier,
            none=nn.Identity,
            tps=lambda: ThinPlateSpline(in_channels, height, width, settings.control_points),
        )
        self.extractor = _build(
            settings.extractor,
            compact=lambda: Compact(in_channels, channels),
            deep_compact=lambda: DeepCompact(in_channels, channels),
            wide_compact=lambda: WideCompact(in_channels, channels),
            vgg=lambda: VGG(in_channels, channels),
            rcnn=lambda: RCNN(in_channels, channels),
            resnet=lambda: ResNet(in_channels, channels),
        )
        # Sizes are found by running each stage, so a user's own needs to declare nothing.
        images = _probe("rectifier", self.rectifier, torch.zeros(1, in_channels, height, width), 4)
        frames = _as_frames(_probe("extractor", self.extractor, images, 4))
        self.sequence = _build(
            settings.sequence,
            none=nn.Identity,
            bilstm=lambda: BiLSTM(frames.shape[2], hidden_size),
            residual_lstm=lambda: ResidualLSTM(frames.shape[2], hidden_size),
            mixer_lstm=lambda: MixerLSTM(frames.shape[2], hidden_size),
        )
        _, self.frames, features = _probe("sequence", self.sequence, frames, 3).shape
        self.head: SceneTextHead = _build(
            settings.head,
            ctc=lambda: CTCHead(features, len(self.charset)),
            attention=lambda: AttentionHead(features, len(self.charset), hidden_size, settings.max_length),
        )
        if callable(settings.head):
            self._check_head(torch.zeros(1, self.frames, features))
        self.search = Search(settings.charset, settings.lexicon) if settings.decoding == "search" else None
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


def _build(choice: str | Own, **builders: Callable[[], nn.Module]) -> Any:
    return builders[choice]() if isinstance(choice, str) else choice


@torch.no_grad()
def _probe(name: str, stage: nn.Module, inputs: Tensor, dimensions: int) -> Tensor:
    if not isinstance(stage, nn.Module):
        raise UserError(f"model.{name} must be a name or an instance of nn.Module, not {stage!r}.")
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
