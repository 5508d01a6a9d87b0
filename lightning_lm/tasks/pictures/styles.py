"""The kinds of synthetic crop: words, signs, print, lines, and patches with no text."""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from lightning_lm.errors import UserError
from lightning_lm.tasks.pictures import wear
from lightning_lm.tasks.pictures.augment import arched, degrade, shaken, steep_view, texture
from lightning_lm.tasks.pictures.backgrounds import Backgrounds
from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.fonts import Font, Glyph
from lightning_lm.tasks.pictures.phrases import PhraseSampler
from lightning_lm.tasks.pictures.printing import boxed, control, spread_out, typeset
from lightning_lm.tasks.pictures.synthetic import SyntheticWords

Sample = tuple[Image.Image, str]


class SyntheticText(SyntheticWords):
    """Each of the methods `sign`, `printed`, `line` and `blank` draws one style."""

    sampler = PhraseSampler
    vocabulary: PhraseSampler
    bent_share = 0  # `_curve` bends the surroundings too
    view = staticmethod(steep_view)

    def __init__(
        self,
        charset: Charset,
        height: int = 32,
        mode: str = "L",
        fonts: Sequence[str | Path] | None = None,
        words: Counter[str] | None = None,
        fits: Callable[[str], bool] = bool,
        backgrounds: Backgrounds | None = None,
    ) -> None:
        super().__init__(charset, height, mode, fonts, words, fits)
        self.backgrounds = backgrounds or Backgrounds([], mode)

    def sign(self, rng: random.Random) -> Sample:
        """A photographed word or figure, often bent, on a photograph's texture."""
        image, text = self.sample(rng)
        return shaken(image, rng), text

    def _font(self, text: str, rng: random.Random) -> Font | None:
        """None turns a text down. Signs have shorter words than an encyclopedia."""
        if len(text) > rng.uniform(6, 17):
            return None
        return self.fonts.pick(text, rng, plain=rng.random() < 0.45)

    def _curve(
        self, canvas: Image.Image, corners: np.ndarray, rng: random.Random
    ) -> tuple[Image.Image, np.ndarray]:
        glyphs, size = len(corners) // 4, self.fonts.size
        if not 2 < glyphs < 15 or rng.random() > 0.2:
            return canvas, corners
        for side, edge in ((-1, corners[:, 1].min()), (1, corners[:, 1].max())):
            if rng.random() < 0.5:  # the rim of a badge
                near = edge + side * size * rng.uniform(0.08, 0.35)
                top, bottom = sorted((near, near + side * size * rng.choice((0.05, 0.12, 0.3, 1))))
                ImageDraw.Draw(canvas).rectangle((0, top, canvas.width, bottom), rng.randint(80, 255))
        return arched(canvas, corners, rng.choice((-1, 1, 1)) * rng.uniform(0.3, min(2.5, 0.33 * glyphs)))

    def printed(self, rng: random.Random) -> Sample:
        """A word, a figure or a lone character, on a screen or on paper."""
        for _ in range(1000):
            text = self.vocabulary.cell(rng) if rng.random() < 0.75 else self.vocabulary.sample(rng)
            usable = len(text) < 13 and self.vocabulary.spells(text) and self.fits(text)
            till = rng.random() < 0.35
            if usable and (font := self.fonts.pick(text, rng, plain=True, mono=till)):
                return self._print(*typeset(text, font, rng, bitmap=till and rng.random() < 0.5), rng), text
        raise UserError("No synthetic word fits the model. Raise model.width or model.max_length.")

    def line(self, rng: random.Random, aspect: float, fits: Callable[[str], bool]) -> Sample:
        """Text that is about `aspect` times as wide as it is high: on a sign, in prose or in a row."""
        for _ in range(1000):
            kind = rng.choices(("sign", "prose", "row", "till"), (12, 38, 20, 30))[0]
            spread = kind in ("row", "till") and rng.random() < 0.35
            ems = aspect * rng.uniform(0.9, 1.5) * (0.6 if spread else 1)
            text, font = self.phrase(
                rng, ems, plain=kind != "sign", row=kind in ("row", "till"), mono=kind == "till"
            )
            if not fits(text):
                continue
            if kind == "sign":
                image = degrade(self._paint(self._ink(text, font, rng), rng), rng, strength=0.6)
            else:
                shown = spread_out(text, font, rng) if spread else text
                bitmap = rng.random() < (0.5 if kind == "till" else 0.06)
                image = self._print(*typeset(shown, font, rng, bitmap=bitmap), rng)
            if 0.6 < image.width / image.height / aspect < 1.6:
                return image, text
        raise UserError("No synthetic line fits the model. Raise model.widen.")

    def phrase(
        self, rng: random.Random, ems: float, *, plain: bool, row: bool = False, mono: bool = False
    ) -> tuple[str, Font]:
        """Prose or a row of about that length, and a font that draws it."""
        space = " " if self.vocabulary.spells(" ") else ""
        while True:
            tokens = self.vocabulary.row(rng) if row else self.vocabulary.tokens(rng)
            text = next(tokens)
            while len(text) < 2 * ems - 3:
                text += space + next(tokens)
            if font := self.fonts.pick(text, rng, plain=plain, mono=mono):
                while " " in text and font.length(text) > 1.15 * ems * self.fonts.size:
                    text = text.rpartition(" ")[0]
                return text, font

    def blank(self, rng: random.Random) -> Sample:
        if rng.random() < 0.2:
            return self._print(*control(rng), rng), ""
        size = (round(32 * 2 ** rng.uniform(0, 2.3)), 32)
        kind = rng.random()
        if kind < 0.7:
            image = self.backgrounds.patch(size, rng)
        elif kind < 0.8:
            image = texture(self.mode, size, (2 ** rng.uniform(0, 4), 2 ** rng.uniform(0, 4)), rng)
        else:
            image = self._surface(size, rng.uniform(0, 255), rng.choice((0, 0, 20, 60)), rng)
            for _ in range(rng.choice((0, 1, 1, 2))):  # the edges of things
                x, y = rng.uniform(0, size[0]), rng.uniform(0, 32)
                ends = (x - 200, y + rng.gauss(0, 40), x + 200, y + rng.gauss(0, 40))
                ImageDraw.Draw(image).line(
                    ends, self._colour(rng.uniform(0, 255), rng), rng.choice((1, 9, 30))
                )
        return (degrade(image, rng) if rng.random() < 0.5 else image), ""

    def _surface(
        self, size: tuple[int, int], grey: float, roughness: float, rng: random.Random
    ) -> Image.Image:
        if not roughness or rng.random() < 0.4:
            return super()._surface(size, grey, roughness, rng)
        flat = Image.new(self.mode, size, self._colour(grey, rng))
        return Image.blend(flat, self.backgrounds.patch(size, rng), min(roughness / 170, 0.6))

    def _print(self, ink: Glyph, size: int, rng: random.Random) -> Image.Image:
        """As a screenshot shows it, or a scan, or a photograph of the paper."""
        mask, on_paper = boxed(ink, size, rng), size > 12 and rng.random() < 0.65
        if on_paper:
            mask = wear.worn(wear.askew(mask, rng) if rng.random() < 0.5 else mask, size, rng)
        contrast = rng.uniform(60, 255)
        dark = rng.uniform(0, 255 - contrast)
        fore, back = (dark, dark + contrast) if rng.random() < 0.8 else (dark + contrast, dark)
        image = self._surface(mask.size, back, contrast * rng.choice((0, 0.1, 0.2)) * on_paper, rng)
        colour = self._colour(fore, rng)
        if self.mode == "RGB" and size > 15 and rng.random() < 0.04:
            colour, ground = wear.colours_of_equal_brightness(rng)
            image = Image.new("RGB", mask.size, ground)
        image.paste(colour, None, mask)
        if on_paper and size > 22 and rng.random() < 0.2:
            return degrade(image, rng, strength=0.5)
        return wear.scanned(image, size, rng) if on_paper or rng.random() < 0.2 else image
