"""Stage 2: images [batch, in_channels, height, width] to feature maps [batch, channels, rows, frames]."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.tasks.pictures.layers import ConvUnit, Residual, halve, initialise


def _halve_height() -> nn.Module:
    return nn.MaxPool2d((2, 1))


def _halve_height_and_widen() -> nn.Module:
    return nn.MaxPool2d(2, stride=(2, 1), padding=(0, 1))


class VGG(nn.Sequential):
    """The CRNN's extractor (Shi et al., 2015): width / 4 - 1 frames."""

    def __init__(self, in_channels: int, channels: int) -> None:
        c = channels
        super().__init__(
            ConvUnit(in_channels, c // 8, norm=False, pool=halve()),
            ConvUnit(c // 8, c // 4, norm=False, pool=halve()),
            ConvUnit(c // 4, c // 2, norm=False),
            ConvUnit(c // 2, c // 2, norm=False, pool=_halve_height()),
            ConvUnit(c // 2, c),
            ConvUnit(c, c, pool=_halve_height()),
            ConvUnit(c, c, 2, padding=0, norm=False),
        )
        initialise(self)


class GatedRecurrentConv(nn.Module):
    """Five rounds that share their convolutions and differ in their batch norms (Wang and Hu, 2017)."""

    def __init__(self, inputs: int, outputs: int, pool: nn.Module) -> None:
        super().__init__()
        self.gate_input = nn.Conv2d(inputs, outputs, 1, bias=False)
        self.gate_state = nn.Conv2d(outputs, outputs, 1, bias=False)
        self.input = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.state = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.start = nn.BatchNorm2d(outputs)
        names = ("gate_input", "gate_state", "input", "state", "gated")
        self.rounds: Any = nn.ModuleList(
            nn.ModuleDict({name: nn.BatchNorm2d(outputs) for name in names}) for _ in range(5)
        )
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        gate_input, fed = self.gate_input(x), self.input(x)
        state = self.start(fed).relu()
        for norm in self.rounds:
            gate = torch.sigmoid(norm.gate_input(gate_input) + norm.gate_state(self.gate_state(state)))
            state = torch.relu(norm.input(fed) + norm.gated(gate * norm.state(self.state(state))))
        return self.pool(state)


class RCNN(nn.Sequential):
    """Gated recurrent convolutions: width / 4 + 1 frames."""

    def __init__(self, in_channels: int, channels: int) -> None:
        c = channels
        super().__init__(
            ConvUnit(in_channels, c // 8, norm=False, pool=halve()),
            GatedRecurrentConv(c // 8, c // 8, halve()),
            GatedRecurrentConv(c // 8, c // 4, _halve_height_and_widen()),
            GatedRecurrentConv(c // 4, c // 2, _halve_height_and_widen()),
            ConvUnit(c // 2, c, 2, padding=0),
        )
        initialise(self)


def _blocks(inputs: int, outputs: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(Residual(outputs if index else inputs, outputs) for index in range(count)))


class ResNet(nn.Sequential):
    """The 29 layers of Cheng et al. (2017): width / 4 + 1 frames."""

    def __init__(self, in_channels: int, channels: int) -> None:
        c = channels
        super().__init__(
            ConvUnit(in_channels, c // 16),
            ConvUnit(c // 16, c // 8, pool=halve()),
            _blocks(c // 8, c // 4, 1),
            ConvUnit(c // 4, c // 4, pool=halve()),
            _blocks(c // 4, c // 2, 2),
            ConvUnit(c // 2, c // 2, pool=_halve_height_and_widen()),
            _blocks(c // 2, c, 5),
            ConvUnit(c, c),
            _blocks(c, c, 3),
            ConvUnit(c, c, 2, stride=(2, 1), padding=(0, 1)),
            ConvUnit(c, c, 2, padding=0),
        )
        initialise(self)


class Standardise(nn.Module):
    """Gives each image zero mean, unit contrast, and a middle that is lighter than its top and bottom.

    Nearly all text then arrives light on dark, which a small model would otherwise spend long on learning.
    """

    def forward(self, images: Tensor) -> Tensor:
        images = images - images.mean((1, 2, 3), keepdim=True)
        spread = images.square().mean((1, 2, 3), keepdim=True).add(4e-4).sqrt()
        rows = images.mean((1, 3), keepdim=True)
        edge, quarter = max(images.shape[2] // 16, 1), images.shape[2] // 4
        middle = rows[:, :, quarter:-quarter].mean(2, keepdim=True)
        margins = (rows[:, :, :edge] + rows[:, :, -edge:]).mean(2, keepdim=True) / 2
        return images / torch.where(middle < margins, -spread, spread)


class Compact(nn.Sequential):
    """Not in the paper: a tenth of VGG's work, for training on a CPU. Width / 4 frames."""

    def __init__(self, in_channels: int, channels: int) -> None:
        c = channels
        super().__init__(
            Standardise(),
            ConvUnit(in_channels, c // 3, 8, stride=4, padding=2),
            Residual(c // 3, c // 3),
            ConvUnit(c // 3, c // 2, stride=(2, 1)),
            Residual(c // 2, c // 2),
            ConvUnit(c // 2, c, (4, 1), padding=0),
        )


class DeepCompact(nn.Module):
    """`Compact` with one more block. That starts as the identity, so `Compact`'s weights can start this."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        *early, last = Compact(in_channels, channels).named_children()
        added = Residual(channels // 2, channels // 2)
        nn.init.zeros_(added.second.norm.weight)  # type: ignore[arg-type]
        for name, layer in (*early, ("added", added), last):
            self.add_module(name, layer)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.children():
            x = layer(x)
        return x


class PrincipalColour(nn.Module):
    """Colour to grey, along the direction in which the image's colours differ most.

    Brightness alone would lose red text on green.
    """

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images - images.mean((2, 3), keepdim=True)).flatten(2)
        covariance = pixels @ pixels.transpose(1, 2) / pixels.shape[2]
        spreads = pixels.square().mean(2)
        # Power iteration, from the channel that varies most.
        direction = F.one_hot(spreads.argmax(1), images.shape[1]).to(images.dtype)
        for _ in range(3):
            direction = 1e-3 * direction + (100 * covariance * direction[:, None]).sum(2)
            direction = direction / direction.abs().sum(1, keepdim=True)
        return (images * direction[:, :, None, None]).sum(1, keepdim=True)


class WideCompact(nn.Sequential):
    """`Compact` with more blocks and more channels, at which Winograd's convolution pays."""

    def __init__(self, in_channels: int, channels: int) -> None:
        early, late = 3 * channels // 8, 3 * channels // 4
        super().__init__(
            PrincipalColour(),
            Standardise(),
            ConvUnit(1, early, 8, stride=4, padding=2),
            _blocks(early, early, 2),
            ConvUnit(early, late, stride=(2, 1)),
            _blocks(late, late, 3),
            ConvUnit(late, channels, (4, 1), padding=0),
        )
