"""Draw test sets for the zoo's picture models: python zoo_scripts/drawn_text.py FONTS TEXTS PHOTOS FOLDER

The text is real prose from the table TEXTS, and Pillow sets it, so the training generators have no part in
it. FOLDER gets lines/ (40 characters each), pages/ (a folder for each kind), and blanks/ (patches of the
marked PHOTOS that hold no text). The name of FONTS seeds the pages, so fonts/val gives a validation set.
"""

import json
import random
import re
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from drawn_pages import KINDS, draw_page
from PIL import Image, ImageDraw, ImageFont

from lightning_lm.io.tables.reader import open_table
from lightning_lm.tasks.pictures.annotations import read_pictures
from lightning_lm.tasks.pictures.backgrounds import Backgrounds

PAGES = 6  # of each kind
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


def draw_pages(fonts: list[Path], words: Iterator[str], folder: Path, seed: str) -> None:
    for kind in KINDS:
        (folder / kind).mkdir()
        rows = []
        for number in range(PAGES):
            image, texts, boxes = draw_page(kind, number, fonts, words, seed)
            image.save(folder / kind / f"{number}.png")
            marks = [
                {"text": t, "points": box.round(1).tolist()} for t, box in zip(texts, boxes, strict=True)
            ]
            rows.append(f"{number}.png\t{json.dumps(marks)}\n")
        (folder / kind / "Label.txt").write_text("".join(rows))


def main(fonts: Path, texts: str, photos: str, folder: Path) -> None:
    rng = random.Random(0)
    files = [path for path in sorted(fonts.rglob("*.[ot]tf")) if "Smallcaps" not in path.name]
    prose = (re.sub("<.*?>", " ", row["text"]) for row in islice(open_table(texts).rows(), 2000))
    words = (word for text in prose for word in text.split() if word.isascii() and len(word) < 18)
    for name in ("lines", "pages", "blanks"):
        (folder / name).mkdir(parents=True)
    draw_lines(files, words, folder / "lines", rng)
    draw_pages(files, words, folder / "pages", fonts.name)
    backgrounds = Backgrounds(read_pictures(photos), "RGB")
    for number in range(200):
        backgrounds.patch((rng.randint(48, 160), 40), rng).save(folder / f"blanks/{number}.png")
    (folder / "blanks/gt.txt").write_text("".join(f"{number}.png\t\n" for number in range(200)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(sys.argv[4]))
