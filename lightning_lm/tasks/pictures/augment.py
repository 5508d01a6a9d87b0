"""What a camera does to a word. Every choice comes from the `random.Random` that is passed in."""

import io
import math
import random

import numpy as np
from PIL import Image, ImageChops, ImageFilter, ImageOps

BILINEAR = Image.Resampling.BILINEAR


def random_view(width: float, height: float, rng: random.Random, strength: float = 1.0) -> np.ndarray:
    """A 3 x 3 homography about the origin for a word of this size: rotation, slant and perspective."""
    reach = min(1.0, 3.5 * height / width)  # A long word that turns far leaves its box nearly empty.
    angle = rng.gauss(0, strength * reach * rng.choice((0.01, 0.02, 0.04, 0.07, 0.2)))
    slant = rng.gauss(0, strength * rng.choice((0.02, 0.08, 0.22)))
    depth = rng.uniform(-0.5, 0.5) * strength / max(width, height) if rng.random() < 0.3 else 0
    cos, sin = math.cos(angle), math.sin(angle)
    return np.array([[cos, slant * cos - sin, 0], [sin, slant * sin + cos, 0], [depth, 0, 1]])


def photograph(
    image: Image.Image, view: np.ndarray, centre: tuple[float, float], box: tuple[float, ...]
) -> Image.Image:
    """The `box` (left, top, right, bottom) of `image` as seen through `view`, which acts about `centre`."""
    left, top, right, bottom = box
    size = (max(round(right - left), 2), max(round(bottom - top), 2))
    inverse = _shift(*centre) @ np.linalg.inv(view) @ _shift(left, top)
    return image.transform(
        size, Image.Transform.PERSPECTIVE, (inverse / inverse[2, 2]).ravel()[:8].tolist(), BILINEAR
    )


def bounds(points: np.ndarray, view: np.ndarray) -> tuple[float, float, float, float]:
    """The box around `points` [n, 2] as seen through `view`."""
    x, y, w = view[:, :2] @ points.T + view[:, 2:]
    x, y = (x / w).tolist(), (y / w).tolist()
    return min(x), min(y), max(x), max(y)


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])


def texture(mode: str, size: tuple[int, int], grain: tuple[float, float], rng: random.Random) -> Image.Image:
    """Smooth noise whose blobs are about `grain` pixels wide and high."""
    cells = (math.ceil(size[0] / grain[0]) + 1, math.ceil(size[1] / grain[1]) + 1)
    return Image.frombytes(mode, cells, rng.randbytes(cells[0] * cells[1] * len(mode))).resize(size, BILINEAR)


def degrade(image: Image.Image, rng: random.Random, strength: float = 1.0) -> Image.Image:
    """Uneven light, blur, low resolution, sensor noise and JPEG blocks, each by chance."""
    width, height = image.size
    if rng.random() < 0.3:
        light = texture("L", image.size, (rng.uniform(0.5, 4) * height, height), rng).convert(image.mode)
        image = Image.blend(image, ImageChops.multiply(image, light), rng.uniform(0.2, 0.8))
    softness = rng.random() / strength
    if softness < 0.35:
        radius = min(width, height) * rng.uniform(0.01, 0.06)
        image = image.filter(ImageFilter.GaussianBlur((radius * rng.uniform(0.5, 1.2), radius)))
    elif softness < 0.6 and height > 24:
        scale = rng.uniform(11, 24) / min(height, 45)
        image = image.resize((max(round(width * scale), 4), round(height * scale)), BILINEAR)
    if rng.random() < 0.45:
        grain = rng.choice((1, 1, 2, 3))
        darkest, lightest = image.convert("L").getextrema()
        contrast = (lightest - darkest) / 255  # type: ignore[operator]
        noise = texture(image.mode, image.size, (grain, grain), rng)
        image = Image.blend(image, noise, rng.uniform(0.02, 0.25) * contrast)
    return compressed(image, rng.randint(25, 80)) if rng.random() < 0.2 else image


def compressed(image: Image.Image, quality: int) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file, formats=["JPEG"])


def augment(image: Image.Image, rng: random.Random, height: int) -> Image.Image:
    """Another photograph of a real crop, for a model that reads images `height` pixels high."""
    scale = min(1.25 * height / image.height, 64 * height / image.width)
    w, h = max(round(image.width * scale), 2), max(round(image.height * scale), 2)
    image = image.resize((w, h), BILINEAR)
    if rng.random() < 0.8:
        view = random_view(w, h, rng, strength=0.7)
        left, top, right, bottom = bounds(np.array([[-w, -h], [w, -h], [w, h], [-w, h]]) / 2, view)
        dx, dy = (min(w, h) * rng.uniform(-0.04, 0.18) for _ in range(2))
        ex, ey = (min(w, h) * rng.uniform(-0.04, 0.18) for _ in range(2))
        pixels = np.asarray(image)
        pixels = np.pad(pixels, [(h, h), (h, h), (0, 0)][: pixels.ndim], mode="edge")
        box = (left - dx, top - dy, right + ex, bottom + ey)
        image = photograph(Image.fromarray(pixels), view, (w / 2 + h, h / 2 + h), box)
    if rng.random() < 0.3:
        image = ImageOps.invert(image)
    if rng.random() < 0.5:
        curve = 255 * np.linspace(0, 1, 256) ** math.exp(rng.uniform(-0.7, 0.7))
        image = image.point(curve.astype(int).tolist() * len(image.mode))
    return degrade(image, rng, strength=0.6)
