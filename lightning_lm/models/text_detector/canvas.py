"""A picture to write on, which keeps the marks of its lines."""

import math
import random
from collections.abc import Iterable
from itertools import islice

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter
from scipy.ndimage import map_coordinates

from lightning_lm.tasks.pictures.annotations import Mark
from lightning_lm.tasks.pictures.augment import BILINEAR
from lightning_lm.tasks.pictures.fonts import Font, Glyph
from lightning_lm.tasks.pictures.styles import SyntheticText

Colour = tuple[int, ...]
NARROWEST = 0.85  # In ems. The core of a lone 1 would otherwise be too thin to learn.


def colour(rng: random.Random, grey: float) -> Colour:
    spread = rng.choice((0, 0, 10, 50))
    return tuple(min(max(round(grey + rng.gauss(0, spread)), 0), 255) for _ in range(3))


def ink_for(ground: Colour, rng: random.Random) -> Colour:
    grey = 0.3 * ground[0] + 0.59 * ground[1] + 0.11 * ground[2]
    far = 0 if grey > 128 else 255
    return colour(rng, grey + (far - grey) * (1 - 0.65 * rng.random() ** 2))


class Canvas:
    """An RGB picture, and the marks of what has been written on it.

    With `hinted`, text is set at its own size. That takes ten times as long as scaling cached glyphs.
    """

    def __init__(
        self, text: SyntheticText, image: Image.Image, rng: random.Random, hinted: bool = False
    ) -> None:
        self.text, self.image, self.rng, self.hinted = text, image, rng, hinted
        self.draw = ImageDraw.Draw(image)
        self.marks: list[Mark] = []

    def typeset(self, words: str, font: Font, size: int, tracking: float = 0) -> Glyph:
        if self.hinted and not tracking:
            return font.at_size(size).render(words)
        base, pen = self.text.fonts.size, 4.0
        width = font.length(words) + base * (tracking * len(words) + 1)
        mask = Image.new("L", (round(width), 2 * base))
        for glyph in map(font.glyph, words):
            mask.paste(255, (round(pen) + glyph.left, 3 * base // 2 + glyph.top), glyph.mask)
            pen += glyph.advance + tracking * base
        mask = mask.resize((max(round(width * size / base), 1), 2 * size), BILINEAR)
        ink = mask.getbbox() or (0, 0, 1, 1)
        return Glyph(mask.crop(ink), 0, ink[1] - round(1.5 * size), 0)

    def fitted(self, tokens: Iterable[str], font: Font, ems: float) -> str:
        """As many of the tokens as fit in that width. It may be none."""
        words = ""
        for token in filter(font.draws, islice(tokens, 40)):
            if font.length(longer := f"{words} {token}".strip()) < ems * self.text.fonts.size:
                words = longer
            elif words:
                break
        return words

    def write(self, words: str, line: Glyph, size: int, x: int, baseline: int, ink: Colour) -> None:
        self.image.paste(ink, (x, baseline + line.top), line.mask)
        margin = max((NARROWEST * size - line.mask.width) / 2, 1)
        left, right = x - margin, x + line.mask.width + margin
        top, bottom = baseline - 0.8 * size, baseline + 0.24 * size
        self.marks.append(Mark(words, np.array([[left, top], [right, top], [right, bottom], [left, bottom]])))

    def sign(self) -> None:
        """Put a few words at a slant or in an arc, where there is no text yet. Some stand on a plate."""
        rng = self.rng
        size = round(min(self.image.size) / 22 * 9 ** rng.random())
        ems = rng.uniform(1, min(12, 1.3 * self.image.width / size))
        phrase, font = self.text.phrase(rng, ems, plain=False)
        tracking, words = rng.choice((0, 0, 0, 0.05, 0.25)), phrase.split()
        inks = [self.typeset(word, font, size, tracking) for word in words]
        pad, space = size // 2, round(size * (rng.uniform(0.3, 0.6) + 2 * tracking))
        top = min(ink.top for ink in inks)
        height = max(ink.top + ink.mask.height for ink in inks) - top
        step, rows = round(max(height, 0.7 * size) * rng.uniform(1.15, 1.8)), rng.choice((1, 1, 2, 3))
        width = sum(ink.mask.width + space for ink in inks) - space
        mask = Image.new("L", (width + 2 * pad, height + (rows - 1) * step + 2 * pad))
        outlines, along = [], np.linspace(0, 1, 5)
        for y in range(pad, pad + rows * step, step):
            x = pad
            for ink in inks:  # Photographs are marked word by word.
                mask.paste(ink.mask, (x, y + ink.top - top))
                xs = x - 0.06 * size + along * (ink.mask.width + 0.12 * size)
                ys = np.repeat([y - 0.06 * size, y + height + 0.06 * size], len(along))
                outlines.append(np.column_stack([[*xs, *xs[::-1]], ys]))
                x += ink.mask.width + space
        if rng.random() < 0.3:
            bold = mask.filter(ImageFilter.BoxBlur(size / 40))
            mask = ImageChops.add(bold, bold, scale=0.7)
        points = np.array(outlines)
        if rng.random() < 0.25 and width > 3 * mask.height / 2:
            mask, points = _bent(mask, points, rng.choice((-1, 1)) * rng.uniform(0.5, 2))
        self._place(mask, points, rows * words, size)

    def _place(self, mask: Image.Image, outlines: np.ndarray, words: list[str], size: int) -> None:
        rng = self.rng
        angle = rng.gauss(0, rng.choice((0.02, 0.05, 0.1, 0.4)))
        x, y = (round(rng.uniform(0.1, 0.9) * side) for side in self.image.size)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        outlines = (outlines - np.array(mask.size) / 2) @ turn + (x, y)
        low, high = outlines.min((0, 1)) - size / 2, outlines.max((0, 1)) + size / 2
        if any((mark.points.max(0) > low).all() and (mark.points.min(0) < high).all() for mark in self.marks):
            return
        layers = (Image.new("L", mask.size, rng.choice((0, 0, 150, 255, 255))), mask)
        plate, mask = (each.rotate(math.degrees(angle), BILINEAR, expand=True) for each in layers)
        left, top = x - mask.width // 2, y - mask.height // 2
        self.image.paste(colour(rng, rng.uniform(0, 255)), (left, top), plate)
        under = self.image.crop((x - 4, y - 4, x + 4, y + 4)).reduce(8).getpixel((0, 0))
        if rng.random() < 0.25:  # raised letters
            self.image.paste(colour(rng, rng.uniform(0, 255)), (left + size // 16, top + size // 16), mask)
        self.image.paste(ink_for(under, rng), (left, top), mask)  # type: ignore[arg-type]
        self.marks += map(Mark, words, outlines)


def _bent(mask: Image.Image, points: np.ndarray, arc: float) -> tuple[Image.Image, np.ndarray]:
    """Along an `arc` of so many radians, which is an arch if it is positive."""
    radius = mask.width / arc

    def bend(flat: np.ndarray) -> np.ndarray:
        angle, reach = (flat[..., 0] - mask.width / 2) / radius, radius + mask.height / 2 - flat[..., 1]
        return np.stack([reach * np.sin(angle), -reach * np.cos(angle)], -1)

    edge = bend(np.array([(x, y) for x in (0, mask.width / 2, mask.width) for y in (0, mask.height)]))
    low, size = edge.min(0), np.ceil(np.ptp(edge, axis=0)).astype(int)
    y, x = np.indices(size[::-1], np.float32) + low[::-1, None, None].astype(np.float32)
    side = math.copysign(1, arc)
    columns = np.arctan2(side * x, -side * y) * radius + mask.width / 2
    rows = radius + mask.height / 2 - side * np.hypot(x, y)
    return Image.fromarray(map_coordinates(np.asarray(mask), [rows, columns], order=1)), bend(points) - low
