"""The square crops that a detector is trained on. Each depends only on the `rng` passed in."""

import math
import random
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from lightning_lm.models.text_detector.canvas import Canvas, Colour, colour
from lightning_lm.models.text_detector.pages import Page, draw_page
from lightning_lm.models.text_detector.targets import thickness
from lightning_lm.tasks.pictures import wear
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
    angle, stretch, shear = _angle(rng, 0.15), rng.uniform(0.8, 1.25), rng.gauss(0, 0.08)
    crop, marks = _view((image, picture.marks), side, centre, scale, angle, stretch, shear)
    if rng.random() < 0.5:
        crop = Image.merge("RGB", rng.sample(crop.split(), 3))
    if rng.random() < 0.15:
        crop = ImageOps.invert(crop)
    return _photographed(crop, rng), marks


def synthetic_crop(text: SyntheticText, side: int, rng: random.Random) -> Crop:
    """Signs on a photograph, a screen, or paper."""
    kind = rng.random()
    if kind < 0.2:
        canvas = Canvas(text, text.backgrounds.patch((side, side), rng), rng)
        for _ in range(rng.randint(1, 6)):
            canvas.sign()
        return _photographed(canvas.image, rng), canvas.marks
    if kind > 0.52:
        return _paper(text, side, rng)
    size = (round(side * rng.uniform(1, 1.5)), side)
    canvas = draw_page(text, size, rng, hinted=rng.random() < 0.15)
    centre = np.array([rng.randint(side // 2, each - side // 2) for each in size], float)
    if kind < 0.45:
        return _view((canvas.image, canvas.marks), side, centre, 1, 0, 1)
    # From afar, print that is too small to read must not be taken for a large word.
    scale = rng.uniform(0.15, 0.4) if kind < 0.475 else 1
    crop, marks = _view((canvas.image, canvas.marks), side, centre, scale, _angle(rng, 0.06), 1)
    return _photographed(crop, rng), [mark for mark in marks if thickness(polygon(mark.points)) > 5]


def _paper(text: SyntheticText, side: int, rng: random.Random) -> Crop:
    """Print in one ink, which is worn, and then scanned or photographed."""
    till = rng.random() < 0.6
    pitch = rng.choice((1, 1, 2, 3)) if till else 1  # of a coarse print head's dots
    size, em = rng.randint(10, 15) * pitch, round(12 * 3.5 ** rng.random())
    em, size = (max(em, 16), size) if pitch > 1 else (em, em)
    scale, stretch = em / size, rng.triangular(0.6, 1.4, 0.8) if till else rng.uniform(0.9, 1.1)
    shape = (
        round(side * rng.uniform(0.9, 1.5) / scale / stretch / pitch),
        round(side * 1.05 / scale / pitch),
    )
    page = Page(text, Image.new("RGB", shape, "black"), rng)
    page.till = till
    page.layout((0, 0, *shape), (0, 0, 0), (255, 255, 255), size // pitch)
    mask = page.image.convert("L")
    if pitch > 1:
        mask = wear.dotted(mask.point(lambda value: 255 * (value > 80)), pitch, rng)
    marks = [Mark(mark.text, mark.points * pitch) for mark in page.marks]
    ink = wear.worn(mask, size, rng)
    if rng.random() < 0.1:  # The other side shows through.
        ink = ImageChops.lighter(ink, ImageOps.mirror(mask).point(lambda value: value // 9))
    light = rng.choice((255, rng.uniform(170, 255)))
    image = Image.new("RGB", mask.size, colour(rng, light))
    image.paste(colour(rng, (light - 70) * rng.random() ** 2), None, ink)
    if rng.random() < 0.12:  # a pen's stroke, or a stamp's edge
        x, y, reach = rng.uniform(0, image.width), rng.uniform(0, image.height), rng.uniform(1, 5) * size
        ring = (x - 2 * reach, y - reach, x + 2 * reach, y + reach)
        ImageDraw.Draw(image).arc(ring, rng.uniform(0, 360), rng.uniform(0, 360), colour(rng, 90), 2)
    centre = np.array(image.size) * (rng.uniform(0.35, 0.65), 0.5)
    desk = rng.choice((None, colour(rng, rng.uniform(0, 255))))
    crop, marks = _view(
        (image, marks), side, centre, scale, _angle(rng, 0.03), stretch, rng.gauss(0, 0.04), desk
    )
    for _ in range(rng.choice((0, 0, 1, 2))):
        crop = _shaded(crop, rng)
    return wear.scanned(crop, em, rng), marks


def _shaded(image: Image.Image, rng: random.Random) -> Image.Image:
    """A shadow's edge, or a fold, crosses the image."""
    angle, cells = rng.uniform(0, 2 * math.pi), np.linspace(-1, 1, 64, dtype=np.float32)
    across = math.cos(angle) * cells + math.sin(angle) * cells[:, None] + rng.uniform(-0.7, 0.7)
    shade = (across * 60 ** rng.random()).clip(0, 1) * np.exp(-abs(across) * rng.choice((0, 3, 20)))
    light = Image.fromarray((255 * (1 - rng.uniform(0.15, 0.6) * shade)).astype(np.uint8))
    return ImageChops.multiply(image, light.resize(image.size, BILINEAR).convert("RGB"))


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
    shear: float = 0,
    beyond: Colour | None = None,
) -> Crop:
    image, marks = source
    cos, sin = math.cos(angle), math.sin(angle)
    forward = scale * np.array([[cos, -sin], [sin, cos]]) @ [[stretch, shear], [0, 1]]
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
        fillcolor=beyond or image.getpixel((0, 0)),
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
