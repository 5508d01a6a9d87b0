"""Synthetic word photographs. An image depends only on the generator's settings and the `rng` passed in."""

import logging
import math
import random
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from lightning_lm.errors import UserError
from lightning_lm.tasks.pictures.augment import BILINEAR, bounds, degrade, photograph, random_view, texture
from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.fonts import Font, Fonts
from lightning_lm.tasks.pictures.vocabulary import TextSampler

log = logging.getLogger(__name__)

Placed = list[tuple[Image.Image, int, int]]  # Glyph masks with their left and top.


class SyntheticWords:
    """Draws labelled images in mode L or RGB, for a model that reads images `height` pixels high."""

    sampler: type[TextSampler] = TextSampler
    bent_share = 0.08
    view = staticmethod(random_view)

    def __init__(
        self,
        charset: Charset,
        height: int = 32,
        mode: str = "L",
        fonts: Sequence[str | Path] | None = None,
        words: Counter[str] | None = None,
        fits: Callable[[str], bool] = bool,
    ) -> None:
        self.mode, self.fits = mode, fits
        self.fonts = Fonts(fonts, round(1.125 * height))
        drawn = [c for c in charset.characters if self.fonts.pick(c, random.Random(0))]
        if not "".join(drawn).strip():
            raise UserError("No font draws the charset. Name fonts that do with data.fonts=FOLDER.")
        if undrawn := "".join(sorted(set(charset.characters).difference(drawn))):
            log.warning(
                "No font draws %d characters (%s); add some with data.fonts.", len(undrawn), undrawn[:40]
            )
        self.vocabulary = self.sampler(Charset("".join(drawn)), words or Counter(), drawn)

    def sample(self, rng: random.Random) -> tuple[Image.Image, str]:
        for _ in range(1000):
            text = self.vocabulary.sample(rng)
            if self.fits(text) and (font := self._font(text, rng)):
                return degrade(self._paint(self._ink(text, font, rng), rng), rng), text
        raise UserError("No synthetic word fits the model. Raise model.width or model.max_length.")

    def _font(self, text: str, rng: random.Random) -> Font | None:
        return self.fonts.pick(text, rng)

    def _ink(self, text: str, font: Font, rng: random.Random) -> Image.Image:
        """The mask of the word and of whatever stands near it, cropped as a detector would."""
        size = self.fonts.size
        tracking = size * (rng.uniform(-0.04, 0.08) if rng.random() < 0.85 else rng.uniform(0.08, 0.4))
        word = _set(text, font, tracking)
        if len(word) > 2 and rng.random() < self.bent_share:
            word = _bend(word, rng.choice((-1, 1)) * rng.uniform(0.3, min(1.8, 0.3 * len(word))))
        corners = np.array(
            [(x + dx, y + dy) for m, x, y in word for dx in (0, m.width) for dy in (0, m.height)]
        )
        (left, top), (right, bottom) = corners.min(0).tolist(), corners.max(0).tolist()
        width, height = right - left, max(bottom - top, size // 2)

        border = size
        canvas = Image.new("L", (width + 2 * border, height + 2 * border))
        _stamp(canvas, word, border - left, border - top)
        self._clutter(canvas, (border, border, border + width, border + height), border - top, font, rng)
        if rng.random() < 0.35:  # Signs are bolder than most fonts.
            spread = canvas.filter(ImageFilter.BoxBlur(size * rng.uniform(0.01, 0.035)))
            canvas = ImageChops.add(spread, spread, scale=0.7)

        canvas, corners = self._curve(canvas, corners + np.array([border - left, border - top]), rng)
        view = self.view(width, height, rng)
        x, y = (corners.min(0) + corners.max(0)) / 2
        x0, y0, x1, y1 = bounds(corners - (x, y), view)
        slack = height * rng.choice((0.08, 0.16, 0.28, 0.45))
        a, b, c, d = (rng.uniform(-0.02 * height, slack) for _ in range(4))
        box = (x0 - a, y0 - b, x1 + c, y1 + d)
        return photograph(canvas, view, (x, y), box)

    def _curve(
        self, canvas: Image.Image, corners: np.ndarray, rng: random.Random
    ) -> tuple[Image.Image, np.ndarray]:
        """The canvas and its glyphs' corners, which a subclass may bend together."""
        return canvas, corners

    def _clutter(
        self,
        canvas: Image.Image,
        box: tuple[int, int, int, int],
        baseline: int,
        font: Font,
        rng: random.Random,
    ) -> None:
        """Neighbouring words and the edges of the sign, all outside the word's `box`."""
        left, top, right, bottom = box
        size = self.fonts.size
        for side in "^v<>":
            if rng.random() < 0.15 and font.draws(text := self.vocabulary.sample(rng)):
                other = _set(text, font, 0)
                gap = round(size * (rng.uniform(0.06, 0.25) if side in "^v" else rng.uniform(0.22, 0.4)))
                x, y = rng.randint(0, left + size), baseline
                if side == "^":
                    y = top - gap - max(y + mask.height for mask, _, y in other)
                elif side == "v":
                    y = bottom + gap - min(y for _, _, y in other)
                else:
                    x = right + gap if side == ">" else left - gap - other[-1][1] - other[-1][0].width
                _stamp(canvas, other, x, y)
            elif rng.random() < (0.14 if side in "^v" else 0.04):
                near = size * rng.uniform(0.05, 0.25)
                far = near + size * rng.choice((0.03, 0.06, 0.12, 1))
                bar = {
                    "^": (0, top - far, canvas.width, top - near),
                    "v": (0, bottom + near, canvas.width, bottom + far),
                    "<": (left - far - 2, 0, left - near - 2, canvas.height),
                    ">": (right + near + 2, 0, right + far + 2, canvas.height),
                }[side]
                ImageDraw.Draw(canvas).rectangle(bar, rng.randint(80, 255))

    def _paint(self, ink: Image.Image, rng: random.Random) -> Image.Image:
        """Colour the mask and its ground, with textures, a shadow or an outline."""
        contrast = rng.uniform(35, 240)
        dark = rng.uniform(0, 255 - contrast)
        fore, back = (dark, dark + contrast) if rng.random() < 0.5 else (dark + contrast, dark)
        image = self._surface(ink.size, back, contrast * rng.choice((0, 0.15, 0.35, 0.8)), rng)
        unit = self.fonts.size / 36
        effect = rng.random()
        if effect < 0.14:
            dx, dy = (round(unit * rng.uniform(-3, 3)) for _ in range(2))
            shadow = ink.filter(ImageFilter.BoxBlur(rng.uniform(0, 1.5) * unit))
            shade = rng.choice((back * rng.uniform(0.2, 0.7), (fore + back) / 2))
            image.paste(self._colour(shade, rng), (dx, dy), shadow)
        elif effect < 0.26:
            halo = ink.filter(ImageFilter.BoxBlur(rng.uniform(0.7, 2) * unit))
            rim = back + (back - fore) * rng.uniform(0.3, 1)
            if effect < 0.19:  # The outline carries the letter, and the fill is close to the ground.
                rim, fore = fore, back + (back - fore) * rng.uniform(-0.3, 0.6)
            image.paste(self._colour(rim, rng), None, ImageChops.add(halo, halo, scale=0.6))
        image.paste(self._surface(ink.size, fore, contrast * rng.choice((0, 0, 0.3, 0.8)), rng), None, ink)
        return image

    def _surface(
        self, size: tuple[int, int], grey: float, roughness: float, rng: random.Random
    ) -> Image.Image:
        flat = Image.new(self.mode, size, self._colour(grey, rng))
        if not roughness:
            return flat
        grain = (2 ** rng.uniform(1, 6), 2 ** rng.uniform(1, 5))
        return Image.blend(flat, texture(self.mode, size, grain, rng), min(roughness / 255, 0.5))

    def _colour(self, grey: float, rng: random.Random) -> tuple[int, ...]:
        """A random hue of about this brightness."""
        levels = [grey]
        if self.mode == "RGB":
            red, blue = rng.gauss(0, 45), rng.gauss(0, 45)
            levels = [grey + red, grey - (0.299 * red + 0.114 * blue) / 0.587, grey + blue]
        return tuple(min(max(round(level), 0), 255) for level in levels)


def _set(text: str, font: Font, tracking: float) -> Placed:
    """Set glyphs along a baseline at y = 0. Scripts that join, stack or run leftward are shaped whole."""
    if not text.isascii() and any(unicodedata.bidirectional(c) in ("R", "AL", "NSM") for c in text):
        return [font.render(text)[:3]]
    placed, pen = [], 0.0
    for character in text:
        glyph = font.glyph(character)
        if character.isspace():
            pen += 2 * max(tracking, 0)  # A space must stay wider than the gaps between letters.
        else:
            placed.append((glyph.mask, round(pen) + glyph.left, glyph.top))
        pen += glyph.advance + tracking
    return placed


def _bend(word: Placed, arc: float) -> Placed:
    """Put the baseline on a circle, over `arc` radians; a positive arc makes an arch."""
    width = word[-1][1] + word[-1][0].width
    radius = max(width, 1) / arc
    bent = []
    for mask, x, y in word:
        angle = (x + mask.width / 2 - width / 2) / radius
        reach = radius - (y + mask.height / 2)
        turned = mask.rotate(-math.degrees(angle), BILINEAR, expand=True)
        x, y = round(reach * math.sin(angle)), round(radius - reach * math.cos(angle))
        bent.append((turned, x - turned.width // 2, y - turned.height // 2))
    return bent


def _stamp(canvas: Image.Image, word: Placed, x: int, y: int) -> None:
    for mask, left, top in word:
        canvas.paste(255, (x + left, y + top), mask)
