"""Synthetic pages, receipts and screens: prose, tables and controls, among things that are not text."""

import math
import random
from collections.abc import Callable
from functools import partial

from PIL import Image

from lightning_lm.models.text_detector.canvas import Canvas, Colour, colour, ink_for
from lightning_lm.tasks.pictures.fonts import Font
from lightning_lm.tasks.pictures.phrases import LONE, PRICES
from lightning_lm.tasks.pictures.styles import SyntheticText
from lightning_lm.tasks.pictures.wear import colours_of_equal_brightness

Area = tuple[int, int, int, int]  # left, top, right, bottom


def _mixed(ink: Colour, ground: Colour, share: float) -> Colour:
    return tuple(round(a + (b - a) * share) for a, b in zip(ink, ground, strict=True))


class Page(Canvas):
    """With `till`, most type is monospaced and close, in rows and not in prose."""

    till = False

    def layout(self, area: Area, ground: Colour, ink: Colour, size: int) -> None:
        """Divide the area into panels, and fill each with one kind of content."""
        rng, (left, top, right, bottom) = self.rng, area
        if rng.random() < (0.02 if self.till else 0.14):
            ground = colour(rng, rng.choice((rng.uniform(200, 255), rng.uniform(0, 255))))
            ink, ground = (
                colours_of_equal_brightness(rng) if rng.random() < 0.2 else (ink_for(ground, rng), ground)
            )
            self.draw.rectangle(area, ground, ink if rng.random() < 0.3 else None)
        if bottom - top > size * rng.uniform(6, 20):
            cut = round(top + (bottom - top) * rng.uniform(0.25, 0.75))
            parts = [(left, top, right, cut), (left, cut, right, bottom)]
        elif right - left > size * rng.uniform(18, 70) and not self.till:
            cut = round(left + (right - left) * rng.uniform(0.3, 0.7))
            parts = [(left, top, cut, bottom), (cut, top, right, bottom)]
        else:
            parts = []
            inner = (left + 2 * size // 3, top + size // 5, right - 2 * size // 3, bottom - size // 5)
            font = self.text.fonts.pick("Ag1", rng, plain=True, mono=rng.random() < 0.6 * self.till)
            shares = (3, 6, 0, 1.3) if self.till else (3, 5, 1.5, 1.3)
            (fill,) = rng.choices((self._prose, self._table, self._controls, self._picture), shares)
            if font and inner[2] > inner[0] + size and inner[3] > inner[1] + size:
                fill(inner, ground, ink, font, round(size * rng.choice((1, 1, 1, 1, 1, 1.25, 1.8))))
        for part in parts:
            self.layout(part, ground, ink, size)

    def _baselines(self, area: Area, size: int, spacing: float) -> range:
        return range(area[1] + size, area[3] - size // 4, math.ceil(size * spacing))

    def _rule(self, left: float, right: float, y: int, ink: Colour, font: Font, size: int) -> None:
        """A line, or a row of signs that stands for one."""
        sign = self.rng.choice(("-", "-", "-", "=", "*", ".", ". ", "_", "- ", ""))
        count = int((right - left) / size * self.text.fonts.size / max(font.length(sign), 4))
        if sign and count > 5 and font.draws(sign):
            line = self.typeset(sign * count, font, size)
            self.image.paste(ink, (round(left), y + line.top), line.mask)
        elif right > left + 2 * size:
            self.draw.line((left, y, right, y), ink, self.rng.choice((1, 1, 2, 3)))

    def _prose(self, area: Area, ground: Colour, ink: Colour, font: Font, size: int) -> None:
        rng, width, sampler = self.rng, area[2] - area[0], self.text.vocabulary
        side = rng.choice((0, 0.5, 0.5) if self.till else (0, 0, 0, 0.5, 1))
        short, tracking = rng.choice((0.9, 0.9 if self.till else 0.15)), rng.choice((0,) * 7 + (0.12, 0.3))
        tokens = sampler.row(rng) if self.till else sampler.tokens(rng)
        for y in self._baselines(area, size, rng.choice((1, 1.1, 1.15, 1.25, 1.4, 1.6, 2.2))):
            ems = width / size / (1 + 2.5 * tracking) * (rng.random() if rng.random() < short else 1)
            if rng.random() < 0.03 + 0.1 * self.till:
                self._rule(area[0], area[2], y, ink, font, size)
            elif words := self.fitted(tokens, font, ems):
                line = self.typeset(words, font, size, tracking)
                self.write(words, line, size, x := area[0] + round(side * (width - line.mask.width)), y, ink)
                if rng.random() < 0.04:
                    self.draw.line((x, y + 2, x + line.mask.width, y + 2), ink)

    def _column(self, font: Font) -> tuple[float, Callable[[], str]]:
        """Its width in ems, and what makes its cells."""
        rng, sampler = self.rng, self.text.vocabulary
        kind = rng.random()
        if kind < 0.25:
            return rng.uniform(1, 3), partial(rng.choice, rng.choice((LONE, "0111123456789")))
        if kind < 0.5:
            return rng.uniform(4, 6), partial(sampler.figure, rng, rng.sample(PRICES, 2))
        if kind < 0.7:
            return rng.uniform(3, 8), partial(sampler.cell, rng)
        ems, tokens = rng.uniform(4, 12), rng.choice((sampler.row, sampler.tokens))(rng)
        return ems, lambda: self.fitted(tokens, font, ems * rng.uniform(0.4, 1))

    def _table(self, area: Area, ground: Colour, ink: Colour, font: Font, size: int) -> None:
        """Also lists, forms and menus."""
        rng = self.rng
        styles = ("plain", "grid", "rows", "stripes", "boxes", "leaders")
        (style,) = rng.choices(styles, (40 if self.till else 6, 5, 2, 1, 1.5, 1))
        close = style in ("plain", "leaders")
        spacing = rng.triangular(1, 2.2, 1.15) if close else rng.triangular(1.3, 2.6, 1.5)
        pad = size * (rng.uniform(0.25, 0.9) if style == "grid" else rng.uniform(0.65, 1.6))
        rule, stripe = _mixed(ink, ground, rng.choice((0, 0, 0.7))), _mixed(ink, ground, 0.85)
        columns: list[tuple[float, float, float, Callable[[], str]]] = []
        left, limit = area[0] + 0.0, rng.choice((1, 2, 9, 9, 9))
        while len(columns) < limit and area[2] - left > size + 2 * pad:
            ems, cell = self._column(font)
            right = min(left + ems * size * rng.choice((1, 1, 1.6)) + 2 * pad, area[2])
            columns.append((left, right, rng.choice((0, 0, 0.5, 1, 1)), cell))
            left = right
        thickness, empty = rng.choice((1, 1, 1, 1 + size // 14)), rng.choice((0, 0.1, 0.5))
        for row, y in enumerate(self._baselines(area, size, spacing)):
            top = round(y - 0.3 * size - math.ceil(size * spacing) / 2)
            bottom, end = top + math.ceil(size * spacing), None
            if close and rng.random() < 0.04 + 0.08 * self.till:
                self._rule(area[0], area[2], y, ink, font, size)
                continue
            for left, right, side, cell in columns:
                if style == "stripes" and row % 2:
                    self.draw.rectangle((left, top, right, bottom), stripe)
                elif style == "grid":
                    self.draw.rectangle(
                        (left, top, right + thickness - 1, bottom + thickness - 1), None, rule, thickness
                    )
                elif style == "boxes" and side != 1:
                    self.draw.rectangle((left + pad / 2, top + 2, right - pad / 2, bottom - 2), None, rule)
                elif style == "rows":
                    self.draw.line((left, bottom, right, bottom), rule, thickness)
                room = right - left - 2 * pad
                if rng.random() >= empty and (words := self.fitted([cell()], font, room / size)):
                    line = self.typeset(words, font, size)
                    x = round(left + pad + side * (room - line.mask.width))
                    self.write(words, line, size, x, y, ink)
                    if style == "leaders" and end:
                        self._rule(end + size / 2, x - size / 2, y, ink, font, size)
                    end = x + line.mask.width

    def _controls(self, area: Area, ground: Colour, ink: Colour, font: Font, size: int) -> None:
        """Rows of labels, buttons and icons."""
        rng, tokens = self.rng, self.text.vocabulary.tokens(self.rng)
        for y in self._baselines((*area[:3], area[3] - size // 2), size, rng.uniform(2.2, 3.2)):
            x = area[0]
            while x < area[2] - 2 * size:
                kind, ink = rng.random(), ink_for(ground, rng)
                if kind < 0.4:
                    self._icon((x, y - size, x + size + 2, y + 2), ink)
                    x += round(size * rng.uniform(1.7, 2.2))
                ems = min((area[2] - x) / size, rng.uniform(3, 12))
                if kind > 0.12 and (words := self.fitted(tokens, font, ems)):
                    line = self.typeset(words, font, size)
                    if kind > 0.65:
                        fill = rng.choice((ground, colour(rng, rng.uniform(0, 255))))
                        frame = (
                            x - size * 0.6,
                            y - 1.25 * size,
                            x + line.mask.width + size * 0.6,
                            y + 0.6 * size,
                        )
                        self.draw.rounded_rectangle(frame, rng.choice((0, 3, size // 2)), fill, ink)
                        ink = ink_for(fill, rng)
                    self.write(words, line, size, x, y, ink)
                    x += line.mask.width
                x += round(size * rng.uniform(1.8, 6))

    def _icon(self, area: Area, ink: Colour) -> None:
        rng = self.rng
        fill, width = ink if rng.random() < 0.5 else None, 1 + (area[2] - area[0]) // 25
        if (kind := rng.random()) < 0.25:
            self.draw.ellipse(area, fill, ink, width)
        elif kind < 0.55:
            self.draw.rectangle(area, fill, ink, width)
        else:
            corners = [(rng.uniform(*area[::2]), rng.uniform(*area[1::2])) for _ in range(rng.randint(3, 7))]
            self.draw.polygon(corners, fill, ink)

    def _picture(self, area: Area, ground: Colour, ink: Colour, font: Font, size: int) -> None:
        """A photograph, a barcode, a QR code or a logo."""
        rng, (left, top, right, bottom) = self.rng, area
        side, kind = min(right - left, bottom - top), rng.random()
        x = rng.randint(left, (left + right - side) // 2)
        if kind < 0.3 and not self.till:
            self.image.paste(self.text.backgrounds.patch((right - left, bottom - top), rng), (left, top))
        elif kind < 0.75:
            cells = (rng.randint(40, 110), 1) if kind < 0.6 else (rng.randint(21, 37),) * 2
            shape = (right - x, min(side, rng.randint(size, 4 * size))) if kind < 0.6 else (side, side)
            bits = Image.frombytes("1", cells, rng.randbytes(math.prod(cells))).convert("L")
            self.image.paste(ink, (x, top), bits.resize(shape, Image.Resampling.BOX))
            if kind < 0.6 and (y := top + shape[1] + size) < bottom:
                digits = self.fitted([str(rng.getrandbits(42))], font, shape[0] / size)
                if digits:
                    self.write(digits, self.typeset(digits, font, size), size, x, y, ink)
        else:
            for inset in range(0, side // 2, side // rng.randint(2, 8) + 1):
                self._icon(
                    (x + inset, top + inset, x + side - inset, top + side - inset), rng.choice((ink, ground))
                )


def draw_page(text: SyntheticText, size: tuple[int, int], rng: random.Random, hinted: bool) -> Canvas:
    """A page or a screen: light, dark, or in colours of equal brightness."""
    ground = colour(rng, rng.choice((255, 255, 245, rng.uniform(200, 255), rng.uniform(0, 50))))
    ink, ground = colours_of_equal_brightness(rng) if rng.random() < 0.06 else (ink_for(ground, rng), ground)
    page = Page(text, Image.new("RGB", size, ground), rng, hinted)
    page.layout((0, 0, *size), ground, ink, round(8.4 * 4.5 ** rng.random() ** 1.2))
    return page
