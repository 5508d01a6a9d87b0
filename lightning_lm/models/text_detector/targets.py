"""DBNet's target maps, and its loss."""

import math
from collections.abc import Sequence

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


def _paint(canvas: Image.Image, shape: shapely.Geometry, value: float) -> None:
    for part in shapely.get_parts(shape):
        if isinstance(part, shapely.Polygon) and not part.is_empty:
            ImageDraw.Draw(canvas).polygon(shapely.get_coordinates(part.exterior).ravel().tolist(), value)


def target_maps(marks: Sequence[Mark], size: tuple[int, int]) -> Tensor:
    """[3, H/2, W/2]: each pixel's share in a core, its weight, and its threshold (0 far from text)."""
    cores, weights, reach = Image.new("F", size), Image.new("F", size, 1), Image.new("F", size)
    whole = Image.new("F", size)
    unknown = []
    for mark in marks:
        shape = polygon(mark.points - 0.5)  # Pillow counts from the middles of pixels.
        thick = thickness(shape)
        if not mark.text or not THINNEST <= thick <= THICKEST:
            unknown.append(shape)
            continue
        around = shape.buffer(SHRINK * thick, join_style="mitre", mitre_limit=2)
        _paint(weights, around, min(1, math.sqrt(24 / thick)))  # or large text would outweigh the rest
        _paint(reach, around, SHRINK * thick)
        _paint(whole, shape, 1)
        _paint(cores, shape.buffer(-SHRINK * thick - 0.25, join_style="mitre"), 1)
    for shape in unknown:
        _paint(weights, shape, 0)
    core, weight, band, inside = (np.asarray(each.reduce(2)) for each in (cores, weights, reach, whole))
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
