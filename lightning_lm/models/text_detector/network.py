"""A small DBNet (Liao et al., 2020): a picture to the probability that each pixel is in a line's core."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.models.text_detector.settings import TextDetectorSettings
from lightning_lm.tasks.pictures.layers import ConvUnit, Residual


def _stage(inputs: int, width: int, depth: int) -> nn.Module:
    return nn.Sequential(ConvUnit(inputs, width, stride=2), *(Residual(width, width) for _ in range(depth)))


class TextDetectorNetwork(nn.Module):
    """RGB [batch, 3, H, W] from -1 to 1, to logits [batch, 2, H/2, W/2] of the core and of its threshold."""

    def __init__(self, settings: TextDetectorSettings) -> None:
        super().__init__()
        c = settings.channels
        self.stages = nn.ModuleList(  # at 1/4, 1/8, 1/16 and 1/32 of the picture's size
            [nn.Sequential(ConvUnit(3, c // 2, 4, stride=2), ConvUnit(c // 2, c, stride=2))]
            + [_stage(n * c - c, n * c, settings.depth) for n in (2, 3, 4)]
        )
        # The pyramid, from the top down. Each level adds its own stage's maps to those from above.
        self.top = ConvUnit(4 * c, 3 * c)
        self.levels = nn.ModuleList([ConvUnit(3 * c, 2 * c), ConvUnit(2 * c, c), ConvUnit(c, c // 2)])
        self.output = nn.Conv2d(c // 2, 2 * 4, 1)
        nn.init.constant_(self.output.bias[:4], -3)  # type: ignore[index]
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        maps = [images.contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        x = self.top(maps.pop())
        for level in self.levels:
            x = level(maps.pop() + F.interpolate(x, scale_factor=2))
        return F.pixel_shuffle(self.output(x), 2)


def core_probabilities(logits: Tensor) -> Tensor:
    """[batch, 1, H, W]"""
    return F.interpolate(logits[:, :1].float().sigmoid(), scale_factor=2, mode="bilinear")
