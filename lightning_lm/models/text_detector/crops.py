"""The square crops that a detector is trained on. Each depends only on the `rng` passed in."""

import math
import random
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from lightning_lm.models.text_detector.pages import Canvas, draw_page
from lightning_lm.models.text_detector.targets import thickness
from lightning_lm.tasks.pictures.annotations import Mark, MarkedPicture
from lightning_lm.tasks.pictures.augment import BILINEAR, texture
from lightning_lm.tasks.pictures.boxes import polygon
from lightning_lm.tasks.pictures.styles import SyntheticText

Crop = tuple[Image.Image, list[Mark]]


def real_crop(picture: MarkedPicture, side: int, rng: random.Random) -> Crop:
    """Most crops are near a word, and show it at 12 to 80 pixels, unless that is far from its own size."""
    image = picture.image().convert("RGB")
    centre, scale = np.array([rng.random(), rng.random()]) * image.size, 2 ** rng.uniform(-1, 0.8)
    readable = [mark for mark in picture.marks if mark.text]
    if readable and rng.random() < 0.7:
        word = rng.choice(readable)
        thick = max(thickness(polygon(word.points)), 1)
        scale = min(max(thick * scale, 12), 80) / thick
        centre = word.points.mean(0) + np.array([rng.uniform(-0.4, 0.4) for _ in range(2)]) * side / scale
    reach = np.minimum(side / scale, image.size) / 2
    centre = centre.clip(reach, image.size - reach)
    crop, marks = _view(
        (image, picture.marks), side, centre, scale, _angle(rng, 0.15), rng.uniform(0.8, 1.25)
    )
    if rng.random() < 0.5:
        crop = Image.merge("RGB", rng.sample(crop.split(), 3))
    if rng.random() < 0.15:
        crop = ImageOps.invert(crop)
    return _photographed(crop, rng), marks


def synthetic_crop(text: SyntheticText, side: int, rng: random.Random) -> Crop:
    if rng.random() < 0.45:
        canvas = Canvas(text, text.backgrounds.patch((side, side), rng), rng)
        for _ in range(rng.randint(1, 6)):
            canvas.sign()
        return _photographed(canvas.image, rng), canvas.marks
    size = (round(side * rng.uniform(1.1, 1.8)), round(side * 1.1))
    canvas = draw_page(text, size, rng, hinted=rng.random() < 0.12)
    centre = np.array([rng.randint(side // 2, each - side // 2) for each in size], float)
    on_paper = rng.random() < 0.45
    crop, marks = _view(
        (canvas.image, canvas.marks), side, centre, 1, _angle(rng, 0.06) if on_paper else 0, 1
    )
    return (_photographed(crop, rng) if on_paper else crop), marks


def _angle(rng: random.Random, usual: float) -> float:
    (turn,) = rng.choices((0, rng.choice((-1, 1)) * math.pi / 2, rng.uniform(-1, 1)), (85, 7, 8))
    return turn + rng.gauss(0, usual)


def _view(
    source: tuple[Image.Image, Sequence[Mark]],
    side: int,
    centre: np.ndarray,
    scale: float,
    angle: float,
    stretch: float,
) -> Crop:
    image, marks = source
    cos, sin = math.cos(angle), math.sin(angle)
    forward = scale * np.array([[cos, -sin], [sin, cos]]) * (stretch, 1)
    moved = [Mark(mark.text, (mark.points - centre) @ forward.T + side / 2) for mark in marks]
    factor = max(int(1.4 / scale), 1)  # A transform does not smooth what it shrinks.
    back = np.linalg.inv(forward)
    matrix = np.column_stack([back, centre - back @ (side / 2, side / 2)]) / factor
    image = image.reduce(factor)
    crop = image.transform(
        (side, side),
        Image.Transform.AFFINE,
        matrix.ravel().tolist(),
        BILINEAR,
        fillcolor=image.getpixel((0, 0)),
    )
    return crop, [
        mark for mark in moved if (mark.points.max(0) > 0).all() and (mark.points.min(0) < side).all()
    ]


def _photographed(image: Image.Image, rng: random.Random) -> Image.Image:
    """Other light, and by chance no colour, blur or noise."""
    gain, gamma = rng.uniform(0.5, 1.1), 2 ** rng.uniform(-0.6, 0.6)
    curve = (np.linspace(0, 1, 256) ** gamma * gain + rng.uniform(0, 1) * (1 - gain)).clip(0, 1)
    image = image.point((255 * curve).astype(int).tolist() * 3)
    if rng.random() < 0.2:
        image = ImageEnhance.Color(image).enhance(rng.choice((0, 0.4)))
    if rng.random() < 0.2:
        image = image.filter(ImageFilter.BoxBlur(rng.uniform(0.3, 1.2)))
    if rng.random() < 0.3:
        grain = rng.choice((1, 2, 120))
        noise = texture("L", image.size, (grain, grain), rng).convert("RGB")
        image = Image.blend(image, noise, rng.uniform(0.03, 0.35 if grain > 2 else 0.12))
    return image
