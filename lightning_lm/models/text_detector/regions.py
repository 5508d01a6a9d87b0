"""From a picture to boxes: scaling it, running a DBNet, and growing each core back to its text."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from lightning_lm.tasks.pictures.boxes import areas_of, box_around, grown, shared_areas, size_of
from lightning_lm.tasks.pictures.pixels import scaled_batch
from lightning_lm.tasks.pictures.reading import MAX_PIXELS, Region

STRIDE = 32  # A picture's sides are multiples of this.
SHRINK = 0.25  # A core lies this share of the text's thickness inside its outline.
ZOOM = 2.5  # between the scales that a picture is searched at


@dataclass(frozen=True)
class Finder:
    """`probabilities` is the network: from a batch [1, 3, H, W] to each pixel's chance to be in a core."""

    probabilities: Callable[[np.ndarray], np.ndarray]
    edge: float = 0.4  # the probability at which a core ends
    least_score: float = 0.6  # of a core's mean probability

    def __call__(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]:
        """Large text is found in smaller copies of the picture, where the network can see all of it."""
        scale = fitting_scale(image, max_pixels)
        regions = self.at_scale(image, scale)
        while min(image.size) * (scale := scale / ZOOM) > 48:
            large = [each for each in self.at_scale(image, scale) if min(size_of(each.box)) * scale > 20]
            regions = _merged(regions, large)
        return regions

    def margin(self, box: np.ndarray, area: int) -> float:
        """How far the text reaches beyond its core. A bent core is thinner than its box."""
        return area / max(size_of(box)) * SHRINK / (1 - 2 * SHRINK)

    def at_scale(self, image: Image.Image, scale: float) -> list[Region]:
        width, height = (max(round(side * scale), 1) for side in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR).convert("RGB"))
        ground = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
        size = (STRIDE * math.ceil(width / STRIDE), STRIDE * math.ceil(height / STRIDE))
        canvas = Image.new("RGB", size, tuple(ground.astype(int).tolist()))
        canvas.paste(Image.fromarray(pixels))
        probabilities = self.probabilities(scaled_batch([np.asarray(canvas)]))[0, 0, :height, :width]
        labels, _ = ndimage.label(probabilities > self.edge)
        regions = []
        for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
            core = labels[rows, columns] == label
            score = float(probabilities[rows, columns][core].mean())
            if score < self.least_score or min(core.shape) < 3:
                continue
            box = box_around(_outline(core) + np.array([columns.start, rows.start]))
            box = grown(box, self.margin(box, int(core.sum())))
            regions.append(Region(box * (image.width / width, image.height / height), score))
        return regions


def fitting_scale(image: Image.Image, max_pixels: int) -> float:
    """Padding can make a thin picture much larger, so it counts too."""
    scale = math.sqrt(max_pixels / (image.width * image.height))
    return min(1, scale, max_pixels / STRIDE / max(image.size))


def _outline(core: np.ndarray) -> np.ndarray:
    """The corners of the first and the last pixel in each row."""
    rows = np.arange(len(core))
    ends = core.argmax(1), core.shape[1] - core[:, ::-1].argmax(1)
    return np.concatenate([np.stack([x, rows + below], 1) for x in ends for below in (0, 1)]).astype(float)


def _merged(fine: list[Region], coarse: list[Region]) -> list[Region]:
    """A coarse region replaces the fine ones within it, unless they fill it and are as sure."""
    boxes = [region.box for region in fine]
    shared = shared_areas([region.box for region in coarse], boxes)
    within = shared > 0.5 * areas_of(boxes)
    scores = np.array([region.score for region in fine])
    added, replaced = [], np.zeros(len(fine), bool)
    for region, overlap, inner, area in zip(
        coarse, shared, within, areas_of([region.box for region in coarse]), strict=True
    ):
        if min(overlap.sum() / area / 0.75, 1) * (overlap @ scores) / max(overlap.sum(), 1e-6) < region.score:
            added.append(region)
            replaced |= inner
    return [region for region, gone in zip(fine, replaced, strict=True) if not gone] + added
