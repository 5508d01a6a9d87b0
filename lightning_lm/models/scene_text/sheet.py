"""The contact sheet that `explain` draws."""

import html
import logging
import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageOps

from lightning_lm.core.prediction import Prediction
from lightning_lm.io import storage
from lightning_lm.io.images import ImageSource
from lightning_lm.models.scene_text.protocol import ScoringProtocol
from lightning_lm.tasks.pictures.image_sets import ImageSet
from lightning_lm.tasks.pictures.overlay import Lettering, png
from lightning_lm.viz.figures import image_tag, is_page, write_page

log = logging.getLogger(__name__)
PICTURE = (200, 50)
PAD = 12
COLUMNS = 3
COLOURS = {None: "#222222", True: "#1a7f37", False: "#c62828"}

_STYLE = """body { max-width: 84rem }
main { display: flex; flex-wrap: wrap; gap: 12px }
figure { margin: 0; padding: 8px; width: 408px; border-left: 4px solid; background: #f4f4f4 }
img { margin-right: 4px }
b { white-space: pre-wrap }
small { display: block; overflow-wrap: anywhere }"""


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


def write_worst(
    output: storage.Location,
    sets: Iterable[ImageSet],
    read: Callable[[Iterable[ImageSource]], list[Prediction]],
    protocol: ScoringProtocol,
    rectified: Callable[[Image.Image], Image.Image],
    limit: int,
) -> None:
    """A sheet of the errors, and then of the least sure readings."""
    found = []
    for images in sets:
        for i, result in enumerate(read(map(images.source, range(len(images))))):
            entry = Entry(images.place(i), result, label=None, correct=None)
            if images.label_column is not None:
                entry.label = images.label(i)
                reading, label = protocol.pair(result.prediction or "", entry.label)
                entry.correct = reading == label
            if result.error:
                entry.correct = False
            found.append((entry, images, i))
    found.sort(key=lambda item: (item[0].correct is not False, item[0].result.confidence or 0))
    for entry, images, i in found[:limit]:
        if not entry.result.error:
            image = images.image(i)
            entry.pictures = (image, rectified(image))
    if errors := [entry.result.error for entry, _, _ in found if entry.result.error]:
        log.warning("%s of the files were not read. The first: %s", f"{len(errors):,}", errors[0])
    caption = f"Images: {len(found):,}"
    if wrong := sum(entry.correct is False for entry, _, _ in found):
        caption += f", wrong: {wrong:,}"
    caption += (
        ". Errors come first, then the least sure. Left: the crop. Right: after resizing and rectifying."
    )
    write_sheet(output, caption, [entry for entry, _, _ in found[:limit]])


def write_sheet(output: storage.Location, caption: str, entries: list[Entry]) -> None:
    if is_page(output):
        figures = "\n".join(map(_figure, entries))
        write_page(output, "Word readings", f"<p>{html.escape(caption)}</p><main>{figures}</main>", _STYLE)
    else:
        storage.write_bytes(output, _picture(caption, entries))


def _fitted(image: Image.Image) -> Image.Image:
    scale = min(PICTURE[0] / image.width, PICTURE[1] / image.height)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    return ImageOps.pad(image.convert("RGB").resize(size), PICTURE, color="#f4f4f4", centering=(0, 0.5))


def _figure(entry: Entry) -> str:
    images = "".join(image_tag(png(_fitted(picture))) for picture in entry.pictures)
    caption = f"<b>{html.escape(entry.reading)}</b><small>{html.escape(entry.details)}</small>"
    if entry.result.error:
        caption += f"<small>{html.escape(entry.result.error)}</small>"
    return (
        f'<figure style="color: {COLOURS[entry.correct]}" title="{html.escape(entry.name)}">{images}'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def _picture(title: str, entries: list[Entry]) -> bytes:
    small, large = Lettering(13), Lettering(17)
    width, height = 2 * PICTURE[0] + 3 * PAD, PICTURE[1] + 2 * PAD + 40
    size = (COLUMNS * (width + PAD) + PAD, math.ceil(len(entries) / COLUMNS) * (height + PAD) + 44)
    sheet = Image.new("RGB", size, "white")
    large.write(sheet, (PAD, 28), title, COLOURS[None])
    for index, entry in enumerate(entries):
        cell = Image.new("RGB", (width, height), "#f4f4f4")
        ImageDraw.Draw(cell).rectangle((0, 0, 3, height), COLOURS[entry.correct])
        for place, picture in enumerate(entry.pictures):
            cell.paste(_fitted(picture), (PAD + place * (PICTURE[0] + PAD), PAD))
        large.write(cell, (PAD, height - 30), entry.reading, COLOURS[entry.correct])
        small.write(cell, (PAD, height - 10), entry.details, "#666666")
        row, column = divmod(index, COLUMNS)
        sheet.paste(cell, (PAD + column * (width + PAD), 44 + row * (height + PAD)))
    return png(sheet)
