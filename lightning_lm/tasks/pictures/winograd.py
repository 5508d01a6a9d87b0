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

from lightning_lm.core.buffers import large_empty
from lightning_lm.torch_internals import blas_lacks_avx512

# By interpolation at 0, 1, -1, 1/2, -2 and infinity, which rounds less than the usual points do.
_POINTS = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.float64)
#: With fewer channels, to read and to train, or with fewer tiles, the transforms cost more than they save.
LEAST_CHANNELS, LEAST_TILES = (160, 64), 32


def _powers(count: int) -> Tensor:
    """[6, count]: a polynomial's coefficients to its values at the points."""
    return torch.cat([_POINTS[:, None] ** torch.arange(count), torch.eye(count)[-1:]])


_A = F.pad(_powers(4), (1, 1)).float()  # the zeros pass over a tile's border
_B = _powers(6).inverse().T.float()
_G = torch.kron(_powers(3), _powers(3)).float()


def is_faster(conv: nn.Conv2d, x: Tensor) -> bool:
    if x.device.type != "cpu" or torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    if blas_lacks_avx512():  # Torch's own convolution has it, and so makes up for the extra work.
        return False
    plain = (conv.kernel_size, conv.stride, conv.padding) == ((3, 3), (1, 1), (1, 1))
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    wide = min(conv.in_channels, conv.out_channels) >= LEAST_CHANNELS[torch.is_grad_enabled()]
    # To read a small batch, torch's own convolution makes better use of a second thread.
    least = LEAST_TILES if torch.is_grad_enabled() or torch.get_num_threads() == 1 else 4 * LEAST_TILES
    return plain and in_fp32 and wide and len(x) * (x.shape[2] // 4) * (x.shape[3] // 4) >= least


def _spectra(maps: Tensor, matrix: Tensor) -> Tensor:
    """[batch, C, H, W] to [36, tiles, C]."""
    from lightning_lm.tasks.pictures.tiles import gather  # numba is slow to import

    batch, channels, height, width = maps.shape
    spectra = large_empty(maps, batch * math.ceil(height / 4) * math.ceil(width / 4), 6, 6, channels)
    pixels = maps.detach().permute(0, 2, 3, 1).contiguous()
    gather(pixels.numpy(), matrix.contiguous().numpy(), spectra.numpy())
    return spectra.flatten(1, 2).transpose(0, 1)


def _maps(spectra: Tensor, matrix: Tensor, like: Tensor) -> Tensor:
    """The adjoint of `_spectra`."""
    from lightning_lm.tasks.pictures.tiles import scatter

    pixels = large_empty(like, len(like), *like.shape[2:], spectra.shape[2]).zero_()
    scatter(
        spectra.transpose(0, 1).unflatten(1, (6, 6)).numpy(), matrix.T.contiguous().numpy(), pixels.numpy()
    )
    return pixels.permute(0, 3, 1, 2).detach()  # autograd forbids changing a function's view in place


def _products(spectra: Tensor, kernels: Tensor) -> Tensor:
    """`spectra @ kernels`, with each tile's 36 rows together in memory."""
    products = large_empty(spectra, spectra.shape[1], 36, kernels.shape[2]).transpose(0, 1)
    for spectrum, kernel, product in zip(spectra, kernels, products, strict=True):
        torch.mm(spectrum, kernel, out=product)
    return products


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        spectra = _spectra(x, _B)
        kernels = large_empty(x, 36, *weight.shape[:2])
        torch.mm(_G, weight.permute(2, 3, 0, 1).reshape(9, -1), out=kernels.flatten(1))
        ctx.save_for_backward(spectra, kernels)
        return _maps(_products(spectra, kernels.mT), _A, x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        spectra, kernels = ctx.saved_tensors
        d_products = _spectra(dy, _A)
        d_taps = _G.T @ torch.bmm(d_products.mT, spectra, out=large_empty(dy, *kernels.shape)).flatten(1)
        d_weight = d_taps.view(3, 3, *kernels.shape[1:]).permute(2, 3, 0, 1)
        return _maps(_products(d_products, kernels), _B, dy), d_weight


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = _Convolution.apply(x, weight)
    return y if bias is None else y.add_(bias[:, None, None])
