"""Draw test sets for the zoo's picture models: python zoo_scripts/drawn_text.py FONTS TEXTS PHOTOS FOLDER

The text is real prose from the table TEXTS, and Pillow sets it, so the training generators have no part in
it. FOLDER gets lines/ (40 characters each), pages/ (pages and screens), and blanks/ (patches of the marked
PHOTOS that hold no text).
"""

import json
import random
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from lightning_lm.io.tables.reader import open_table
from lightning_lm.tasks.pictures.annotations import read_pictures
from lightning_lm.tasks.pictures.backgrounds import Backgrounds

THEMES = (("black", "white"), ("#333333", "#f2f2f2"), ("#e6e6e6", "#1e1e28"), ("#12345a", "#fdf6e3"))


def take(words: Iterator[str], length: int) -> str:
    """Running text of at most that many characters, and at least a word."""
    text = next(words)
    while len(longer := f"{text} {next(words)}") <= length:
        text = longer
    return text


def draw_lines(fonts: list[Path], words: Iterator[str], folder: Path, rng: random.Random) -> None:
    rows: list[str] = []
    while len(rows) < 500:
        if len(text := take(words, 40)) == 40:
            font, (ink, ground) = (
                ImageFont.truetype(rng.choice(fonts), rng.randint(16, 32)),
                rng.choice(THEMES),
            )
            left, top, right, bottom = map(int, font.getbbox(text))
            pad = rng.randint(2, 6)
            image = Image.new("RGB", (right - left + 2 * pad, bottom - top + 2 * pad), ground)
            ImageDraw.Draw(image).text((pad - left, pad - top), text, ink, font)
            image.save(folder / f"{len(rows)}.png")
            rows.append(f"{len(rows)}.png\t{text}\n")
    (folder / "gt.txt").write_text("".join(rows))


def draw_page(font: Path, words: Iterator[str], file: Path, rng: random.Random) -> list[dict[str, object]]:
    """A title, then paragraphs, rows of buttons and priced items."""
    (ink, ground), size = rng.choice(THEMES), rng.randint(13, 24)
    draw = ImageDraw.Draw(image := Image.new("RGB", (900, 600), ground))
    marks: list[dict[str, object]] = []

    def write(x: float, y: float, text: str, size: int) -> float:
        face = ImageFont.truetype(font, size)
        draw.text((x, y), text, ink, face, anchor="ls")
        right, top, bottom = x + face.getlength(text), y - 0.8 * size, y + 0.25 * size
        marks.append({"text": text, "points": [x, top, right, top, right, bottom, x, bottom]})
        return right

    write(30, 60, take(words, 24), round(1.6 * size))
    y = 60 + 2.5 * size
    while y < 600 - 6 * size:
        kind = rng.choice(("prose", "prose", "buttons", "prices"))
        for _ in range(1 if kind == "buttons" else 3):
            if kind == "prose":
                write(30, y, take(words, round(1300 / size)), size)
            elif kind == "prices":
                write(30, y, take(words, 20), size)
                write(600, y, f"{rng.choice('$£€')}{rng.uniform(1, 400):.2f}", size)
            else:
                for x in (40, 320, 600):
                    right = write(x, y, take(words, 10), size)
                    draw.rounded_rectangle((x - 12, y - 1.2 * size, right + 12, y + 0.6 * size), 5, None, ink)
            y += 1.4 * size
        y += 1.2 * size
    image.save(file)
    return marks


def main(fonts: Path, texts: str, photos: str, folder: Path) -> None:
    rng = random.Random(0)
    files = [path for path in sorted(fonts.rglob("*.[ot]tf")) if "Smallcaps" not in path.name]
    prose = (re.sub("<.*?>", " ", row["text"]) for row in islice(open_table(texts).rows(), 2000))
    words = (word for text in prose for word in text.split() if word.isascii() and len(word) < 18)
    for name in ("lines", "pages", "blanks"):
        (folder / name).mkdir(parents=True)
    draw_lines(files, words, folder / "lines", rng)
    pages = {
        f"{n}.png": draw_page(rng.choice(files), words, folder / f"pages/{n}.png", rng) for n in range(30)
    }
    (folder / "pages/Label.txt").write_text("".join(f"{n}\t{json.dumps(m)}\n" for n, m in pages.items()))
    backgrounds = Backgrounds(read_pictures(photos), "RGB")
    for number in range(200):
        backgrounds.patch((rng.randint(48, 160), 40), rng).save(folder / f"blanks/{number}.png")
    (folder / "blanks/gt.txt").write_text("".join(f"{number}.png\t\n" for number in range(200)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
