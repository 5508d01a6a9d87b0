"""The contact sheet that `explain` draws."""

import base64
import html
import io
import math
import os
import random
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageOps

from lightning_lm.core.predictor import Prediction
from lightning_lm.errors import UserError
from lightning_lm.io import storage
from lightning_lm.models.scene_text.fonts import Fonts, bundled_folder

PICTURE = (200, 50)
PAD = 12
COLUMNS = 3
COLOURS = {None: "#222222", True: "#1a7f37", False: "#c62828"}

_PAGE = """<!doctype html>
<html><meta charset="utf-8"><title>Word readings</title>
<style>
body {{ font: 15px system-ui, sans-serif; margin: 24px; color: #222; background: #fff }}
main {{ display: flex; flex-wrap: wrap; gap: 12px }}
figure {{ margin: 0; padding: 8px; width: 408px; border-left: 4px solid; background: #f4f4f4 }}
img {{ margin-right: 4px }}
b {{ white-space: pre-wrap }}
small {{ display: block; color: #666; overflow-wrap: anywhere }}
</style>
<p>{title}</p>
<main>
{figures}
</main>
</html>
"""


@dataclass
class Entry:
    name: str
    result: Prediction
    label: str | None
    correct: bool | None
    pictures: tuple[Image.Image, ...] = ()

    @property
    def reading(self) -> str:
        if self.result.error:
            return "(unreadable file)"
        return self.result.prediction or "(nothing read)"

    @property
    def details(self) -> str:
        parts = [] if self.result.error else [f"confidence {self.result.confidence:.2f}"]
        if self.label is not None and self.label != self.result.prediction:
            parts.append(f"label: {self.label}")
        return "  ·  ".join([*parts, os.path.basename(self.name)])


def sheet_kind(output: storage.Location) -> str:
    kind = os.path.splitext(output)[1].lower()
    if kind not in (".html", ".png"):
        raise UserError(f"Cannot draw {output}. Give an output that ends in .html or .png.")
    return kind


def write_sheet(output: storage.Location, title: str, entries: list[Entry]) -> None:
    draw = _page if sheet_kind(output) == ".html" else _picture
    storage.write_bytes(output, draw(title, entries))


def _fitted(image: Image.Image) -> Image.Image:
    scale = min(PICTURE[0] / image.width, PICTURE[1] / image.height)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    return ImageOps.pad(image.convert("RGB").resize(size), PICTURE, color="#f4f4f4", centering=(0, 0.5))


def _png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def _page(title: str, entries: list[Entry]) -> bytes:
    def figure(entry: Entry) -> str:
        encoded = (base64.b64encode(_png(_fitted(picture))).decode() for picture in entry.pictures)
        images = "".join(f'<img alt="" src="data:image/png;base64,{data}">' for data in encoded)
        error = f"<small>{html.escape(entry.result.error)}</small>" if entry.result.error else ""
        return (
            f'<figure style="color: {COLOURS[entry.correct]}" title="{html.escape(entry.name)}">{images}'
            f"<figcaption><b>{html.escape(entry.reading)}</b><small>{html.escape(entry.details)}</small>{error}"
            "</figcaption></figure>"
        )

    page = _PAGE.format(title=html.escape(title), figures="\n".join(map(figure, entries)))
    return page.encode(errors="replace")


def _picture(title: str, entries: list[Entry]) -> bytes:
    plain = [bundled_folder() / "DejaVuSans.ttf"]
    fonts = {size: (Fonts(plain, size), Fonts(None, size)) for size in (13, 17)}

    def write(canvas: Image.Image, at: tuple[int, int], text: str, size: int, colour: str) -> None:
        text = "".join(c if c.isprintable() else "?" for c in text)
        choices = (group.pick(needed, random.Random(0)) for needed in (text, "") for group in fonts[size])
        glyph = next(filter(None, choices)).render(text)
        canvas.paste(colour, (at[0] + glyph.left, at[1] + glyph.top), glyph.mask)

    width, height = 2 * PICTURE[0] + 3 * PAD, PICTURE[1] + 2 * PAD + 40
    size = (COLUMNS * (width + PAD) + PAD, math.ceil(len(entries) / COLUMNS) * (height + PAD) + 44)
    sheet = Image.new("RGB", size, "white")
    write(sheet, (PAD, 28), title, 17, COLOURS[None])
    for index, entry in enumerate(entries):
        cell = Image.new("RGB", (width, height), "#f4f4f4")
        ImageDraw.Draw(cell).rectangle((0, 0, 3, height), COLOURS[entry.correct])
        for place, picture in enumerate(entry.pictures):
            cell.paste(_fitted(picture), (PAD + place * (PICTURE[0] + PAD), PAD))
        write(cell, (PAD, height - 30), entry.reading, 17, COLOURS[entry.correct])
        write(cell, (PAD, height - 10), entry.details, 13, "#666666")
        row, column = divmod(index, COLUMNS)
        sheet.paste(cell, (PAD + column * (width + PAD), 44 + row * (height + PAD)))
    return _png(sheet)
