"""From a picture to boxes: scaling it, running a DBNet, and growing each core back to its text."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image

from lightning_lm.tasks.pictures.boxes import areas_of, box_around, grown, shared_areas, size_of
from lightning_lm.tasks.pictures.components import blobs
from lightning_lm.tasks.pictures.pixels import scaled_batch
from lightning_lm.tasks.pictures.reading import MARGIN, MAX_PIXELS, Region

STRIDE = 32  # A picture's sides are multiples of this.
SHRINK = 0.25  # A core lies this share of the text's thickness inside its outline.
ZOOM = 2.5  # between the scales that a picture is searched at
SMALL = 14  # Lines that are thinner than this many pixels start to be missed.
SURE = 0.75  # a region's score


@dataclass(frozen=True)
class Finder:
    """`probabilities` is the network: from a batch [1, 3, H, W] to each pixel's chance to be in a core."""

    probabilities: Callable[[np.ndarray], np.ndarray]
    edge: float = 0.4  # the probability at which a core ends
    least_score: float = 0.6  # of a core's mean probability

    def __call__(self, image: Image.Image, max_pixels: int = MAX_PIXELS) -> list[Region]:
        """Large text is found in smaller copies of the picture, where the network can see all of it."""
        regions, scale = self.finest(image, max_pixels)
        while min(image.size) * (scale := scale / ZOOM) > 48:
            coarse = self.at_scale(image, scale, max_pixels)
            regions = _merged(regions, [each for each in coarse if min(size_of(each.box)) * scale > 20])
        return regions

    def finest(self, image: Image.Image, max_pixels: int) -> tuple[list[Region], float]:
        """Also gives their scale, which is doubled if shrinking has left small print or none."""
        # Padding can make a thin image much larger, so it counts too.
        scale = min(1, math.sqrt(max_pixels / math.prod(image.size)), max_pixels / STRIDE / max(image.size))
        regions = self.at_scale(image, scale, max_pixels)
        if scale < 1 and np.quantile([min(size_of(each.box)) for each in regions] or 0, 0.25) * scale < SMALL:
            regions = self.at_scale(image, scale := min(2 * scale, 1), max_pixels)
        return regions, scale

    def margin(self, box: np.ndarray, area: int) -> float:
        """How far the text reaches beyond its core. A bent core is thinner than its box."""
        return area / max(size_of(box)) * SHRINK / (1 - 2 * SHRINK)

    def at_scale(self, image: Image.Image, scale: float, max_pixels: int = MAX_PIXELS) -> list[Region]:
        width, height = (max(round(side * scale), 1) for side in image.size)
        pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR).convert("RGB"))
        ground = np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
        size = (STRIDE * math.ceil(width / STRIDE), STRIDE * math.ceil(height / STRIDE))
        canvas = Image.new("RGB", size, tuple(ground.astype(int).tolist()))
        canvas.paste(Image.fromarray(pixels))
        probabilities = self._in_tiles(np.asarray(canvas), max_pixels)[:height, :width]
        regions = []
        for rows, columns, core in blobs(probabilities > self.edge):
            score = float(probabilities[rows, columns][core].mean())
            if score < self.least_score or min(core.shape) < 3:
                continue
            origin, zoom = np.array([columns.start, rows.start]), (image.width / width, image.height / height)
            box = box_around(_outline(core) + origin)
            if core.size < 1.12 * math.prod(size_of(box)):  # A short core's round corners suggest a slant.
                box = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float) * core.shape[::-1] + origin
            band = _band(core, box - origin)
            box = grown(box, self.margin(box, int(core.sum())))
            regions.append(Region(box * zoom, score, None if band is None else (band + origin) * zoom))
        return regions

    def _in_tiles(self, pixels: np.ndarray, max_pixels: int) -> np.ndarray:
        """[H, W] from [H, W, 3]. Tiles overlap, as the network needs to see round each pixel."""
        height, width = pixels.shape[:2]
        if height * width <= 1.1 * max_pixels:  # Padding adds a little.
            return self.probabilities(scaled_batch([pixels]))[0, 0]
        side = math.isqrt(max_pixels) // STRIDE * STRIDE
        margin = min(side // 4 // STRIDE, 3) * STRIDE
        result, step = np.empty((height, width), np.float32), side - 2 * margin
        for y, x in product(range(0, height, step), range(0, width, step)):
            top, left = max(y - margin, 0), max(x - margin, 0)
            tile = self.probabilities(scaled_batch([pixels[top : top + side, left : left + side]]))[0, 0]
            result[y : y + step, x : x + step] = tile[y - top :, x - left :][:step, :step]
        return result


def _outline(core: np.ndarray) -> np.ndarray:
    """The corners of the first and the last pixel in each row."""
    rows = np.arange(len(core))
    ends = core.argmax(1), core.shape[1] - core[:, ::-1].argmax(1)
    return np.concatenate([np.stack([x, rows + below], 1) for x in ends for below in (0, 1)]).astype(float)


def _band(core: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    """If the core is bent, points along the top and the bottom of its text, whose middle is a cubic."""
    width, height = size_of(box)
    if core.sum() > 0.7 * width * height or width < height:
        return None
    axes = np.array([box[1] - box[0], box[3] - box[0]]) / [[width], [height]]
    u, v = axes @ (np.argwhere(core)[:, ::-1] + 0.5).T
    curve = np.polynomial.Polynomial.fit(u, v, min(3, int(width) // 8))
    us = np.linspace(u.min(), u.max(), 9)
    middle = np.column_stack([us, curve(us)]) @ axes
    along = np.gradient(middle, axis=0)
    along /= np.hypot(*along.T)[:, None]
    thick = core.sum() / np.hypot(*np.diff(middle, axis=0).T).sum() / (1 - 2 * SHRINK)
    middle[[0, -1]] += along[[0, -1]] * [[-1], [1]] * (SHRINK + MARGIN) * thick
    down = along[:, ::-1] * (-1, 1) * (0.5 + MARGIN) * thick
    return np.stack([middle - down, middle + down], 1)


def _merged(fine: list[Region], coarse: list[Region]) -> list[Region]:
    """A coarse region replaces the fine ones within it, unless they fill it and are as sure.

    From afar a list or a column looks like one word. So two sure lines, or three sure words, always stay.
    """
    boxes = [region.box for region in fine]
    shared = shared_areas([region.box for region in coarse], boxes)
    within = shared > 0.5 * areas_of(boxes)
    scores = np.array([region.score for region in fine])
    is_line = np.array([max(size) > 2 * min(size) for size in map(size_of, boxes)], bool)
    is_list = within @ ((scores > SURE) * np.where(is_line, 1 / 2, 1 / 3)) > 0.99
    added, replaced = [], np.zeros(len(fine), bool)
    for n in np.flatnonzero(~is_list):
        filled = min(shared[n].sum() / math.prod(size_of(coarse[n].box)) / 0.75, 1)
        if filled * (shared[n] @ scores) / max(shared[n].sum(), 1e-6) < coarse[n].score:
            added.append(coarse[n])
            replaced |= within[n]
    return [region for region, gone in zip(fine, replaced, strict=True) if not gone] + added
