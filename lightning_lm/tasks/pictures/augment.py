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


def steep_view(width: float, height: float, rng: random.Random, strength: float = 1.0) -> np.ndarray:
    """`random_view`, and at times from the side: the line then climbs, while its stems stay upright."""
    view = random_view(width, height, rng, strength)
    if rng.random() < 0.25:
        view[1, 0] += rng.gauss(0, 0.2 * strength * min(1.0, 3.5 * height / width))
    return view


def arched(image: Image.Image, points: np.ndarray, arc: float) -> tuple[Image.Image, np.ndarray]:
    """The picture bent so that `points` [n, 2] span `arc` radians, and their new places. Below 0 it sags."""
    centre, (width, height) = (points.min(0) + points.max(0)) / 2, np.ptp(points, axis=0)
    sign, radius = math.copysign(1, arc), max(width / abs(arc), 1.2 * height)
    angle, reach = (points[:, 0] - centre[0]) / radius, radius - sign * (points[:, 1] - centre[1])
    points = np.stack([reach * np.sin(angle), -sign * reach * np.cos(angle)], 1)  # about the circle's centre
    low, cell = points.min(0) - 0.6 * height, max(round(height / 2), 8)
    columns, rows = np.ceil((points.max(0) + 0.6 * height - low) / cell).astype(int).tolist()
    x, y = np.meshgrid(low[0] + cell * np.arange(columns + 1), low[1] + cell * np.arange(rows + 1))
    source = centre + np.stack([radius * np.arctan2(x, -sign * y), sign * (radius - np.hypot(x, y))], 2)
    quads = np.concatenate([source[:-1, :-1], source[1:, :-1], source[1:, 1:], source[:-1, 1:]], 2).tolist()
    mesh = [
        ((j * cell, i * cell, (j + 1) * cell, (i + 1) * cell), quads[i][j])
        for i, j in np.ndindex(rows, columns)
    ]
    return image.transform((columns * cell, rows * cell), Image.Transform.MESH, mesh, BILINEAR), points - low


def shaken(image: Image.Image, rng: random.Random) -> Image.Image:
    """A camera that moved, or that let in too much light, each by chance."""
    if rng.random() < 0.12:
        dx, dy = (round(rng.gauss(0, min(image.size) * share)) for share in (0.05, 0.03))
        image = Image.blend(image, ImageChops.offset(image, dx, dy), rng.uniform(0.3, 0.5))
    if rng.random() < 0.08:
        glow = image.filter(ImageFilter.BoxBlur(min(image.size) * rng.uniform(0.02, 0.08)))
        image = ImageChops.screen(image, glow)
    return image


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
        pixels = np.asarray(image)
        image = Image.fromarray(np.pad(pixels, [(h, h), (h, h), (0, 0)][: pixels.ndim], mode="edge"))
        outline = np.array([(h + x, h + y) for x in np.linspace(0, w, 5) for y in (0, h)])
        if 2 * h < w < 8 * h and rng.random() < 0.15:
            image, outline = arched(image, outline, rng.choice((-1, 1)) * rng.uniform(0.3, 1.4))
        view, (x, y) = steep_view(w, h, rng, strength=0.7), outline.mean(0)
        left, top, right, bottom = bounds(outline - (x, y), view)
        a, b, c, d = (min(w, h) * rng.uniform(-0.04, 0.18) for _ in range(4))
        image = photograph(image, view, (x, y), (left - a, top - b, right + c, bottom + d))
    if rng.random() < 0.3:
        image = ImageOps.invert(image)
    if rng.random() < 0.5:
        curve = 255 * np.linspace(0, 1, 256) ** math.exp(rng.uniform(-0.7, 0.7))
        image = image.point(curve.astype(int).tolist() * len(image.mode))
    return degrade(image, rng, strength=0.6)
