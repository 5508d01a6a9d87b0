"""Patches of photographs that hold no text, to draw on and to show what is not text."""

import random
from collections.abc import Sequence

import numpy as np
from PIL import Image

from lightning_lm.tasks.pictures.annotations import MarkedPicture
from lightning_lm.tasks.pictures.augment import BILINEAR, texture

SIDE = 512  # Photographs are kept at this size at most,
KEPT = 1000  # and only so many.


class Backgrounds:
    def __init__(self, pictures: Sequence[MarkedPicture], mode: str) -> None:
        self.pictures, self.mode = pictures[:KEPT], mode
        self._opened: dict[int, tuple[Image.Image, np.ndarray]] = {}

    def _open(self, index: int) -> tuple[Image.Image, np.ndarray]:
        """The photograph, and the boxes [n, 4] around its text."""
        if index not in self._opened:
            picture = self.pictures[index]
            image = picture.image().convert(self.mode)
            width = image.width
            image.thumbnail((SIDE, SIDE))
            boxes = np.array([[*mark.points.min(0), *mark.points.max(0)] for mark in picture.marks])
            self._opened[index] = image, boxes.reshape(-1, 4) * image.width / width
        return self._opened[index]

    def patch(self, size: tuple[int, int], rng: random.Random) -> Image.Image:
        """Smooth noise stands in where no free patch is found."""
        for _ in range(12 if self.pictures else 0):
            image, boxes = self._open(rng.randrange(len(self.pictures)))
            scale = min(2 ** rng.uniform(-1.5, 1), image.width / size[0], image.height / size[1]) * 0.999
            width, height = size[0] * scale, size[1] * scale
            x, y = rng.uniform(0, image.width - width), rng.uniform(0, image.height - height)
            box = (x, y, x + width, y + height)
            if not ((boxes[:, :2] < box[2:]) & (boxes[:, 2:] > box[:2])).all(1).any():
                return image.resize(size, BILINEAR, box)
        return texture(self.mode, size, (2 ** rng.uniform(2, 7), 2 ** rng.uniform(2, 7)), rng)
