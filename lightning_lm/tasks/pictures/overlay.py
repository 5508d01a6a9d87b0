"""What `explain` draws for whole pictures: each with its boxes, beside a pale copy with the readings."""

import html
import io
import math
import random
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

from lightning_lm.core.prediction import Prediction
from lightning_lm.io import storage
from lightning_lm.tasks.pictures.boxes import size_of
from lightning_lm.tasks.pictures.fonts import Fonts, Glyph, bundled_folder
from lightning_lm.viz.figures import BLUE, image_tag, is_page, write_page

SIDE, PAD = 800, 12  # A picture is shown with its longer side at this size.
UNSURE, RED = 0.5, "#d55e00"


class Lettering:
    """Any text at one size: in a plain font, or else in one of the machine's that has its script."""

    def __init__(self, size: int) -> None:
        self.groups = Fonts([bundled_folder() / "DejaVuSans.ttf"], size), Fonts(None, size)

    def render(self, text: str) -> Glyph:
        text = "".join(c if c.isprintable() else "?" for c in text)
        choices = (group.pick(needed, random.Random(0)) for needed in (text, "") for group in self.groups)
        return next(filter(None, choices)).render(text)

    def write(self, canvas: Image.Image, at: tuple[int, int], text: str, colour: str) -> None:
        glyph = self.render(text)
        canvas.paste(colour, (at[0] + glyph.left, at[1] + glyph.top), glyph.mask)


def png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def _overlay(image: Image.Image, lines: list[Prediction], lettering: Lettering) -> Image.Image:
    scale = min(SIDE / max(image.size), 3)
    image = image.convert("RGB").resize((math.ceil(image.width * scale), math.ceil(image.height * scale)))
    pale = Image.blend(image, Image.new("RGB", image.size, "white"), 0.85)
    for line in lines:
        box = np.array(line.box) * scale
        colour = RED if (line.confidence or 0) < UNSURE else BLUE
        ImageDraw.Draw(image).polygon(box.ravel().tolist(), outline=colour, width=2)
        ImageDraw.Draw(pale).polygon(box.ravel().tolist(), "white", colour)
        mask = lettering.render(line.prediction or f"{line.confidence:.2f}").mask
        width, height = size_of(box)
        fit = min(0.96 * width / mask.width, 0.8 * height / max(mask.height, 36), 1)
        mask = mask.resize((math.ceil(mask.width * fit) or 1, math.ceil(mask.height * fit) or 1))
        dx, dy = box[1] - box[0]
        mask = mask.rotate(-math.degrees(math.atan2(dy, dx)), Image.Resampling.BICUBIC, expand=True)
        x, y = (box.mean(0) - np.array(mask.size) / 2).round().astype(int).tolist()
        pale.paste(colour if colour == RED else "black", (x, y), mask)
    both = Image.new("RGB", (2 * image.width + PAD, image.height), "white")
    both.paste(image)
    both.paste(pale, (image.width + PAD, 0))
    return both


def write_overlays(
    output: storage.Location, pictures: Iterable[tuple[str, Image.Image, list[Prediction]]], total: int
) -> None:
    """`pictures` gives each page's caption, image and lines. They may be the first few of `total` files."""
    as_page, large = is_page(output), Lettering(48)
    drawn = [(caption, _overlay(image, lines, large), lines) for caption, image, lines in pictures]
    title = (
        f"Files: {total:,}. Pages shown: {len(drawn):,}. A line in orange has a confidence below {UNSURE}."
    )
    if as_page:
        body = "".join(
            f"<h2>{html.escape(caption)}</h2>{image_tag(png(image), caption)}<ol>"
            + "".join(
                f"<li>{html.escape(e.prediction or '')} <small>{e.confidence:.2f}</small></li>" for e in lines
            )
            + "</ol>"
            for caption, image, lines in drawn
        )
        write_page(
            output,
            "Text in pictures",
            f"<p>{title}</p>{body}",
            "body { max-width: 100rem } h2 { font-size: 1rem }",
        )
        return
    width = max(600, *(image.width for _, image, _ in drawn)) + 2 * PAD
    sheet = Image.new("RGB", (width, 40 + sum(image.height + 40 for _, image, _ in drawn)), "white")
    small, y = Lettering(15), 36
    small.write(sheet, (PAD, 24), title, "black")
    for caption, image, _ in drawn:
        small.write(sheet, (PAD, y + 22), caption, "#666666")
        sheet.paste(image, (PAD, y + 32))
        y += image.height + 40
    storage.write_bytes(output, png(sheet))
