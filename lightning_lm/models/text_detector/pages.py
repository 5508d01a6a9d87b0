"""Synthetic pages, screens and scenes, with their lines marked."""

import math
import random

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from lightning_lm.tasks.pictures.annotations import Mark
from lightning_lm.tasks.pictures.augment import BILINEAR
from lightning_lm.tasks.pictures.fonts import Font, Glyph
from lightning_lm.tasks.pictures.styles import SyntheticText

Colour = tuple[int, ...]
Area = tuple[int, int, int, int]  # left, top, right, bottom


def _colour(rng: random.Random, grey: float) -> Colour:
    spread = rng.choice((0, 0, 10, 50))
    return tuple(min(max(round(grey + rng.gauss(0, spread)), 0), 255) for _ in range(3))


def _ink_for(ground: Colour, rng: random.Random) -> Colour:
    grey = 0.3 * ground[0] + 0.59 * ground[1] + 0.11 * ground[2]
    far = 0 if grey > 128 else 255
    return _colour(rng, grey + (far - grey) * rng.uniform(0.55, 1))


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

    def _set(self, words: str, font: Font, size: int, tracking: float = 0) -> Glyph:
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

    def _write(self, words: str, line: Glyph, size: int, x: int, baseline: int, ink: Colour) -> None:
        self.image.paste(ink, (x, baseline + line.top), line.mask)
        left, right, top, bottom = (
            x - 1,
            x + line.mask.width + 1,
            baseline - 0.8 * size,
            baseline + 0.24 * size,
        )
        self.marks.append(Mark(words, np.array([[left, top], [right, top], [right, bottom], [left, bottom]])))

    def _fitted(self, font: Font, size: int, width: float, figure: bool = False) -> tuple[str, Glyph] | None:
        """Text in that font that is no wider than `width`."""
        sampler, words = self.text.vocabulary, ""
        tokens = sampler.tokens(self.rng)
        for _ in range(60):
            token = sampler.figure(self.rng) if figure else next(tokens)
            if font.draws(token) and sampler.spells(token):
                longer = f"{words} {token}".strip()
                if font.length(longer) * size / self.text.fonts.size < width:
                    words = longer
                if words and (figure or words != longer):
                    break
        return (words, self._set(words, font, size)) if words else None

    def layout(self, area: Area, ground: Colour, size: int) -> None:
        """Divide the area into panels, and fill each with one kind of content."""
        rng, (left, top, right, bottom) = self.rng, area
        if rng.random() < 0.2:
            ground = _colour(rng, rng.choice((rng.uniform(200, 255), rng.uniform(0, 255))))
            self.draw.rectangle(area, ground, _ink_for(ground, rng) if rng.random() < 0.3 else None)
        if bottom - top > size * rng.uniform(5, 14):
            cut = round(top + (bottom - top) * rng.uniform(0.25, 0.75))
            parts = [(left, top, right, cut), (left, cut, right, bottom)]
        elif right - left > size * rng.uniform(18, 70):
            cut = round(left + (right - left) * rng.uniform(0.3, 0.7))
            parts = [(left, top, cut, bottom), (cut, top, right, bottom)]
        else:
            parts = []
            inner = (left + size, top + size // 3, right - size, bottom - size // 3)
            font = self.text.fonts.pick(self.text.vocabulary.sample(rng), rng, plain=True)
            (fill,) = rng.choices((self._prose, self._table, self._controls, self._picture), (5, 2, 3, 1.5))
            if font and inner[2] > inner[0] and inner[3] > inner[1]:
                fill(inner, ground, font, round(size * rng.choice((1, 1, 1, 1, 1.25, 1.8))))
        for part in parts:
            self.layout(part, ground, size)

    def _baselines(self, area: Area, size: int, spacing: float) -> range:
        return range(area[1] + size, area[3] - size // 4, math.ceil(size * spacing))

    def _prose(self, area: Area, ground: Colour, font: Font, size: int) -> None:
        rng, width = self.rng, area[2] - area[0]
        ink, alignment, short = _ink_for(ground, rng), rng.choice((0, 0, 0, 0.5, 1)), rng.choice((0.15, 0.9))
        for y in self._baselines(area, size, rng.choice((1.15, 1.25, 1.4, 1.6, 2.2, 3))):
            if found := self._fitted(font, size, width * (rng.random() if rng.random() < short else 1)):
                x = area[0] + round(alignment * (width - found[1].mask.width))
                self._write(*found, size, x, y, ink)
                if rng.random() < 0.04:
                    self.draw.line((x, y + 2, x + found[1].mask.width, y + 2), ink)

    def _table(self, area: Area, ground: Colour, font: Font, size: int) -> None:
        rng, width = self.rng, area[2] - area[0]
        columns = max(1, min(rng.randint(2, 5), width // (6 * size)))
        ink, ruled, step = _ink_for(ground, rng), rng.random() < 0.5, width // columns
        for y in self._baselines(area, size, rng.uniform(1.7, 2.2) if ruled else rng.uniform(1.2, 1.8)):
            for column in range(columns):
                x = area[0] + column * step
                if found := self._fitted(font, size, step - 1.8 * size, figure=column > 0):
                    self._write(*found, size, x + size // 2, y, ink)
                if ruled:
                    self.draw.line((x, y - size, x, y + size // 2, x + step, y + size // 2), ink)

    def _controls(self, area: Area, ground: Colour, font: Font, size: int) -> None:
        """Rows of labels, buttons and icons."""
        rng = self.rng
        for y in self._baselines((*area[:3], area[3] - size // 2), size, rng.uniform(2.2, 3.2)):
            x = area[0]
            while x < area[2] - 2 * size:
                kind, ink = rng.random(), _ink_for(ground, rng)
                if kind < 0.4:
                    self._icon((x, y - size, x + size + 2, y + 2), ink)
                    x += round(size * rng.uniform(1.7, 2.2))
                if kind > 0.12 and (
                    found := self._fitted(font, size, min(area[2] - x, size * rng.uniform(3, 12)))
                ):
                    right = x + found[1].mask.width
                    if kind > 0.65:
                        fill = rng.choice((ground, _colour(rng, rng.uniform(0, 255))))
                        frame = (x - size * 0.6, y - 1.25 * size, right + size * 0.6, y + 0.6 * size)
                        self.draw.rounded_rectangle(frame, rng.choice((0, 3, size // 2)), fill, ink)
                        ink = _ink_for(fill, rng)
                    self._write(*found, size, x, y, ink)
                    x = right
                x += round(size * rng.uniform(1.8, 6))

    def _icon(self, area: Area, ink: Colour) -> None:
        rng = self.rng
        fill = ink if rng.random() < 0.6 else None
        if (kind := rng.random()) < 0.25:
            self.draw.ellipse(area, fill, ink)
        elif kind < 0.55:
            self.draw.rectangle(area, fill, ink)
        else:
            corners = [(rng.uniform(*area[::2]), rng.uniform(*area[1::2])) for _ in range(rng.randint(3, 7))]
            self.draw.polygon(corners, fill, ink)

    def _picture(self, area: Area, ground: Colour, font: Font, size: int) -> None:
        if self.rng.random() < 0.6:
            patch = self.text.backgrounds.patch((area[2] - area[0], area[3] - area[1]), self.rng)
            self.image.paste(patch, area[:2])

    def sign(self) -> None:
        """Put a few lines at a slant, where there is no text yet. Some stand on a plate."""
        rng = self.rng
        size = round(min(self.image.size) / 22 * 9 ** rng.random())
        words, font = self.text.phrase(
            rng, rng.uniform(1, min(12, 1.3 * self.image.width / size)), plain=False
        )
        line = self._set(words, font, size, tracking=rng.choice((0, 0, 0, 0.05, 0.25)))
        pad, (width, height) = size // 2, line.mask.size
        step = round(max(height, 0.7 * size) * rng.uniform(1.15, 1.8))
        lines = rng.choice((1, 1, 2, 3))
        mask = Image.new("L", (width + 2 * pad, height + (lines - 1) * step + 2 * pad))
        corners = np.array([[0, 0], [width, 0], [width, height], [0, height]]) + pad
        for number in range(lines):
            mask.paste(line.mask, (pad, pad + number * step))
        if rng.random() < 0.3:
            bold = mask.filter(ImageFilter.BoxBlur(size / 40))
            mask = ImageChops.add(bold, bold, scale=0.7)
        angle = rng.gauss(0, rng.choice((0.02, 0.05, 0.1, 0.4)))
        x, y = (round(rng.uniform(0.1, 0.9) * side) for side in self.image.size)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        margin = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * 0.06 * size
        outlines = [
            (corners + margin + (0, number * step) - np.array(mask.size) / 2) @ turn + (x, y)
            for number in range(lines)
        ]
        low, high = np.min(outlines, (0, 1)) - pad, np.max(outlines, (0, 1)) + pad
        if any((mark.points.max(0) > low).all() and (mark.points.min(0) < high).all() for mark in self.marks):
            return
        layers = (Image.new("L", mask.size, 255), mask)
        plate, mask = (each.rotate(math.degrees(angle), BILINEAR, expand=True) for each in layers)
        at = (x - mask.width // 2, y - mask.height // 2)
        ground = _colour(rng, rng.uniform(0, 255))
        cover = rng.choice((0, 0, 0.6, 1, 1))
        self.image.paste(ground, at, plate.point(lambda value: value * cover))
        under = self.image.crop((x - 4, y - 4, x + 4, y + 4)).reduce(8).getpixel((0, 0))
        self.image.paste(_ink_for(under, rng), at, mask)  # type: ignore[arg-type]
        self.marks += [Mark(words, outline) for outline in outlines]


def draw_page(text: SyntheticText, size: tuple[int, int], rng: random.Random, hinted: bool) -> Canvas:
    """A page or a screen, light or dark."""
    ground = _colour(rng, rng.choice((255, 255, 245, rng.uniform(200, 255), rng.uniform(0, 50))))
    canvas = Canvas(text, Image.new("RGB", size, ground), rng, hinted)
    canvas.layout((0, 0, *size), ground, round(10 * 3.4 ** rng.random() ** 1.3))
    return canvas
