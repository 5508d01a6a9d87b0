"""The ink of a printed line, with what a detector's box takes in around it."""

import random

from PIL import Image, ImageDraw, ImageOps

from lightning_lm.tasks.pictures.augment import BILINEAR
from lightning_lm.tasks.pictures.fonts import Font, Glyph
from lightning_lm.tasks.pictures.wear import dotted


def spread_out(text: str, font: Font, rng: random.Random) -> str:
    """`text` as a row shows it. Wide gaps, and leaders of six dots or more, are read as one space."""
    first, *others = text.split(" ")
    leaders = rng.random() < 0.3 and font.draws("._")
    for number, word in enumerate(others, 1):
        if leaders and number == len(others) and first[-1:] != "." != word[:1]:
            leader = rng.choice((".", ".", ". ", "_")) * rng.randint(6, 14)
            first += rng.choice((" ", "")) + leader + rng.choice((" ", "")) + word
        else:
            first += " " * rng.choice((1, 1, 2, 3, 5)) + word
    return first


def typeset(text: str, font: Font, rng: random.Random, *, bitmap: bool = False) -> tuple[Glyph, int]:
    """The ink and its font size, with the hinting and kerning of a screen, or in a till's coarse dots."""
    if bitmap:
        size = rng.choice((10, 11, 11, 12, 12, 13, 14, 16, 18, 20))
        pitch = 3 if size < 14 else 2
        ink = font.at_size(size).render(text, smooth=False)
        ink, size = ink._replace(mask=dotted(ink.mask, pitch, rng), top=ink.top * pitch), size * pitch
    else:
        size = round(9 * 4 ** rng.random() ** 0.8)
        ink = font.at_size(size).render(text)
    if size > 15 and (bitmap or rng.random() < 0.3):  # Tills print narrow, and their headings twice as wide.
        width = max(round(ink.mask.width * rng.triangular(0.6, 1.5, 0.75)), 1)
        ink = ink._replace(mask=ink.mask.resize((width, ink.mask.height), BILINEAR))
    return ink, size


def control(rng: random.Random) -> tuple[Glyph, int]:
    """The ink and font size of a radio button, a tick box or a menu's arrow, which look like 0, D and v."""
    side, kind = round(10 * 3 ** rng.random()), rng.choice(("radio", "radio", "box", "box", "arrow"))
    mask, end = Image.new("L", (4 * side, 4 * side)), 4 * side - 1
    draw, stroke, chosen = ImageDraw.Draw(mask), round(side * rng.uniform(0.15, 0.4)), rng.random() < 0.3
    if kind == "arrow":
        draw.regular_polygon((end / 2, end / 2, end / 2), 3, rng.choice((180, 180, 270, 0)), 255)
    else:
        radius = end / 2 if kind == "radio" else rng.choice((0, 0.15 * end))
        draw.rounded_rectangle((0, 0, end, end), radius, None, 255, stroke)
        if chosen and kind == "radio":
            draw.ellipse((side, side, end - side, end - side), 255)
    return Glyph(mask.reduce(4), 0, -side, side), round(1.15 * side)


def boxed(ink: Glyph, size: int, rng: random.Random) -> Image.Image:
    """The mask of the line's box, whose edges may cut its neighbours and the rules of a table."""
    slack = size * rng.choice((0.1, 0.2, 0.3, 0.3, 0.45))
    top, bottom = (round(rng.uniform(0, slack)) for _ in range(2))
    left, right = (round(rng.uniform(0, slack * rng.choice((1, 2, 3)))) for _ in range(2))
    # A line's box has room for ascenders and descenders, used or not. A lone dash or dot is known by it.
    if rng.random() < 0.5 or ink.mask.height < 0.4 * size:
        top += max(0, round(0.75 * size) + ink.top)
        bottom += max(0, round(0.2 * size) - ink.top - ink.mask.height)
    mask = Image.new("L", (left + ink.mask.width + right, top + ink.mask.height + bottom))
    mask.paste(ink.mask, (left, top))
    draw, thickness = ImageDraw.Draw(mask), max(1, round(size * rng.uniform(0.03, 0.08)))
    for side, room in ((-1, top), (1, bottom)):
        chance = rng.random()
        if chance < 0.2:  # the next line, whose descenders are no accents
            down = side * max(round(size * rng.uniform(0.95, 1.3)), ink.mask.height + 1)
            mask.paste(255, (rng.randint(-2 * size, size), top + down), ImageOps.mirror(ink.mask))
        elif chance < 0.32 and room > thickness:
            y = rng.randint(0, (room - thickness) // 2)
            y = y if side < 0 else mask.height - 1 - y
            dash = rng.choice((mask.width, mask.width, size // 2))
            for x in range(0, mask.width, dash + size // 5):
                draw.line((x, y, x + dash, y), rng.randint(200, 255), thickness)
    for side, room in ((-1, left), (1, right)):
        if rng.random() < 0.1 and room > 0.2 * size:  # a rule, which unlike l and | spans the whole box
            x = rng.randint(0, room // 3)
            x = x if side < 0 else mask.width - 1 - x
            draw.line((x, 0, x, mask.height), rng.randint(100, 255), thickness)
    if rng.random() < 0.04 and ink.mask.width > size:  # underlined
        y = top - ink.top + max(1, size // 8)
        draw.line((left, y, mask.width - right, y), 255, thickness)
    return mask
