"""The kinds of synthetic crop: words, signs, print, lines, and patches with no text."""

import io
import random
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps

from lightning_lm.errors import UserError
from lightning_lm.tasks.pictures.augment import BILINEAR, degrade, texture
from lightning_lm.tasks.pictures.backgrounds import Backgrounds
from lightning_lm.tasks.pictures.charset import Charset
from lightning_lm.tasks.pictures.fonts import Font
from lightning_lm.tasks.pictures.phrases import PhraseSampler
from lightning_lm.tasks.pictures.synthetic import SyntheticWords

Sample = tuple[Image.Image, str]


class SyntheticText(SyntheticWords):
    """Each of the methods `sign`, `printed`, `line` and `blank` draws one style."""

    sampler = PhraseSampler
    vocabulary: PhraseSampler
    bent_share, widest_arc, longest_bent = 0.14, 2.2, 14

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
        return self.sample(rng)

    def printed(self, rng: random.Random) -> Sample:
        """A word or a figure on a screen or on paper."""
        for _ in range(1000):
            text = self.vocabulary.figure(rng) if rng.random() < 0.35 else self.vocabulary.sample(rng)
            usable = len(text) < 13 and self.vocabulary.spells(text) and self.fits(text)
            if usable and (font := self.fonts.pick(text, rng, plain=True)):
                return self._print(text, font, rng), text
        raise UserError("No synthetic word fits the model. Raise model.width or model.max_length.")

    def line(self, rng: random.Random, aspect: float, fits: Callable[[str], bool]) -> Sample:
        """Text that is about `aspect` times as wide as it is high."""
        for _ in range(1000):
            on_a_sign = rng.random() < 0.15
            text, font = self.phrase(rng, aspect * rng.uniform(0.9, 1.6), plain=not on_a_sign)
            if not fits(text):
                continue
            if on_a_sign:
                image = degrade(self._paint(self._ink(text, font, rng), rng), rng, strength=0.6)
            else:
                image = self._print(text, font, rng)
            if 0.6 < image.width / image.height / aspect < 1.6:
                return image, text
        raise UserError("No synthetic line fits the model. Raise model.widen.")

    def phrase(self, rng: random.Random, ems: float, *, plain: bool) -> tuple[str, Font]:
        """Text of about that length, and a font that draws it."""
        space = " " if self.vocabulary.spells(" ") else ""
        while True:
            tokens = self.vocabulary.tokens(rng)
            text = next(tokens)
            while len(text) < 2 * ems - 3:
                text += space + next(tokens)
            if font := self.fonts.pick(text, rng, plain=plain):
                while " " in text and font.length(text) > 1.15 * ems * self.fonts.size:
                    text = text.rpartition(" ")[0]
                return text, font

    def blank(self, rng: random.Random) -> Sample:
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

    def _print(self, text: str, font: Font, rng: random.Random) -> Image.Image:
        """Set at the size that it is seen at, with the hinting and kerning of a screen."""
        size = round(11 * 3.2 ** rng.random())
        shown = text.replace(" ", " " * rng.choice((2, 3)), 1) if rng.random() < 0.1 else text
        ink = font.at_size(size).render(shown)
        slack = size * rng.choice((0.1, 0.2, 0.3, 0.3, 0.45))
        top, bottom = (round(rng.uniform(0, slack)) for _ in range(2))
        left, right = (round(rng.uniform(0, slack * rng.choice((1, 2, 4)))) for _ in range(2))
        if rng.random() < 0.6:  # A line's box has room for ascenders and descenders, used or not.
            top += max(0, round(0.75 * size) + ink.top)
            bottom += max(0, round(0.2 * size) - ink.top - ink.mask.height)
        mask = Image.new("L", (left + ink.mask.width + right, max(top + ink.mask.height + bottom, size // 2)))
        mask.paste(ink.mask, (left, top))
        for side in (-1, 1):
            if rng.random() < 0.15:  # the next line
                down = side * round(size * rng.uniform(1.05, 1.3))
                mask.paste(255, (rng.randint(-3 * size, size), top + down), ImageOps.mirror(ink.mask))
        if rng.random() < 0.06:
            y = top - ink.top + max(1, size // 8)
            ImageDraw.Draw(mask).line((left, y, mask.width - right, y), 255, max(1, size // 16))
        contrast = rng.uniform(70, 255)
        dark = rng.uniform(0, 255 - contrast)
        fore, back = (dark, dark + contrast) if rng.random() < 0.7 else (dark + contrast, dark)
        scanned = rng.random() < 0.35
        if scanned:
            mask = _scanned(mask, rng)
        image = self._surface(mask.size, back, contrast * rng.choice((0, 0.2)) if scanned else 0, rng)
        image.paste(self._colour(fore, rng), None, mask)
        if scanned and size > 18:
            return degrade(image, rng, strength=0.4)
        if rng.random() < 0.2:
            file = io.BytesIO()
            image.save(file, "JPEG", quality=rng.randint(40, 90))
            return Image.open(file, formats=["JPEG"])
        return image


def _scanned(mask: Image.Image, rng: random.Random) -> Image.Image:
    """A little askew, with ink that has spread or faded."""
    degrees = rng.gauss(0, min(1.5, 6 * mask.height / mask.width))
    mask = mask.rotate(degrees, BILINEAR, expand=True)
    if mask.height > 20 and rng.random() < 0.4:
        mask = mask.filter(ImageFilter.GaussianBlur(mask.height * rng.uniform(0.01, 0.025)))
        return ImageChops.add(mask, mask, scale=rng.uniform(0.8, 1.6), offset=-rng.randint(0, 50))
    return mask
