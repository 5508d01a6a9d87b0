"""Drawn documents of each kind, for testing. Nothing here is shared with the training generators.

A kind is a layout and a finish. Marks are in reading order.
"""

import io
import random
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

LIGHT = (("black", "white"), ("#333333", "#f2f2f2"), ("#12345a", "#fdf6e3"))
DARK = (("#e6e6e6", "#1e1e28"), ("#9cdcfe", "#252526"))
EQUAL = (("#e03030", "#20a020"), ("#3070ff", "#c05818"), ("#00a8a8", "#ff40a0"))  # in brightness


class Page:
    """It is measured in ems, and cut off below its last line."""

    def __init__(
        self, font: Path, size: int, colours: tuple[str, str], words: Iterator[str], seed: str
    ) -> None:
        self.font, self.size, (self.ink, self.ground), self.words = font, size, colours, words
        self.rng, self.image = random.Random(seed), Image.new("RGB", (64 * size, 50 * size), self.ground)
        self.draw = ImageDraw.Draw(self.image)
        self.texts: list[str] = []
        self.boxes: list[list[tuple[float, float]]] = []

    def write(self, x: float, y: float, text: str, align: float = 0, scale: float = 1) -> float:
        """`align` is 0 for left and 1 for right. Gives the right end."""
        size = round(self.size * scale)
        face = ImageFont.truetype(self.font, size)
        width = face.getlength(text)
        x, y = round(x * self.size - align * width), round(y * self.size)
        self.draw.text((x, y), text, self.ink, face, anchor="ls")
        top, bottom = y - 0.8 * size, y + 0.25 * size
        self.texts.append(text)
        self.boxes.append([(x, top), (x + width, top), (x + width, bottom), (x, bottom)])
        return (x + width) / self.size

    def frame(self, *edges: float) -> None:
        self.draw.rectangle([edge * self.size for edge in edges], outline=self.ink)

    def lines(self, characters: int, count: int) -> list[str]:
        return textwrap.wrap(" ".join(islice(self.words, count * characters // 3 + 1)), characters)[:count]

    def name(self, characters: int = 12) -> str:
        names = (word.strip(".,").capitalize() for word in self.words)
        return next(name for name in names if 3 < len(name) <= characters and name.isalpha())

    def amount(self, sign: str = "") -> str:
        return f"{sign}{10 ** self.rng.uniform(-0.5, 3.4):,.2f}"

    def code(self, form: str) -> str:
        pools = {"9": "0123456789", "A": "ABCDEFGHJKLMNPRSTUVWXYZ"}
        return "".join(self.rng.choice(pools.get(c, c)) for c in form)


def plain_list(page: Page) -> None:
    spacing, prices = page.rng.uniform(1.15, 1.8), page.rng.random() < 0.5
    for row in range(14):
        page.write(9 if prices else 2, 3 + row * spacing, page.amount("$") if prices else page.name(), prices)


def table(page: Page) -> None:
    ruled, step = page.rng.random() < 0.5, page.rng.uniform(1.5, 2.1)
    edges, align = (1, 11, 15, 19, 26, 35), page.rng.choice((0, 0.5, 1))
    for row in range(9):
        cells = [page.name(), page.code("9"), page.code("9"), page.code("99%"), page.amount()]
        for n, cell in enumerate(cells if row else ["Item", "Qty", "Box", "Rate", "Total"]):
            left, right, y, side = edges[n], edges[n + 1], 3 + row * step, (0, align, align, 1, 1)[n]
            page.write(left + 0.5 + side * (right - left - 1), y, cell, side)
            if ruled:
                page.frame(left, y - 0.3 - step / 2, right, y - 0.3 + step / 2)


def receipt(page: Page) -> None:
    rng, step = page.rng, page.rng.uniform(1.15, 1.5)
    case = rng.choice((str, str.upper, str.upper))
    page.write(14, 4, f"{page.name()} {page.name(5)}".upper(), 0.5, 1.6)
    head = (
        f"{page.code('99')} {page.name()} Road",
        page.code("Tel: 099-999 9999"),
        page.code("No. AA999099"),
    )
    for n, line in enumerate((*head, page.code("19/09/2029 19:39"))):
        page.write(14, 6 + n * step, case(line), 0.5)
    for row in (*range(5, 13), *range(14, 18)):
        y = 6 + row * step
        if row < 13:
            page.write(2, y, case(f"{page.name(8)} {page.name(7)}"))
            page.write(17, y, str(rng.randint(1, 9)))
        else:
            page.write(6, y, case(("Subtotal", "Tax 6%", "Total:", "Change")[row - 14]))
        page.write(26, y, page.amount(), 1)
    for row in (4, 13, 18):
        for x in np.arange(2, 26, 0.6):
            page.frame(x, 5.7 + row * step, x + 0.35, 5.75 + row * step)
    for x in np.arange(7, 21, 0.35):  # a barcode
        edges = np.array([x, 6 + 19 * step, x + rng.choice((0.05, 0.12, 0.24)), 9 + 19 * step])
        page.draw.rectangle((edges * page.size).tolist(), page.ink)
    page.write(14, 10.4 + 19 * step, page.code("9999999999999"), 0.5)


def form(page: Page) -> None:
    page.write(2, 3, f"{page.name()} form", scale=1.5)
    for row in range(8):
        y = 6 + 2.4 * row
        page.write(2, y, f"{page.name()}:")
        values = (page.code("AA-9099"), page.code("29.09.1999"), page.amount("£"), page.lines(20, 1)[0])
        page.write(12.5, y, page.rng.choice(values))
        page.frame(12, y + 0.45 - page.rng.choice((0, 1.6)), 27, y + 0.45)
        page.frame(29, y - 0.8, 29.9, y + 0.1)
        page.write(30.6, y, page.rng.choice(("Yes", "No", "Other")))


def menu(page: Page) -> None:
    page.write(17, 4, page.name(), 0.5, 2.2)
    for row in range(7):
        y = 7.5 + 3.2 * row
        end = page.write(2, y, f"{page.name()} with {page.name().lower()}")
        page.write(32, y, f"€{page.rng.uniform(3, 40):.2f}", 1)
        for x in np.arange(end + 1, 26.5, 0.5):
            page.frame(x, y - 0.06, x + 0.06, y)
        page.write(2, y + 1.2, page.lines(44, 1)[0], scale=0.8)


def prose(page: Page) -> None:
    for n, line in enumerate(page.lines(80, 14)):
        page.write(2, 3 + 1.2 * n, line)


def columns(page: Page) -> None:
    page.write(2, 3, page.lines(44, 1)[0], scale=1.7)
    x = 2.0
    for _ in range(page.rng.choice((2, 3))):
        lines = enumerate(page.lines(30, page.rng.randint(8, 11)))
        x = 1.8 + max(page.write(x, 5.5 + 1.25 * n + 1.25 * (n > 4), line) for n, line in lines)


def screen(page: Page) -> None:
    x = 0.0
    for _ in range(4):
        x = page.write(x + 2.2, 2, page.name(8))
    page.frame(0, 3, 64, 3)
    for row in range(6):
        y = 5.5 + 2.6 * row
        page.draw.ellipse([edge * page.size for edge in (1.5, y - 1, 2.8, y + 0.3)], "#d08030")
        page.write(4, y, page.lines(28, 1)[0])
        page.write(25, y, page.code("19:39"))
        page.frame(31.2, y - 1.2, page.write(32, y, page.name(7)) + 0.8, y + 0.6)


def dotted(image: Image.Image, size: int, rng: random.Random) -> Image.Image:
    """Struck by pins, twelve to the em."""
    pitch = size // 12
    struck = np.asarray(image.convert("L").reduce(pitch)) < 150
    pin = np.hypot(*(np.indices((pitch, pitch)) - (pitch - 1) / 2)) <= pitch * 0.45
    return Image.fromarray((245 - rng.randint(150, 230) * np.kron(struck, pin)).astype(np.uint8))


def faded(image: Image.Image, size: int, rng: random.Random) -> Image.Image:
    """Thermal print: weak in patches, with dead columns."""
    noise = np.random.default_rng(rng.getrandbits(32))
    patches = Image.fromarray(noise.uniform(0.25, 0.9, (7, 5)).astype(np.float32)).resize(image.size)
    ink = (255 - np.asarray(image.convert("L"))) * np.asarray(patches) * (noise.random(image.width) > 0.04)
    return Image.fromarray((245 - ink * noise.uniform(0.7, 1.1, ink.shape)).clip(0, 255).astype(np.uint8))


def captured(
    image: Image.Image, boxes: np.ndarray, tilt: float, rng: random.Random
) -> tuple[Image.Image, np.ndarray]:
    """Askew, soft and compressed. With a `tilt` it is a photograph: in perspective, on a desk, in shadow."""
    angle, margin = rng.uniform(-0.05, 0.05), max(image.size) // 12
    size = (image.width + 2 * margin, image.height + 2 * margin)
    depth = [rng.uniform(-tilt, tilt) / max(size) for _ in range(2)]
    view = np.array(
        [[np.cos(angle), -np.sin(angle), margin], [np.sin(angle), np.cos(angle), margin], [*depth, 1]]
    )
    back, desk = np.linalg.inv(view), "#6b5a48" if tilt else "white"
    matrix = (back / back[2, 2]).ravel()[:8].tolist()
    image = image.transform(
        size, Image.Transform.PERSPECTIVE, matrix, Image.Resampling.BICUBIC, fillcolor=desk
    )
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(rng.uniform(0.4, 0.9))), float)
    if tilt:
        y, x = np.indices(pixels.shape[:2])
        pixels *= 0.75 + 0.2 * np.tanh((x + rng.uniform(-1, 1) * y - size[0] / 2) / 25)[..., None]
    pixels += np.random.default_rng(0).normal(0, 4, (*pixels.shape[:2], 1))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=55)
    moved = boxes @ view[:, :2].T + view[:, 2]
    return Image.open(file), moved[..., :2] / moved[..., 2:]


Layout = Callable[[Page], None]
#: The layouts, the sizes of type and the colours of each kind.
KINDS: dict[str, tuple[tuple[Layout, ...], tuple[int, int], tuple[tuple[str, str], ...]]] = {
    "lists": ((plain_list,), (13, 30), LIGHT),
    "tables": ((table,), (12, 26), LIGHT),
    "forms": ((form,), (14, 24), LIGHT),
    "menus": ((menu,), (15, 24), LIGHT + DARK),
    "small_print": ((prose,), (9, 12), LIGHT),
    "columns": ((columns,), (15, 20), LIGHT),
    "screens": ((screen,), (12, 18), LIGHT + DARK + DARK),
    "equal_brightness": ((table, plain_list, menu), (18, 26), EQUAL),
    "thermal_receipts": ((receipt,), (17, 28), LIGHT[:1]),
    "dot_matrix_receipts": ((receipt,), (36, 38), LIGHT[:1]),
    "photographed": ((receipt, table, columns), (18, 26), LIGHT),
}


def draw_page(
    kind: str, number: int, fonts: list[Path], words: Iterator[str], seed: str
) -> tuple[Image.Image, list[str], np.ndarray]:
    layouts, sizes, colours = KINDS[kind]
    rng = random.Random(seed := f"{seed} {kind} {number}")
    fonts = [font for font in fonts if not any(style in font.name for style in ("Thin", "Extra", "Black"))]
    if "receipts" in kind:  # Tills print upright, and most have letters of one width.
        upright = [font for font in fonts if not re.search("Italic|Light|Bold", font.name)]
        faces = {font: ImageFont.truetype(font, 20) for font in upright}
        fixed = [font for font, face in faces.items() if face.getlength("i") == face.getlength("m")]
        fonts = fixed if fixed and number % 3 else upright
    page = Page(rng.choice(fonts), rng.randint(*sizes), rng.choice(colours), words, seed)
    layouts[number % len(layouts)](page)
    boxes = np.array(page.boxes)
    right, bottom = (boxes.max((0, 1)) + 2 * page.size).clip(0, page.image.size).tolist()
    image = page.image.crop((0, 0, right, bottom))
    if "receipts" in kind:
        image = (faded if "thermal" in kind else dotted)(image, page.size, rng).convert("RGB")
    if kind == "photographed" or "receipts" in kind or (kind in ("forms", "columns") and number % 2):
        image, boxes = captured(image, boxes, 0.12 * (kind == "photographed"), rng)
    return image, page.texts, boxes
