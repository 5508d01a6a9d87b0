"""A 3 by 3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3) (Lavin and Gray, 2016).

    Y = A [(G g G^T) * (B d B^T)] A^T

Here g is a kernel, d a 6 by 6 tile of the input, and Y the 4 by 4 outputs at its centre. Summed over the
input channels, the 36 products are matrix products. `F.conv2d` is the plain twin.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# By interpolation at 0, 1, -1, 1/2, -2 and infinity, which rounds less than the usual points do.
_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)
#: With fewer channels or tiles, the transforms cost more than they save.
LEAST_CHANNELS, LEAST_TILES = 256, 128


def _powers(count: int) -> Tensor:
    """[6, count]: a polynomial's coefficients to its values at the points."""
    return torch.cat([_POINTS[:, None] ** torch.arange(count), torch.eye(count)[-1:]])


_A, _G, _B = (
    torch.kron(matrix.contiguous(), matrix.contiguous()).float()
    for matrix in (_powers(4).T, _powers(3), _powers(6).inverse().T)
)


def is_faster(conv: nn.Conv2d, x: Tensor) -> bool:
    if x.device.type != "cpu" or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    plain = (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    wide = min(conv.in_channels, conv.out_channels) >= LEAST_CHANNELS
    return plain and in_fp32 and wide and len(x) * (x.shape[2] // 4) * (x.shape[3] // 4) >= LEAST_TILES


def _tiles(maps: Tensor, border: int) -> Tensor:
    """[batch, C, H, W] to the pixels of each tile and its border: [(4 + 2 border)^2, tiles * C]."""
    side, (height, width) = 4 + 2 * border, maps.shape[2:]
    padding = (0, 0, border, border + -width % 4, border, border + -height % 4)
    tiles = F.pad(maps.permute(0, 2, 3, 1), padding).unfold(1, side, 4).unfold(2, side, 4)
    return tiles.permute(4, 5, 0, 1, 2, 3).reshape(side * side, -1)


def _transformed(maps: Tensor) -> Tensor:
    return (_B @ _tiles(maps, 1)).view(36, -1, maps.shape[1])


def _convolved(spectra: Tensor, kernels: Tensor, like: Tensor) -> Tensor:
    """`spectra` [36, tiles, C] and `kernels` [3, 3, C, K] to maps of the size of `like`."""
    (batch, _, height, width), outputs = like.shape, kernels.shape[3]
    taps, products = kernels.reshape(9, -1), spectra.new_empty(36, spectra.shape[1], outputs)
    for rows, spectrum, product in zip(_G.split(4), spectra.split(4), products.split(4), strict=True):
        torch.bmm(spectrum, (rows @ taps).view(4, -1, outputs), out=product)  # 4 at a time stay in cache
    tiles = (_A @ products.flatten(1)).view(4, 4, batch, math.ceil(height / 4), -1, outputs)
    maps = tiles.permute(2, 3, 0, 4, 1, 5).flatten(3, 4).flatten(1, 2)
    return maps[:, :height, :width].permute(0, 3, 1, 2).clone(memory_format=torch.channels_last)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolved(_transformed(x), weight.permute(2, 3, 1, 0), x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        dx = _convolved(_transformed(dy), weight.flip(2, 3).permute(2, 3, 0, 1), x)
        d_products = (_A.T @ _tiles(dy, 0)).view(36, -1, len(weight))
        d_taps = x.new_zeros(9, weight[:, :, 0, 0].numel())
        for rows, spectrum, d_product in zip(
            _G.split(4), _transformed(x).split(4), d_products.split(4), strict=True
        ):
            d_taps.addmm_(rows.T, (d_product.mT @ spectrum).flatten(1))
        return dx, d_taps.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = _Convolution.apply(x, weight)
    return y if bias is None else y.add_(bias[:, None, None])
