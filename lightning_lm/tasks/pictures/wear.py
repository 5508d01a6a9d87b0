"""What printers, age and scanners do to print. A mask is white where there is ink, and `em` is its font size.

Every choice comes from the `random.Random` that is passed in.
"""

import random

import numpy as np
from PIL import Image, ImageChops, ImageFilter

from lightning_lm.tasks.pictures.augment import BILINEAR, compressed, texture


def dotted(bitmap: Image.Image, pitch: int, rng: random.Random) -> Image.Image:
    """Each pixel as a dot `pitch` pixels wide: a pin's round mark, or a thermal head's square."""
    offsets = (np.arange(pitch) + 0.5) / pitch - 0.5
    # Pins strike more often along a line than down it, so their dots may run together sideways.
    distance = np.hypot(offsets[:, None], offsets * rng.choice((1, 1, 0.6, 0)))
    radius = rng.choice((rng.uniform(0.35, 0.6), 1))
    dot = ((radius - distance) * pitch + 0.5).clip(0, 1)
    return Image.fromarray(np.kron(np.asarray(bitmap), dot / dot.max()).astype(np.uint8))


def faded(mask: Image.Image, em: float, rng: random.Random) -> Image.Image:
    """Ink that is weak in patches, in specks, or in the columns or rows of a worn print head."""
    fine = max(em / 14, 1)
    grain = rng.choice(((3 * em, em), (fine, fine), (2 * fine, 2 * fine), (fine, 9 * em), (40 * em, fine)))
    loss, spared = rng.uniform(0.4, 0.95), rng.uniform(0.2, 0.6)
    curve = 255 * (1 - loss * ((np.linspace(0, 1, 256) - spared) / (0.9 - spared)).clip(0, 1))
    return ImageChops.multiply(mask, texture("L", mask.size, grain, rng).point(curve.astype(int).tolist()))


def photocopied(mask: Image.Image, em: float, rng: random.Random) -> Image.Image:
    """Strokes that have swollen or thinned, with ragged edges and a few specks between them."""
    soft = np.asarray(mask.filter(ImageFilter.GaussianBlur(em * rng.uniform(0.01, 0.03))), np.float32)
    noise = np.asarray(texture("L", mask.size, (max(em / 20, 1),) * 2, rng), np.float32) / 255 - 0.5
    level = soft / max(soft.max(), 1) + rng.uniform(0.1, 0.5) * noise - rng.uniform(0.2, 0.5)
    return Image.fromarray((255 * (0.5 + rng.uniform(3, 12) * level).clip(0, 1)).astype(np.uint8))


def worn(mask: Image.Image, em: float, rng: random.Random) -> Image.Image:
    """Photocopying and fading, each by chance. Small print has too few pixels to survive the first."""
    if em > 17 and rng.random() < 0.35:
        mask = photocopied(mask, em, rng)
    return faded(mask, em, rng) if rng.random() < 0.45 else mask


def scanned(image: Image.Image, em: float, rng: random.Random) -> Image.Image:
    """Blur, noise and JPEG blocks, each by chance, and mild enough to leave a full stop visible."""
    if rng.random() < 0.5:
        image = image.filter(ImageFilter.GaussianBlur(em * rng.uniform(0.015, 0.055)))
    if rng.random() < 0.5:
        darkest, lightest = image.convert("L").getextrema()
        noise = texture("L", image.size, (rng.choice((1, 1, 2)),) * 2, rng).convert(image.mode)
        image = Image.blend(image, noise, rng.uniform(0.03, 0.2) * (lightest - darkest) / 255)  # type: ignore[operator]
    return compressed(image, rng.randint(25 if em > 15 else 50, 90)) if rng.random() < 0.5 else image


def askew(mask: Image.Image, rng: random.Random) -> Image.Image:
    """A line that its box does not quite follow."""
    return mask.rotate(rng.gauss(0, min(2, 7 * mask.height / mask.width)), BILINEAR, expand=True)


def colours_of_equal_brightness(rng: random.Random) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Ink and ground that differ in hue alone, or nearly, like red on green."""
    while True:
        ink, ground = (np.array([rng.randrange(256) for _ in "RGB"]) for _ in range(2))
        if abs((ink - ground) @ (0.299, 0.587, 0.114)) < 20 and np.abs(ink - ground).max() > 90:
            return tuple(ink.tolist()), tuple(ground.tolist())
