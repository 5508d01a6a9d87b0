"""The convolution units that the recognizer and the detector are built of."""

from typing import Any, cast

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from lightning_lm.tasks.pictures import winograd


class ConvUnit(nn.Module):
    """Convolution, batch norm (or else a bias), ReLU and an optional max pool."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Any = 3,
        *,
        stride: Any = 1,
        padding: Any = 1,
        norm: bool = True,
        pool: nn.Module | None = None,
        relu: bool = True,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=not norm)
        self.norm: nn.Module = nn.BatchNorm2d(outputs) if norm else nn.Identity()
        self.pool = pool or nn.Identity()
        self.relu = relu
        self.fixed_statistics = False

    def forward(self, x: Tensor) -> Tensor:
        conv, norm = self.conv, cast(Any, self.norm)
        weight, bias = conv.weight, conv.bias
        if fixed := self.fixed_statistics and isinstance(self.norm, nn.BatchNorm2d):
            # Scaling the kernel saves two passes over the maps.
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
        if winograd.is_faster(conv, x):
            x = winograd.conv2d(x, weight, bias)
        else:
            x = F.conv2d(x, weight, bias, conv.stride, conv.padding) if fixed else conv(x)
        x = x if fixed else norm(x)
        return self.pool(x.relu_() if self.relu else x)

    def fold(self) -> None:
        """Move the batch norm's running statistics into the convolution. For inference only."""
        if isinstance(self.norm, nn.BatchNorm2d):
            self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = ConvUnit(inputs, outputs)
        self.second = ConvUnit(outputs, outputs, relu=False)
        self.shortcut = (
            nn.Identity() if inputs == outputs else ConvUnit(inputs, outputs, 1, padding=0, relu=False)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.second(self.first(x)).add_(self.shortcut(x)).relu_()


def halve() -> nn.Module:
    return nn.MaxPool2d(2)


def initialise(stage: nn.Module) -> None:
    """As in the paper: Kaiming-normal matrices and kernels, zero biases."""
    for name, parameter in stage.named_parameters():
        if parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter)
        elif "bias" in name:
            nn.init.zeros_(parameter)
