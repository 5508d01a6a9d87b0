"""DBNet's target maps, and its loss."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import shapely
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from scipy.ndimage import distance_transform_edt
from torch import Tensor

from lightning_lm.models.text_detector.regions import SHRINK
from lightning_lm.tasks.pictures.annotations import Mark
from lightning_lm.tasks.pictures.boxes import polygon

THINNEST, THICKEST = 7, 150  # In pixels. Other text counts neither way.


def thickness(shape: shapely.Geometry) -> float:
    """The shorter side of the rectangle with the same area and perimeter. It holds for bent text too."""
    half = shape.length / 2
    return (half - math.sqrt(max(half**2 - 4 * shape.area, 0))) / 2


def _painted(size: tuple[int, int], ground: float, shapes: Iterable, values: Iterable[float]) -> np.ndarray:
    """At half the size."""
    draw, values = ImageDraw.Draw(canvas := Image.new("F", size, ground)), list(values)
    parts, owners = shapely.get_parts(np.array(list(shapes), object), return_index=True)
    for ring, owner in zip(shapely.get_exterior_ring(parts), owners, strict=True):
        if len(points := shapely.get_coordinates(ring)):
            draw.polygon(points.ravel().tolist(), float(values[owner]))
    return np.asarray(canvas.reduce(2))


def target_maps(marks: Sequence[Mark], size: tuple[int, int]) -> Tensor:
    """[3, H/2, W/2]: each pixel's share in a core, its weight, and its threshold (0 far from text)."""
    shapes = np.array([polygon(mark.points) for mark in marks], object)
    thick = np.array([thickness(shape) for shape in shapes])
    known = np.array([bool(mark.text) for mark in marks], bool) & (thick >= THINNEST) & (thick <= THICKEST)
    shapes, unknown, thick = shapes[known], shapes[~known], thick[known]
    around = shapely.buffer(shapes, SHRINK * thick, join_style="mitre", mitre_limit=2)
    shares = np.sqrt(24 / thick).clip(max=1)  # or large text would outweigh the rest
    # Pillow paints every pixel that an outline passes through, which adds half a pixel on each side.
    core = _painted(size, 0, shapely.buffer(shapes, -SHRINK * thick - 0.5, join_style="mitre"), thick > 0)
    weight = _painted(size, 1, [*around, *unknown], [*shares, *[0] * len(unknown)])
    band, inside = _painted(size, 0, around, SHRINK * thick), _painted(size, 0, shapes, thick > 0)
    # The threshold rises from 0.3 to 0.7 at the outline, over the distance by which that was shrunk.
    distance = 2 * distance_transform_edt(inside > 0.5) + 2 * distance_transform_edt(inside <= 0.5) - 1
    threshold = (0.3 + 0.4 * (1 - distance / band.clip(1)).clip(0, 1)) * (band > 0)
    return torch.from_numpy(np.stack([core, weight, threshold]).astype(np.float32))


def detection_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """5 x cross-entropy of the core + 10 x L1 of the threshold + Dice of their differentiable comparison."""
    logits = logits.float()
    core, weight, threshold = targets.unbind(1)
    errors = F.binary_cross_entropy_with_logits(logits[:, 0], core, reduction="none") * weight
    positive = (core > 0) & (weight > 0)
    # Only the hardest negatives count: three for each positive, and some where there is no text at all.
    count = (3 * positive.sum()).clamp(min=core.numel() // 50)
    negatives = errors.masked_fill(positive, 0).flatten().topk(core.numel() // 4).values
    hardest = torch.arange(len(negatives), device=count.device) < count
    entropy = ((errors * positive).sum() + (negatives * hardest).sum()) / (positive.sum() + hardest.sum())
    probability, level = logits.sigmoid().unbind(1)
    near = (threshold > 0) * weight
    distance = ((level - threshold).abs() * near).sum() / (near.sum() + 1)
    binary = torch.sigmoid(50 * (probability - level))
    dice = 1 - 2 * (binary * core * weight).sum() / (((binary + core) * weight).sum() + 1)
    return 5 * entropy + 10 * distance + dice
