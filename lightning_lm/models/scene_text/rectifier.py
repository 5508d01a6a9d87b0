"""Stage 1: a thin-plate spline that straightens slanted and curved words (Shi et al., 2016)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.tasks.pictures.layers import ConvUnit, halve, initialise


def spline_basis(points: int, height: int, width: int) -> Tensor:
    """[height * width, points]: each output pixel's source position is linear in the control points."""
    x = torch.linspace(-1, 1, points // 2, dtype=torch.float64, device="cpu")
    anchors = torch.cat([torch.stack([x, torch.full_like(x, y)], 1) for y in (-1, 1)])

    def terms(positions: Tensor, epsilon: float) -> Tensor:
        r = (positions[:, None] - anchors).norm(dim=2)
        return torch.cat([r.new_ones(len(r), 1), positions, torch.xlogy(r**2, r + epsilon)], 1)

    # Three more equations keep the radial weights free of any affine part.
    constraints = F.pad(torch.cat([anchors.T, x.new_ones(1, points)]), (3, 0))
    system = torch.cat([terms(anchors, 0), constraints])
    rows, columns = ((2 * torch.arange(n).to(x) + 1) / n - 1 for n in (height, width))
    pixels = torch.cartesian_prod(rows, columns).flip(1)
    return (terms(pixels, 1e-6) @ torch.linalg.inv(system)[:, :points]).float()


class ThinPlateSpline(nn.Module):
    """Images to images of the same size, resampled along predicted control points."""

    def __init__(self, in_channels: int, height: int, width: int, points: int = 20) -> None:
        super().__init__()
        self.convs = nn.Sequential(
            ConvUnit(in_channels, 64, pool=halve()),
            ConvUnit(64, 128, pool=halve()),
            ConvUnit(128, 256, pool=halve()),
            ConvUnit(256, 512),
        )
        self.hidden = nn.Linear(512, 256)
        self.points = nn.Linear(256, 2 * points)
        initialise(self)
        x = torch.linspace(-1, 1, points // 2)
        start = torch.stack([x.repeat(2), torch.cat([-(x + 1) / 2, (1 - x) / 2])], 1)
        with torch.no_grad():
            self.points.weight.zero_()
            self.points.bias.copy_(start.flatten())
        # Not a buffer, which casting the model to half precision would round.
        self.basis = spline_basis(points, height, width)
        self.size = (height, width)

    def forward(self, images: Tensor) -> Tensor:
        hidden = self.hidden(self.convs(images).mean((2, 3))).relu()
        with torch.autocast(images.device.type, enabled=False):  # A 16-bit grid is off by whole pixels.
            points = F.linear(hidden.float(), self.points.weight.float(), self.points.bias.float())
            grid = self.basis.to(points.device) @ points.unflatten(1, (-1, 2))  # [batch, pixels, 2]
            grid = grid.unflatten(1, self.size)
            sampled = F.grid_sample(images.float(), grid, padding_mode="border", align_corners=True)
        return sampled.to(images.dtype)
